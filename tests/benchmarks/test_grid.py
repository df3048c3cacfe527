"""The grids of `make peers`, on made-up speeds."""

from benchmarks._grid import OURS, Grid
from benchmarks.harness import Bench


def test_a_cell_is_compared_with_its_best_rival_and_only_within_a_band(capsys):
    grid, bench = Grid("speed"), Bench((0, 1), 1)
    seen = {
        (8, OURS): {110: 60, 150: 80, 500: 9},
        (8, "one"): {120: 10, 450: 3},
        (8, "other"): {130: 20, 520: 2, 250: 1000},
        (64, OURS): {120: 30, 500: 5},
        (64, "one"): {120: 20},
    }
    for (size, contender), speeds in seen.items():
        bands = [{"floor_ns": ns, "ops_per_s": speed} for ns, speed in speeds.items()]
        grid.add_result(("row", size), contender, {"bands": bands})
    assert list(grid.bands()) == [
        ("floor 110 to 150 ns", {("row", 8): 3.5, ("row", 64): 1.5}),
        ("floor 450 to 520 ns", {("row", 8): 3}),
    ]
    grid.report(bench, lambda cell: 4 if cell[1] == 8 else 1)
    assert [each.value for each in bench.outcomes] == [3.5, 3]
    assert "3.00         -" in capsys.readouterr().out
