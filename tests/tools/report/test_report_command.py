import csv
import json
import shutil
import subprocess
import sys

import made_records as made
import msgspec
import pytest
from support import LANEBENCH, ROOT, lanebench, require, with_own_mounts

from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.analysis.scope import scopes
from lanebench.tools.report import charts

RELEASED = ROOT / "tests" / "released" / "0.1.0"
HOSTILE = "=<script>alert(1)</script> [red]$x^$ | \x1b[2J"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
QUIET += " --disable-component-update --disable-sync"


def saved(folder, results, limits=None, **keys):
    folder.mkdir(exist_ok=True)
    verdicts = [each.judge(results) for each in read_requirements(limits)]
    return made.saved(folder / "run.json", results, requirements=verdicts, **keys).parent


@pytest.fixture
def run(tmp_path):
    odd = [made.result(transport=HOSTILE, workload="stream"), made.failure(message=HOSTILE)]
    results = [*made.sizes(), *made.layers(), *made.loads(), *odd]
    return saved(tmp_path, results, "p99<17ns", goal=HOSTILE, inputs=[HOSTILE])


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET.split())


@pytest.fixture
def opened(browser, tmp_path):
    """The page of some runs, which must load nothing and raise no error."""
    page, path, requests, errors = browser.new_page(), tmp_path / "r.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))

    def open_page(*runs):
        assert lanebench("report", *runs, "--output", path).returncode == 0
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []


def unfold(page):
    for title in page.locator("section > details > summary").all():
        title.click()


def test_text_formats_keep_users_text_as_text(run):
    for name in ("r.txt", "r.md", "r.csv"):
        assert lanebench("report", run, "--output", run / name).returncode == 0
    table, markdown = ((run / name).read_text() for name in ("r.txt", "r.md"))
    for text in (table, markdown):
        assert "\x1b" not in text
        for part in ("keeps 86%", "comparison fair", "timeout", "p99", "lanebench run --transport"):
            assert part in text
    assert "[red]" in table
    assert "<script" not in markdown
    rows = list(csv.DictReader((run / "r.csv").read_text().splitlines()))
    assert rows[-2]["transport"].startswith("'=")
    assert "p99&lt;17ns is NOT met" in "".join(markdown.splitlines()[:8])


def test_json(run):
    printed = json.loads(lanebench("report", run, "--json").stdout)
    assert "crossover" in {finding["kind"] for finding in printed["findings"]}
    assert printed["findings"][0].keys() == {"kind", "layer", "workload", "text"}
    assert printed["fairness"][0].keys() == {"name", "outcome", "detail"}
    assert printed.items() >= json.loads((run / "run.json").read_text()).items()
    assert "caution" in {check["outcome"] for check in printed["fairness"]}


def test_the_record_is_never_overwritten(run):
    before = (run / "run.json").read_bytes()
    (run / "link.html").hardlink_to(run / "run.json")
    for name in ("run.json", "link.html", "what.pdf"):
        done = lanebench("report", run, "--output", run / name)
        assert done.returncode == 2
        assert name in done.stderr
    assert (run / "run.json").read_bytes() == before


def test_a_full_disk_keeps_the_earlier_report(run):
    (disk := run / "disk").mkdir()
    script = f"mount -t tmpfs -o size=8k t {disk}; echo earlier > {disk}/r.md"
    then = f'"$@"; echo $?; cat {disk}/r.md; ls -A {disk}'
    command = ["sh", "-c", then, "sh", *LANEBENCH, "report", run, "--output", disk / "r.md"]
    done = subprocess.run(with_own_mounts(script, *command), capture_output=True, text=True)
    assert done.stdout.split() == ["2", "earlier", "r.md"]
    assert "No space left" in done.stderr


@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_a_cluster_is_whole_in_every_format(form):
    text = lanebench("report", RELEASED / "cluster", "--format", form).stdout
    for part in ("9.33 GB/s (74.7 Gb/s)", "2.35 of the prediction", "rank 0 on vm", "server 0"):
        assert part in text


