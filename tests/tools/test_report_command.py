import csv
import json
import shutil

import made_records as made
import pytest
from support import lanebench, require

HOSTILE = "=<script>alert(1)</script> [red]$x^$ | \x1b[2J"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"


def saved(folder, results, **keys):
    (folder / "run.json").write_text(json.dumps(made.record(results, **keys)))
    return folder


@pytest.fixture
def run(tmp_path):
    cluster = made.result(workload="pushpull", cluster={"workers": 2}, cpus=[None, None])
    odd = [
        made.result(transport=HOSTILE, workload="stream"),
        made.failure(message=HOSTILE),
        cluster,
    ]
    return saved(tmp_path, [*made.sizes(), *made.layers(), *made.loads(), *odd], goal=HOSTILE)


def test_text_formats_keep_users_text_as_text(run):
    for name in ("r.txt", "r.md", "r.csv"):
        assert lanebench("report", run, "--output", run / name).returncode == 0
    table, markdown = ((run / name).read_text() for name in ("r.txt", "r.md"))
    for text in (table, markdown):
        assert "\x1b" not in text
        for part in ("keeps 0.86", "Fairness", "timeout", "pushpull", "lanebench run --transport"):
            assert part in text
    assert "[red]" in table
    assert "<script" not in markdown
    rows = list(csv.DictReader((run / "r.csv").read_text().splitlines()))
    assert rows[-3]["transport"].startswith("'=")


def test_json(run):
    printed = json.loads(lanebench("report", run, "--json").stdout)
    assert "crossover" in {finding["kind"] for finding in printed["findings"]}
    assert "caution" in {check["outcome"] for check in printed["fairness"]}


def test_the_record_is_never_overwritten(run):
    before = (run / "run.json").read_bytes()
    (run / "link.html").hardlink_to(run / "run.json")
    for name in ("run.json", "link.html", "what.pdf"):
        done = lanebench("report", run, "--output", run / name)
        assert done.returncode == 2
        assert name in done.stderr
    assert (run / "run.json").read_bytes() == before


def test_the_page_opens_offline(tmp_path, run):
    require(shutil.which("chromium"), "chromium is not installed")
    from playwright.sync_api import sync_playwright

    record = json.loads((run / "run.json").read_text())
    record["results"] += [each | {"size_bytes": 8} for each in made.sweep(8)]
    (run / "run.json").write_text(json.dumps(record))
    path, requests, errors = tmp_path / "r.html", [], []
    assert lanebench("report", run, "--output", path).returncode == 0
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        assert page.locator("script").count() == 0
        assert "<script>" in page.inner_text("h1")
        titles = " ".join(page.locator("figure:has(svg) h4").all_inner_texts())
    for title in ("Where the time", "Throughput", "percentiles", "heat map", "Retention", "load"):
        assert title in titles
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


@pytest.mark.full
@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_thirty_thousand_results(tmp_path, form):
    done = lanebench("report", saved(tmp_path, made.sweep(174)), "--format", form, timeout=280)
    assert "CPUs 173,172" in done.stdout
