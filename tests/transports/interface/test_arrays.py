import importlib.util
import json
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from library_support import fresh, pair

from lanebench import errors
from lanebench.units import MIB

PLAIN = ["?", "i1", ">u2", "<i8", "f2", ">f8", "g", "c16", "S3", "U2", "V5", "M8[ns]", ">m8[7D]"]


@pytest.fixture(scope="module", params=["shm", "uds"])
def ends(request):
    with pair(fresh(request.param), wait="block") as both:
        yield both


def any_dtype(rng, depth=0):
    if depth == 2 or rng.random() < 0.6:
        return np.dtype(rng.choice(PLAIN))
    names = rng.sample(["a", "O", "é:", ("title", "t")], rng.randrange(1, 4))
    fields = [(name, any_dtype(rng, depth + 1), rng.choice([(), (2,), (1, 3)])) for name in names]
    return np.dtype(fields, align=rng.random() < 0.5)


def any_array(rng):
    dtype, shape = any_dtype(rng), [rng.randrange(5) for _ in range(rng.randrange(4))]
    array = np.ndarray(shape, dtype, rng.randbytes(int(np.prod(shape)) * dtype.itemsize))
    return rng.choice([array, array.T, array[::-2] if shape else array])


def same(one, other):
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.dtype.names:  # the gaps between fields hold nothing
        return all(same(one[name], other[name]) for name in one.dtype.names)
    return one.tobytes() == other.tobytes()


def message(text, shape, items):
    header = (
        struct.pack(f"<4sHHQ{len(shape)}q", b"\x93LBA", len(shape), 0, len(text), *shape) + text
    )
    return header + bytes(-len(header) % 64) + items


def test_any_array_arrives_as_it_was(ends):
    client, server = ends
    for seed in range(300):
        array = any_array(random.Random(seed))
        client.send(b"x" * (seed % 64))  # which moves the next frame off its line
        client.send_array(array)
        client.send_array(array)
        server.recv()
        with server.receive_array() as view:
            assert same(view, array) and (view.ctypes.data % 64 == 0 or not view.size), seed
        owned = server.recv_array()
        assert same(owned, array), seed
        assert owned.flags.f_contiguous or not array.flags.f_contiguous


def test_a_damaged_header_is_refused_or_still_describes_the_message(ends):
    client, server = ends
    refused = 0
    for seed in range(1500):
        rng = random.Random(seed)
        client.send_array(array := any_array(rng))
        damaged = bytearray(server.recv())
        for _ in range(rng.randrange(1, 4)):
            place = rng.randrange(len(damaged) - array.nbytes)
            damaged[place] = rng.choice([0, 1, 127, 255, ord("O"), ord("9"), rng.randrange(256)])
        client.send(damaged := damaged[: rng.choice([None, None, rng.randrange(len(damaged))])])
        try:
            if seed % 2:
                got = server.recv_array()
            else:
                with server.receive_array() as view:
                    got = view.copy()
        except (errors.CorruptError, errors.ConfigurationError):
            refused += 1
            assert server.recv() == damaged
        else:
            assert not got.dtype.hasobject and (len(damaged) - got.nbytes) % 64 == 0, seed
    assert 500 < refused < 1500


def fields(**changes):
    usual = {"names": ["a"], "formats": ["<i8"], "offsets": [0], "titles": [None], "itemsize": 8}
    return json.dumps(usual | changes).encode()


@pytest.mark.parametrize(
    ("text", "shape", "size"),
    [
        (b'"|O"', [1], 8),
        (fields(formats=["|O8"]), [1], 8),
        (fields(offsets=[4]), [1], 8),
        (fields(offsets=[-8]), [1], 8),
        (b'["<i4",[2]]', [1], 8),
        (b'"<M8[0s]"', [1], 8),
        (b'"<i8"', [-1, -1], 8),
        (b'"<i8"', [1 << 61, 8], 0),
        (b'"<i8"', [0, 1 << 62, 1 << 62], 0),
        (b'"<i8"', [1] * 65, 8),
        (b'"<i8"', [2], 8),
        pytest.param(b"[" * 100_000, [1], 8, id="nested"),
    ],
)
def test_an_impossible_header_is_corrupt(ends, text, shape, size):
    client, server = ends
    client.send(message(fields(), [1], bytes(8)))
    assert server.recv_array().dtype.names == ("a",)
    client.send(message(text, shape, bytes(size)))
    with pytest.raises(errors.CorruptError, match="array header"):
        server.recv_array()
    server.recv()


def test_what_cannot_travel_whole_is_refused(ends):
    client, _ = ends
    with pytest.raises(ValueError, match="mask"):
        client.send_array(np.ma.masked_array([1, 2], [True, False]))
    with pytest.raises(TypeError, match="not list"):
        client.send_array([1, 2])
    with pytest.raises(ValueError, match="over this channel's limit"):
        client.send_array(np.broadcast_to(1.0, (1 << 20, 1 << 20)))


