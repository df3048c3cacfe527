"""The arithmetic of the stage split, on stamps that are made up."""

import pytest

from lanebench.bench.case import Case
from lanebench.bench.stages import split


def stamps(**spent_ns):
    zero = dict.fromkeys(("slot", "copy", "sync", "wait", "serve", "codec", "idle"), 0)
    return [{"spent_ns": zero | spent_ns, "stamps": zero | dict.fromkeys(spent_ns, 1)}]


CLIENT = stamps(slot=30, copy=200, sync=100, wait=1000, idle=5000)


def stages(server, link=None, **settings):
    made = split(Case(size_bytes=1000, **settings), CLIENT, server, 1, (20, 20), link)
    assert sum(filter(None, made["stages_ns"].values())) == pytest.approx(1330)
    return made


def test_the_servers_work_is_carved_out_of_the_wait():
    made = stages(stamps(slot=30, copy=300, sync=50, wait=900))
    assert [made["stages_ns"][name] for name in ("slot", "copy", "sync")] == [60, 500, 770]
    assert made["server_stages_ns"]["sync"] == 950
    assert made["below_resolution"] == ["slot"]


def test_work_that_overlaps_the_wait_is_scaled_to_it():
    made = stages(stamps(slot=1000, copy=3000))["stages_ns"]
    assert [made[name] for name in ("slot", "copy", "sync")] == [280, 950, 100]


def test_overlapping_ends_keep_their_own_stages():
    assert stages(stamps(copy=300), depth=4)["stages_ns"]["copy"] == 200


def test_the_wire_is_computed_where_its_rate_is_known():
    known = stages(stamps(copy=300), 4e9, peer="x", transport="tcp")
    assert (known["stages_ns"]["wire"], known["stages_ns"]["sync"]) == (500, 300)
    assert "computed" in known["stage_notes"]["wire"]
    unknown = stages(stamps(copy=300), peer="x", transport="tcp")
    assert (unknown["stages_ns"]["wire"], unknown["stages_ns"]["sync"]) == (None, 800)
    assert "sync includes" in unknown["stage_notes"]["wire"]