def test_several_runs_stand_side_by_side(tmp_path):
    old = saved(tmp_path / "old", [made.result(200)], "p50<300ns")
    new = saved(tmp_path / "new", [made.result(400)], "p50<300ns")
    text = " ".join(lanebench("report", old, new / "run.json").stdout.split())
    assert "Run old PASS p50<300ns is met" in text and "Run new FAIL p50<300ns is NOT met" in text
    assert "shm run old 200 ns " in text and "shm run new 400 ns! " in text
    assert "fastest" not in text
    rows = csv.DictReader(lanebench("report", old, new, "--format", "csv").stdout.splitlines())
    assert [row["run"] for row in rows] == ["old", "new"]
    printed = json.loads(lanebench("report", old, new, "--json").stdout)
    assert [each["requirements"][0]["met"] for each in printed] == [True, False]
    assert lanebench("report", old, new, "--output", new / "run.json").returncode == 2


def test_only_a_page_imports_its_libraries(run):
    command = [sys.executable, "-X", "importtime", *LANEBENCH[1:], "report", run, "--format", "md"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tools.report.outline" in imports
    assert "matplotlib" not in imports and "jinja2" not in imports


def test_the_page_opens_offline(opened, run):
    page = opened(run)
    assert page.locator("script").count() == 0
    assert "<script>" in page.inner_text("h1")
    first = page.locator("main li").first.inner_text().split()
    assert first[:5] == ["FAIL", "p99<17ns", "is", "NOT", "met"]
    assert not page.locator(".plot").first.is_visible()
    unfold(page)
    titles = " ".join(page.locator("figure:has(svg) h4").all_inner_texts())
    for title in ("Where the time", "Throughput", "percentiles", "Retention", "load"):
        assert title in titles
    limited = page.locator("figure:has(svg text:text-is('p99<17ns')) h4").all_inner_texts()
    assert limited == ["Latency, p99, against size", "Latency, p99, against offered load"]
    assert page.locator("figure:has-text('p99 against its limit') line").count() >= 1
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_sweep_of_a_peer_keeps_its_classes(opened, tmp_path):
    far = {"transport": "tcp", "peer": "b", "placement": "cross-host", "floor_ns": None}
    places = ((0, 9000, "NIC-local"), (1, 9100, "NIC-local"), (8, 12000, "NIC-remote"))
    results = [made.result(t, cpus=(cpu, None), placement_detail=d, **far) for cpu, t, d in places]
    page = opened(saved(tmp_path, results, sweep={}))
    unfold(page)
    classes = page.locator("figure:has-text('By class') .bars span").all_inner_texts()
    assert classes == ["cross-host (NIC-local)", "cross-host (NIC-remote)"]
    shades = page.locator(".heat rect").evaluate_all(
        "all => all.map(r => getComputedStyle(r).fill)"
    )
    assert len(set(shades)) == 3


@pytest.mark.full
@pytest.mark.parametrize("form", ["table", "md", "html"])
def test_thirty_thousand_results(tmp_path, form):
    near, far = made.result(200, trials=3), made.result(900, trials=3, placement="cross-socket")

    def placed(client, server):
        like = near if client // 87 == server // 87 else far
        case = like.case.replace(client_cpus=(client,), server_cpus=(server,))
        return msgspec.structs.replace(like, case=case, cpus=(client, server))

    results = [placed(client, server) for client in range(174) for server in range(174)]
    done = lanebench("report", saved(tmp_path, results), "--format", form, timeout=280)
    assert "CPUs 173,172" in done.stdout


def test_a_chart_of_percentiles_has_the_figures_of_the_table():
    pooled = [(50, 275_000), (90, 400_000), (99, 2e6), (100, 5e7)]
    (scope,) = scopes([made.result(965_000, percentiles_ns=pooled)])
    (plot,) = charts.of_figures(scope, [])
    latency = scope.first.latency_ns
    assert [each.y for each in plot.lines["shm"]] == [
        965_000,
        latency.p99,
        latency.p999,
        latency.max,
    ]


@pytest.mark.parametrize("store", ["torch", "an_absent_plug_in"])
def test_a_report_needs_no_store(tmp_path, store):
    results = [made.result(layer="ps-network", **made.LOOKUP | {"store": store})]
    command = [sys.executable, "-X", "importtime", *LANEBENCH[1:], "report"]
    done = subprocess.run([*command, saved(tmp_path, results)], capture_output=True, text=True)
    assert done.returncode == 0 and "keys/s" in done.stdout and " torch\n" not in done.stderr
