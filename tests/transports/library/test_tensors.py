"""`send_arrays` and `recv_arrays(device=...)`, through messages and through the receiver's pool."""

import asyncio
import contextlib

import numpy as np
import pytest
from device_support import DEVICES
from library_support import fresh, pair, program
from runner_support import need

import lanebench
from lanebench.errors import ConfigurationError, CorruptError, UnavailableError
from lanebench.transports import devices
from lanebench.transports.interface import arrays

MIB = 1 << 20


@pytest.fixture
def torch():
    need("torch")
    import torch

    return torch


@pytest.fixture
def pooled():
    """Tensors on `cpu` take the route of those on a GPU."""
    devices.POOLED_KINDS.add("cpu")
    yield
    devices.POOLED_KINDS.remove("cpu")


@pytest.fixture(params=["in messages", "pooled"])
def route(request):
    return request.getfixturevalue("pooled") if request.param == "pooled" else None


def assorted(torch, device):
    grid = torch.arange(6000, device=device).reshape(60, 100)
    return {
        "ids": grid,
        "turned": grid.T,
        "strided": grid[::7, 3::2].float(),
        "hidden": grid.to(torch.bfloat16),
        "mask": grid % 3 == 0,
        "scalar": grid[5, 5],
        "empty": grid[:0],
        "conjugate": torch.complex(grid.float(), grid.float()).conj(),
        "fortran": np.asfortranarray(np.arange(12, dtype=np.int16).reshape(3, 4)),
    }


def assert_same(torch, received, sent, device):
    assert list(received) == list(sent)
    for name, value in sent.items():
        expected = torch.as_tensor(value, device=device)
        assert (received[name].dtype, received[name].device) == (expected.dtype, expected.device)
        assert torch.equal(received[name], expected), name


def next_is_pooled(channel):
    """It leaves the message where it is."""
    found = []

    def look(message):
        found.append("pool" in arrays.envelope_in(memoryview(message))[0])
        raise KeyError

    with contextlib.suppress(KeyError):
        channel._recv_as(look)
    return found[0]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheme", ["shm", "uds", "tcp"])
def test_tensors_arrive_with_their_names_dtypes_and_values(torch, route, scheme, device):
    sent = assorted(torch, device)
    with pair(fresh(scheme)) as (sender, receiver):
        for _ in range(3):
            sender.send_arrays(sent)
            assert_same(torch, receiver.recv_arrays(device=device), sent, device)
        sender.send_array(sent["turned"])
        assert np.array_equal(receiver.recv_array(), sent["turned"].cpu())


