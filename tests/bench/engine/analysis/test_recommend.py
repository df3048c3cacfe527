import made_records as made
import pytest

from lanebench.bench.engine.analysis.recommend import recommendations


def advice(*pairs, **keys):
    """Of pairs, each a class and the floors that it met."""
    results = [
        made.banded(
            {floor_ns: [1.5 * floor_ns * by for by in (0.99, 1, 1.01)] for floor_ns in floors_ns},
            cpus=(0, server),
            placement=placement,
            **keys,
        )
        for server, (placement, *floors_ns) in enumerate(pairs, 1)
    ]
    (found,) = recommendations(results)
    return found


def test_the_nearest_class_wins_though_the_floors_differ():
    (found,) = recommendations(made.sweep(32))
    order = ["smt", "shared-l3", "same-numa", "cross-socket", "same-cpu"]
    assert [each.name for each in found.standings] == order
    assert found.clear and not found.doubts and "smt is fastest" in found.sentence
    assert found.flags == "--cpus {},{} --wait spin".format(*found.best.cpus)


def test_many_pairs_do_not_make_up_for_one_trial_each():
    (found,) = recommendations(made.sweep(8, trials=1))
    assert not found.clear and "fewer than 3 trials" in found.sentence


def test_like_classes_are_not_told_apart():
    found = advice(("shared-l3", 110), ("same-numa", 110.5), ("cross-socket", 400))
    assert "shared-l3 and same-numa cannot be told apart" in found.sentence and not found.doubts


def test_unfinished_results_are_left_out():
    assert recommendations([made.result(), made.result(cpus=(2, 3), stopped_by=None)]) == []


@pytest.mark.parametrize("scale", [1, 10])
@pytest.mark.parametrize(
    ("pairs", "doubted"),
    [
        ([("smt", 480), ("shared-l3", 110)], "CPUs 0:1 smt"),
        ([("shared-l3", 480), ("unknown", 110)], None),
        ([("smt", 110), ("shared-l3", 112)], "CPUs 0:1 smt"),
        ([("shared-l3", 110), ("shared-l3", 120), ("shared-l3", 480)], "CPUs 0:3 shared-l3"),
        ([("shared-l3", 470), ("same-numa", 450), ("smt", 50)], None),
        ([("shared-l3", 470), ("cross-socket", 480)], "CPUs 0:1 shared-l3"),
        ([("shared-l3", 480), ("same-numa", 110)], "CPUs 0:1 shared-l3"),
        ([("shared-l3", 110, 480), ("cross-socket", 500)], "CPUs 0:1 shared-l3"),
        ([("smt", 50), ("shared-l3", 100), ("shared-l3", 165), ("cross-socket", 420)], None),
    ],
)
def test_a_floor_that_contradicts_its_class_is_said(pairs, doubted, scale):
    found = advice(*((name, *(scale * each for each in floors)) for name, *floors in pairs))
    assert f"sysfs calls {doubted}, but" in found.sentence if doubted else not found.doubts
