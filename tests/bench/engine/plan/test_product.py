import pytest
import sysfs_trees
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plan_of

from lanebench.bench.engine.plan import catalogue
from lanebench.bench.engine.plan.given import Given
from lanebench.bench.host.topology import Topology
from lanebench.errors import UsageError

SETTINGS, READ = catalogue.of_run(), Topology.read
SOUND = plan_of(transport="tcp", size=8).cases[0].values
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    return sysfs_trees.two_sockets(tmp_path_factory.mktemp("sys"))


@pytest.fixture
def plan(sysfs, monkeypatch):
    def make(allowed=None, **given):
        monkeypatch.setattr(Topology, "read", lambda sysfs, read=READ: read(sysfs, allowed))
        return plan_of(sysfs, **given)

    return make


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("size", "8,4KiB,1MB,1 mib", (8, 4096, 10**6, 2**20)),
        ("size", "8..64", (8, 16, 32, 64)),
        ("size", ["0..2", 100], (0, 1, 2, 100)),
        ("transport", "LOCAL_SHM, Tcp,shm", ("shm", "tcp")),
        ("duration", "200ms", (0.2,)),
        ("inject", "Copy=10us", (("copy", 1e-5),)),
        ("rate", "10k,0.5,1e3/s", (10_000, 0.5, 1000)),
        ("read_ratio", "A,ycsb-b,C,25%", (0.5, 0.95, 1, 0.25)),
        ("dist", "zipf,Zipf:1.2", ("zipf:0.99", "zipf:1.2")),
        ("cpus", [2, 3], (((2,), (3,)),)),
        ("coalesce", "off,64KiB", (0, 65536)),
        ("layer", "storage,ps-network", ("storage-only", "ps-network")),
    ],
)
def test_values_as_people_write_them(name, text, value):
    assert Given({name: text}).many(SETTINGS[name]) == value


@seeded
@given(st.sampled_from(list(SETTINGS)), st.text("0123456789.,-=:%eKiBmsu nan∞²", max_size=9))
def test_any_text_is_read_or_refused_by_name(name, text):
    try:
        assert SETTINGS[name] in Given({name: text})
    except UsageError as error:
        assert SETTINGS[name].flag in str(error)


@seeded
@given(
    st.sampled_from(list(catalogue.of_cases())),
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.lists(st.integers() | st.none(), max_size=2),
)
def test_a_case_from_the_network_is_checked(name, value):
    try:
        case = catalogue.read_case(SOUND | {name: value})
    except UsageError as error:
        assert name in str(error)
    else:
        assert case.values.get(name, ()) == (
            tuple(value or ()) if type(value) in (list, type(None)) else value
        )
        assert hash(case) is not None and 1 <= case.clients <= 256


def test_the_command_repeats_the_settings():
    given = {"size": ["4KiB", 8], "goal": "a b", "relaxed_ordering": True, "out": "x"}
    assert (
        Given(given).command_line("run")
        == "lanebench run --size 4KiB,8 --goal 'a b' --relaxed-ordering"
    )


def test_a_plan_over_the_limit_is_refused_before_any_case_is_made(plan, monkeypatch):
    monkeypatch.delattr("lanebench.bench.engine.plan.product._drafts")
    with pytest.raises(UsageError, match="over 100,000 cases"):
        plan(size=list(range(1000)), depth=list(range(1, 100)))


@pytest.mark.parametrize("text", ["1,024", "8,1,048,576", "10,000"])
@pytest.mark.parametrize("name", ["size", "rows", "rate"])
def test_a_thousands_comma_is_never_taken_for_a_list(name, text):
    with pytest.raises(UsageError, match="commas part a list"):
        Given({name: text})


def test_the_default_covers_small_and_large_messages(plan):
    cases = plan().cases
    assert {case.size_bytes for case in cases} >= {64, 65536, 2**20}
    assert {case.transport for case in cases} == {"shm", "uds", "tcp", "rdma"}
    assert {case.wait for case in cases} == {"spin"}


def test_lists_multiply_only_the_cases_that_they_apply_to(plan):
    made = plan(transport="shm,tcp", workload="lookup", depth="1,4", rows="10k", size="8,16")
    assert [(case.layer.name, case.transport, case.depth) for case in made.cases] == [
        ("storage-only", "none", 1),
        *(("ps-network", name, depth) for depth in (1, 4) for name in ("shm", "tcp")),
    ]
    assert made.warnings == [("unused_setting", "--size applies to no case of this run.")]


def test_cpus_come_from_the_allowed_set(plan):
    case = plan(allowed=[5, 6, 7], transport="shm", clients=2).cases[0]
    assert sorted(case.client_cpus + case.server_cpus) == [5, 6, 7]
    with pytest.raises(UsageError, match=r"CPU 0 is outside.*\n.*5-7"):
        plan(allowed=[5, 6, 7], cpus="0,5")


def test_two_spinners_never_share_a_cpu(plan):
    adapted = plan(allowed=[3], transport="shm")
    assert {case.wait for case in adapted.cases} == {"block"}
    assert "shared_cpu" in dict(adapted.warnings)
    with pytest.raises(UsageError, match="--wait block"):
        plan(allowed=[3], transport="shm", wait="spin")


def test_a_table_that_cannot_fit_is_refused_before_anything_is_allocated(plan):
    with pytest.raises(UsageError, match=r"needs 1\.8\d TiB of memory.*\n.*--rows"):
        plan(workload="lookup", rows="4G")


def test_a_lane_is_never_replaced_by_another(plan):
    made = plan(transport="shm,tcp", peer="127.0.0.1", size=8)
    assert [case.transport for case in made.cases] == ["shm", "tcp"]
    assert [(case.transport, error.status) for case, error in made.obstacles.items()] == [
        ("shm", "configuration")
    ]