def test_either_end_may_change_its_tensors_without_the_other_seeing(torch, route):
    tensor, kept = torch.zeros(MIB // 4), []
    with pair(fresh("shm")) as (sender, receiver):
        for number in range(8):
            sender.send_arrays({"x": tensor.fill_(number)})
            tensor.fill_(-1)
            kept.append(receiver.recv_arrays(device="cpu")["x"].add_(100))
    assert [each.unique().tolist() for each in kept] == [[100 + n] for n in range(8)]


def test_a_tensor_does_not_share_memory_that_another_process_can_see(torch):
    with pair(fresh("shm")) as (one, other):
        one.send_arrays({"x": np.ones(MIB)})
        with other.receive() as view:
            kept = np.frombuffer(view, np.uint8)
            other.send(view)  # this hands the same block back
        before = kept.copy()
        one.recv_arrays(device="cpu")["x"].zero_()
        assert np.array_equal(kept, before)
    with lanebench.publish(url := fresh("shm")) as writer, contextlib.ExitStack() as held:
        readers = [held.enter_context(lanebench.subscribe(url)) for _ in range(2)]
        writer.send_arrays({"x": torch.ones(MIB)})
        for reader in readers:
            assert reader.recv_arrays(device="cpu")["x"].add_(1).unique().tolist() == [2]


def test_a_full_pool_holds_nobody_up_and_is_used_again_once_it_drains(torch, pooled):
    with pair(fresh("shm")) as (sender, receiver):
        routes, numbers = [], iter(range(100))
        for count in (1, 6, 1, 1, 1):
            sent = [next(numbers) for _ in range(count)]
            for number in sent:
                sender.send_arrays({"x": torch.full((15 * MIB,), number, dtype=torch.uint8)})
            for number in sent:
                routes.append(next_is_pooled(receiver))
                least, most = receiver.recv_arrays(device="cpu")["x"].aminmax()
                assert least == most == number
    assert routes == [False, *[True] * 4, False, False, *[True] * 3]


def test_a_longer_message_gets_a_larger_pool(torch, pooled):
    with pair(fresh("shm")) as (sender, receiver):
        routes = []
        for size in (8, 8, 65 * MIB, 65 * MIB, 8):
            sender.send_arrays({"x": torch.full((size,), len(routes), dtype=torch.uint8)})
            routes.append(next_is_pooled(receiver))
            least, most = receiver.recv_arrays(device="cpu")["x"].aminmax()
            assert least == most == len(routes) - 1
    assert routes == [False, True, False, True, True]


def test_a_receiver_can_take_arrays_whichever_route_they_came_by(torch, pooled):
    sent = {"x": torch.arange(5000), "y": np.ones((2, 3), order="F")}
    with pair(fresh("shm")) as (sender, receiver):
        for in_pool in (False, True):
            for _ in range(3):
                sender.send_arrays(sent)
            assert next_is_pooled(receiver) == in_pool
            with receiver.receive_arrays() as viewed:
                assert all(np.array_equal(viewed[name], sent[name]) for name in sent)
            assert np.array_equal(receiver.recv_arrays()["x"], sent["x"])
            receiver.recv_arrays(device="cpu")


@pytest.mark.parametrize("lie", [{"pool": 2}, {"offset": 1 << 40}, {"bytes": 0}, {"position": -1}])
def test_an_impossible_envelope_is_refused(torch, pooled, lie):
    with pair(fresh("shm")) as (sender, receiver):
        sender.send_arrays({"x": torch.ones(16)})
        receiver.recv_arrays(device="cpu")
        head, _ = arrays.plan_of({"x": np.ones(16, np.float32)})
        sender.send([arrays.envelope_of({"pool": 1, "offset": 0, "bytes": 64} | lie), head])
        with pytest.raises(CorruptError):
            receiver.recv_arrays(device="cpu")


def test_a_mistake_costs_no_message(torch):
    with pair(fresh("shm")) as (sender, receiver):
        sender.send_arrays({"words": np.array(["a"]), "x": np.ones(2)})
        with pytest.raises(ConfigurationError, match="not a torch device"):
            receiver.recv_arrays(device="gpu")
        with pytest.raises(UnavailableError, match="cuda:99"):
            receiver.recv_arrays(device="cuda:99")
        with pytest.raises(ConfigurationError, match=r"'words'.*torch lacks"):
            receiver.recv_arrays(device="cpu")
        assert list(receiver.recv_arrays()) == ["words", "x"]


def test_asyncio_takes_a_device_too(torch):
    async def exchange():
        async with await lanebench.aio.listen(fresh("shm")) as listener:
            ends = await asyncio.gather(lanebench.aio.connect(listener.url), listener.accept())
            async with ends[0] as sender, ends[1] as receiver:
                for size in (10, 4 * MIB):
                    await sender.send_arrays({"x": torch.arange(size)})
                    found = await receiver.recv_arrays(device="cpu")
                    assert torch.equal(found["x"], torch.arange(size))

    asyncio.run(exchange())


DYING_SENDER = """
import os, sys, torch, lanebench
from lanebench.transports import devices
devices.POOLED_KINDS.add("cpu")
with lanebench.listen(sys.argv[1]) as listener:
    print(listener.address, flush=True)
    channel = listener.accept()
tensor = torch.zeros(1 << 18, device=sys.argv[2])
for number in range(4):
    if tensor.is_cuda:  # the value comes late, and on a stream that is not the current one
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(200_000_000)
            tensor.fill_(number)
    else:
        tensor.fill_(number)
    channel.send_arrays({"x": tensor})
    tensor.fill_(-1)[0].item()
    if not number:
        channel.recv()
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_what_was_sent_is_finished_work_and_outlives_its_sender(torch, pooled, device):
    with program(DYING_SENDER, fresh("shm"), device) as (sender, url):
        with lanebench.connect(url) as channel:
            kept = [channel.recv_arrays(device=device)["x"]]
            channel.send(b"")
            sender.wait(120)
            for _ in range(3):
                assert next_is_pooled(channel)
                kept.append(channel.recv_arrays(device=device)["x"])
            with pytest.raises(ConnectionError):
                channel.recv_arrays(device=device)
        assert [each.unique().tolist() for each in kept] == [[0], [1], [2], [3]]