def test_renaming_the_fields_of_one_array_leaves_the_next_alone(ends):
    client, server = ends
    for _ in range(2):
        client.send_array(np.zeros(1, [("a", "i4")]))
        dtype = server.recv_array().dtype
        assert dtype.names == ("a",)
        dtype.names = ("b",)


@pytest.mark.filterwarnings("ignore:The PyTorch API of MaskedTensors")
def test_a_tensor_arrives_with_its_values_even_if_they_are_not_stored(ends):
    torch = pytest.importorskip("torch")
    client, server = ends
    conjugated = torch.tensor([1 + 2j]).conj()
    zeros = torch._efficientzerotensor(1000)
    for tensor in (torch.arange(24.0).reshape(4, 6).T[1:], conjugated, conjugated.imag, zeros[1:]):
        np.full(999, 9, np.float32)  # This leaves freed memory that is not zero.
        client.send_array(tensor)
        assert server.recv_array().tolist() == (tensor + torch.zeros(tensor.shape)).tolist()
    masked = torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False]))
    with torch._subclasses.FakeTensorMode():
        fake = torch.ones(3)
    others = torch.eye(2).to_sparse(), torch.ones(1, device="meta"), masked, fake
    for tensor in (torch.ones(1, requires_grad=True), *others):
        with pytest.raises(errors.ConfigurationError, match="'x': cannot read the tensor"):
            client.send_arrays({"x": tensor})


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_the_floats_that_numpy_lacks(ends, name):
    client, server = ends
    values = [[1.5, -2.0, 0.25], [0.0, 3.0, -0.5]]
    array = np.array(values, getattr(ml_dtypes, name))
    sources = [array, array.T.copy().T, array.repeat(2, axis=1)[:, ::2]]
    if torch := importlib.util.find_spec("torch") and importlib.import_module("torch"):
        sources.append(torch.tensor(values).T.contiguous().to(getattr(torch, name)).T)
    for source in sources:
        client.send_array(source)
        client.send_arrays({"x": source, "raw": array.view(f"V{array.itemsize}")})
        alone, named = server.recv_array(), server.recv_arrays()
        assert named["raw"].dtype.type is np.void
        for got in (alone, named["x"]):
            assert got.dtype == array.dtype and got.astype(float).tolist() == values


def test_any_arrays_arrive_under_their_names(ends):
    client, server = ends
    for seed in range(100):
        rng = random.Random(seed)
        arrays = {f"{n}\n\ud800": any_array(rng) for n in range(rng.randrange(5))}
        client.send_arrays(arrays)
        got = server.recv_arrays()
        assert list(got) == list(arrays) and all(same(got[n], arrays[n]) for n in got), seed


@pytest.mark.parametrize(
    ("index", "size"),
    [
        ([["a", '"|O"', [1], False]], 64),
        ([["a", '"<i8"', [9], False]], 64),
        ([["a", '"<i8"', [1], False]], 128),
        ([["a", '"<i8"', [-1], False]], 64),
        ([["a", '"<i8"', [1 << 61, 8], False]], 0),
        ([["a", '"<i8"', [0.5], False]], 64),
        ([["a", '"finfo"', [1], False]], 64),
        ([["a", '"<i8"', [1], False]] * 2, 128),
        ([[1, '"<i8"', [1], False]], 64),
        ([["a", 7, [1], False]], 64),
        (7, 0),
    ],
)
def test_an_impossible_index_is_corrupt_and_its_message_stays(ends, index, size):
    def named(index, size):
        head = b"\x93LBN" + struct.pack("<I", len(text := json.dumps(index).encode())) + text
        return head + bytes(-len(head) % 64 + size)

    client, server = ends
    client.send(named([["a", '"<i8"', [1], False]], 64))
    assert server.recv_arrays()["a"].tolist() == [0]
    client.send(named(index, size))
    with pytest.raises(errors.CorruptError, match="array header"):
        server.recv_arrays()
    assert server.recv() == named(index, size)


def test_what_is_no_dict_of_arrays_is_refused_by_name(ends):
    client, server = ends
    for wrong, complaint in [([], "not list"), ({1: np.ones(1)}, "1 is not"), ({"a": [1]}, "'a'")]:
        with pytest.raises(TypeError, match=complaint):
            client.send_arrays(wrong)
    with pytest.raises(ValueError, match="over this channel's limit"):
        client.send_arrays({"a": np.broadcast_to(1.0, (1 << 20, 1 << 20))})
    client.send_array(np.ones(1))
    with pytest.raises(ValueError, match="not from send_arrays"):
        server.recv_arrays()
    assert server.recv_array() == 1


def test_long_arrays_are_copied_out_while_they_are_copied_in():
    arrays = [np.random.default_rng(n).integers(0, 255, 30_000 * n + 1) for n in range(24)]
    with pair(fresh("shm"), max_message_bytes=8 * MIB) as (client, server):

        def echo():
            for _ in arrays:
                server.send_array(server.recv_array())

        with ThreadPoolExecutor(1) as pool:
            echoing = pool.submit(echo)
            for array in arrays:
                client.send_array(array)
                assert np.array_equal(client.recv_array(), array)
            echoing.result()
