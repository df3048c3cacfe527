from support import plan_of

from lanebench.bench.engine.plan import batches


def split(**given):
    plan = plan_of(**{"transport": "shm,uds,tcp", "wait": "block"} | given)
    found = list(batches.split(plan.site, plan.cases))
    assert [case for batch in found for case in batch] == list(plan.cases)
    return found


def test_the_default_run_and_a_lookup_are_each_one_batch():
    assert len(split()) == len(split(workload="lookup", rows="100k")) == 1


def test_large_messages_are_split_but_never_from_their_rivals():
    found = split(size="16MiB,17MiB,18MiB")
    assert [{case.size_bytes >> 20 for case in batch} for batch in found] == [{16}, {17}, {18}]


def test_a_large_plan_is_split_into_bounded_batches():
    assert max(map(len, split(size=list(range(200))))) <= 64


def test_a_framework_has_processes_of_its_own():
    plan = plan_of(transport="shm,tcp,grpc", size=8, loop="python")
    shm, tcp, grpc = (batches.process_of(it, plan.site.cast(it).servers[0]) for it in plan.cases)
    assert shm == tcp != grpc
