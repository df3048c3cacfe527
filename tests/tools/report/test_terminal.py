import re

import made_records as made
import pytest
from support import ROOT

from lanebench.bench.engine.analysis.requirements import read_requirements
from lanebench.bench.engine.record import reading
from lanebench.bench.engine.record.figures import STAGES
from lanebench.tools.report import terminal


@pytest.fixture
def shown(capsys):
    """With single spaces, in lines if asked."""

    def show(results, between=" ", details=True, **keys):
        record = made.record(results, **keys) if isinstance(results, list) else results
        terminal.show(record, details)
        lines = capsys.readouterr().out.splitlines()
        assert max(map(len, lines)) <= 100
        return between.join(" ".join(line.split()) for line in lines)

    return show


def judged(results, text):
    return [each.judge(results) for each in read_requirements(text)]


def test_the_answer_comes_before_the_tables(shown):
    results = made.sizes()
    text = shown(results, requirements=judged(results, "p50<1s,p99<17ns"))
    order = ("p99<17ns is NOT met", "use shm", "good to ±", "size lane p50 ± p99 ±")
    assert sorted(order, key=text.index) == list(order)
    assert "p50<1s is met" in text
    assert re.search(r"16 B shm 201 ns \d% 361 ns! \d%", text)


def test_near_sizes_have_their_own_rows(shown):
    text = shown([made.result(size_bytes=size) for size in (8191, 8192, 8193)], "\n")
    assert set(re.findall(r"^(.*?) ?\bshm \d", text, re.M)) == {"8191 B", "8 KiB", "8193 B"}


def test_every_stage_and_a_long_name_still_fit(shown):
    keys = {"stages_ns": dict.fromkeys(STAGES, 12345), "below_resolution": ["slot"]}
    text = shown([made.result(**keys), made.result(transport="x" * 130, **keys)])
    assert "queue slot sync copy wire serve codec device split" in text
    assert "12.3 µs*" in text and shown([made.result(transport="x" * 130, **keys)], details=False)
    assert "A * marks a time that cannot be told from zero" in text


def test_stages_have_intervals_a_memcpy_and_advice(shown):
    saving = {"change": "--payload inplace", "share": 0.41, "ci95": (0.38, 0.44)}
    text = shown([made.result(copy_floor_ns=7, savings=[saving])])
    assert "mean slot ± sync ± copy ± memcpy split" in text
    assert "64 B shm 1 µs 100 ns 5% 600 ns 5% 300 ns 5% 7 ns" in text
    assert text.strip().endswith("(--payload inplace) saves 41% (38% to 44% at 95%).")


def test_stages_that_miss_the_mean_lead_to_no_conclusion(shown):
    text = shown([made.result(), made.result(transport="tcp", stages_ns={"sync": 9e6, "copy": 1})])
    assert "do not add up to the mean for tcp" in text
    assert "shm spends" in text and "tcp spends" not in text


def test_a_stages_note_goes_to_its_own_lane(shown):
    notes = {"copy": "into protobuf messages", "codec": "not here"}
    text = shown([made.result(), made.result(transport="grpc", stage_notes=notes)])
    assert "Copy on grpc: into protobuf messages." in text
    assert "kernel" not in text and "not here" not in text


def test_bands_are_shown_only_with_a_real_share(shown):
    rare = made.banded({100: [200] * 20, 500: [900] + [None] * 19})
    assert "placement" not in shown([rare])
    text = shown([made.banded({100: [200] * 6, 500: [900] * 4 + [None] * 2}, ops=20)])
    assert "64 B shm 200 ns" in text
    assert re.search(r"in other placements .* 64 B shm 900 ns .* 1.62 µs\? .* 500 ns 40%", text)


def test_paced_tables_show_what_was_achieved(shown):
    assert re.search(r"achieved/s .* tcp 200k/s 4 ms \d% 7.2 ms \d% 100 k", shown(made.loads()))
    lookup = made.result(rate=500.0, ops_per_s=499, layer="ps-network", **made.LOOKUP)
    assert re.search(r"achieved/s .* shm 1 µs \d% 1.8 µs \d% 499 ", shown([lookup]))


def test_layers_are_named(shown):
    text = shown(made.layers())
    assert "dense dense" not in text
    assert "lane rows/s ± read rows/s write rows/s retention" in text
    assert "prepare lookup pooling dense backward update split" in text


def test_labels(shown):
    null = made.result(transport="null", cpus=[0, 0])
    text = shown([made.result(), made.result(9000, transport="tcp"), null, made.failure()])
    assert text.count("CPUs") == 1
    assert "shm, pingpong, 64 B: timeout" in text
    assert "nobody touched" in shown([made.result(workload="stream", payload="inplace")])
    assert "Nothing was measured" in shown([])


def test_coalescing_has_a_gain_and_a_cost(shown):
    file = {"messages": 9, "bytes": 99, "largest_bytes": 11, "span_s": 1}
    trace = {"workload": "replay", "trace": "t.csv", "trace_file": file, "samples": 45}
    slow = {"latency_ns": {"p50": 51000, "p99": 60000}}
    text = shown(
        [
            made.result(1000, coalesce_bytes=0, **trace),
            made.result(100, coalesce_bytes=4096, **slow, **trace),
        ]
    )
    assert "10 × the messages a second, and its p50 goes from 1 µs to 51 µs" in text
    assert re.search(r"4 KiB shm 10 M \d% 10 × \+50 µs .* 60 µs\?", text)


def test_a_sweep_ends_with_its_classes_and_not_every_pair(shown):
    text = shown(made.sweep(16), "\n", sweep={})
    assert text.startswith("For round trips on shm, 64 B: smt is fastest")
    assert "taskset -c" in text and "cross-socket" in text and "█" in text
    assert text.count("\n") < 50


def test_records_of_0_1_0_have_notes_that_are_true_of_them(shown):
    text = shown(reading.load(ROOT / "tests/released/0.1.0/cluster"))
    assert "client's own time in a separate pass" in text and "removing" not in text
    for part in ("goodput 9.33 GB/s", "predicted 3.97 GB/s", "1 server 0 vm", "143 µs?"):
        assert part in text


@pytest.mark.parametrize("as_json", [False, True])
def test_problems_go_to_standard_error(capsys, as_json):
    results = [made.result(warnings=[{"code": "busy_cpu", "message": "CPU 1 is shared."}])]
    results += [made.failure(transport="tcp")]
    terminal.show_problems(made.record(results, requirements=judged(results, "p50<1ns")), as_json)
    out, err = capsys.readouterr()
    assert (out, err.count("warning: CPU 1 is shared.")) == ("", 1)
    assert ("NOT met" in err, "timeout" in err) == (as_json, as_json)


def test_a_rate_between_hosts_is_given_in_gigabits_too(shown):
    stream = {"workload": "stream", "transport": "tcp", "bytes_per_s": 11.5e9}
    assert re.search(
        r"Gb/s .* 11.5 GB/s (\d% )?92 ", shown([made.result(**stream, placement="remote")])
    )
    assert "Gb/s" not in shown([made.result(**stream)])


def default_run():
    """As a plain `lanebench run` leaves it on a virtual machine without a card."""
    saving = {"change": "--payload inplace", "share": 0.999, "ci95": (0.99, 1.0)}
    steal = [{"code": "steal_time", "message": "the hypervisor took CPU time."}]
    results = []
    for size in (64, 4096, 65536, 2**20):
        for name, (fixed_ns, per_byte_ns) in made.COSTS.items():
            times_ns = [(fixed_ns + per_byte_ns * size) * (1 + n / 50) for n in range(7)]
            keys = {"transport": name, "size_bytes": size, "warnings": steal}
            keys |= {
                "savings": [saving] * (size > 4096),
                "stopped_by": "max-time",
                "precision": 0.01,
            }
            results.append(made.banded({100: times_ns, 500: [2 * it for it in times_ns]}, **keys))
        results.append(
            made.failure("skipped", "no RDMA device.", transport="rdma", size_bytes=size)
        )
    return results


def test_the_first_screen_of_a_default_run_is_short_and_uses_none_of_our_terms(shown):
    text = shown(default_run(), "\n", details=False)
    assert text.startswith("For round trips, use shm: it is fastest at all 4 sizes")
    assert len(text.splitlines()) <= 33 and len(text.split()) <= 280  # two more lines go to stderr
    assert not re.search(
        r"\b(headline|band|floor|lane|layer|stage|slot|sync|pingpong|rdma)s?\b", text
    )
    text = " ".join(text.split())
    assert "size shm tcp uds 64 B 215 ns" in text and "shm is shared memory" in text
    assert "60% signalling the other end" in text and "How sure:" in text
    assert text.count("Next:") == 1 and "Copying is nearly all of" in text and "100%" not in text
    assert "hypervisor" not in text and text.endswith("and 1 minor warning.")


def test_a_skip_is_told_if_the_transport_was_asked_for_or_with_details(shown):
    assert "no RDMA device" in shown(default_run(), details=False, given=["transport"])
    assert "no RDMA device" in shown(default_run())


def test_a_warning_that_changes_the_answer_stands_beside_it(shown):
    def placed(code, limit=None):
        results = [made.result(warnings=[{"code": code, "message": "mind this."}])]
        text = shown(results, details=False, requirements=judged(results, limit))
        return "mind this" in text.partition(" median time")[0]

    assert placed("busy_cpu") and placed("a_plug_ins_own") and placed("steal_time", "p99<1s")
    assert not placed("steal_time", "p50<1s") and not placed("governor")
