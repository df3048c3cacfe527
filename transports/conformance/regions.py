"""Regions: lists of fragments, atomic operations, and the limits of an order."""

import contextlib
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import ClassVar

import pytest

from lanebench import errors
from lanebench.native.bindings import private_memory
from lanebench.transports.conformance.base import Base
from lanebench.transports.interface import instruments
from lanebench.transports.interface.channel import Channel, Listener
from lanebench.transports.interface.region import Operation
from lanebench.transports.library import registry
from lanebench.units import MIB

BYTES = 8192
PATTERN = bytes(n * 7 % 251 for n in range(BYTES))
GET, PUT, ADD, SWAP = Operation


def order(operation: Operation, *fragments: tuple[int, int, int]) -> bytes:
    """Each fragment is its offset in the region, its offset in the buffer, and its size."""
    return struct.pack("<Q", operation) + b"".join(struct.pack("<3Q", *each) for each in fragments)


def carry_out(orders: Channel, *messages: bytes) -> None:
    for message in messages:
        orders.send(message)
    assert [orders.recv() for _ in messages] == [b""] * len(messages)


def _own_region(listener: Listener) -> None:
    """An owner waits on its channel for as long as the peer uses its region."""
    with listener.accept() as channel, contextlib.suppress(errors.PeerLostError):
        channel.recv(600)


class RegionConformance(Base):
    #: The address of this host on which the owner of a region listens.
    host: ClassVar[str] = "127.0.0.1"

    @contextlib.contextmanager
    def region(
        self, rights: Operation, size_bytes: int = BYTES
    ) -> Iterator[tuple[Channel, memoryview, memoryview]]:
        """The channel for orders, the buffer at its end, and the owner's memory."""
        transport, buffer = registry.load(self.transport), private_memory(size_bytes)
        if not transport.capabilities.regions:
            pytest.skip(f"{self.transport} has no regions")
        try:
            region = transport.make_region(size_bytes, rights, self.host)
        except errors.InapplicableError as error:
            if rights in (GET, PUT):
                raise
            pytest.skip(str(error))
        options = self.options(max_message_bytes=24 * BYTES + 8, slots=4)
        address = transport.fresh_address(self.host)
        with (
            ThreadPoolExecutor(1) as pool,
            transport.listen(address, replace(options, region=region)) as listener,
        ):
            owner = pool.submit(_own_region, listener)
            ours = replace(options, region_buffer=buffer)
            with transport.connect(listener.address, ours) as channel:
                yield instruments.orders_of(channel), buffer, region.memory
            owner.result()

    def test_lists_of_fragments_are_gathered(self) -> None:
        with self.region(GET) as (orders, buffer, region):
            region[:] = PATTERN
            carry_out(orders, order(GET, (100, 0, 5), (0, 0, 0), (BYTES - 3000, 5, 3000)), b"")
            assert buffer[:3006] == PATTERN[100:105] + PATTERN[-3000:] + b"\0"
            # This order is longer than a device's queue, and others are under way behind it.
            backwards = [(BYTES - 1 - n, n, 1) for n in range(1500)]
            rest = [order(GET, (n, 2000 + n, 1)) for n in range(3)]
            carry_out(orders, order(GET, *backwards), *rest)
            assert buffer[:1500] == PATTERN[::-1][:1500] and buffer[2000:2003] == PATTERN[:3]

    def test_lists_of_fragments_are_scattered(self) -> None:
        with self.region(PUT) as (orders, buffer, region):
            buffer[:] = PATTERN
            carry_out(orders, order(PUT, (1, 10, 4), (BYTES - 5000, 0, 5000)))
            assert region == b"\0" + PATTERN[10:14] + bytes(BYTES - 5005) + PATTERN[:5000]

    def test_a_put_is_answered_only_when_it_has_landed(self) -> None:
        with self.region(PUT, MIB) as (orders, buffer, region):
            for fill, size in enumerate([8, MIB, 1000, MIB // 2] * 3, 1):
                buffer[:size] = expected = bytes([fill]) * size
                carry_out(orders, order(PUT, (0, 0, size)))
                assert region[size - 1] == fill and bytes(region[:size]) == expected

    def test_additions_give_what_they_found(self) -> None:
        with self.region(ADD) as (orders, buffer, region):
            ours, theirs = buffer.cast("Q"), region.cast("Q")
            theirs[1], ours[0], ours[1] = 2**40, 5, 2**33
            carry_out(orders, order(ADD, (8, 0, 8)))
            carry_out(orders, order(ADD, (8, 8, 8), (16, 0, 8)))
            assert ours[:2].tolist() == [0, 2**40 + 5]
            assert theirs[1:3].tolist() == [2**40 + 2**33 + 5, 2**40]

    def test_a_swap_happens_only_where_the_expected_value_is_found(self) -> None:
        with self.region(SWAP) as (orders, buffer, region):
            ours, theirs = buffer.cast("Q"), region.cast("Q")
            theirs[1], theirs[2] = 2**40, 7
            ours[0], ours[1], ours[2], ours[3] = 2**40, 2**33, 8, 9
            carry_out(orders, order(SWAP, (8, 0, 8), (16, 16, 8)))
            assert theirs[:4].tolist() == [0, 2**33, 7, 0]
            assert ours[:4].tolist() == [2**40, 2**33, 7, 9]

    @pytest.mark.parametrize(
        ("rights", "message"),
        [
            pytest.param(GET, order(PUT, (0, 0, 8)), id="no-right"),
            pytest.param(PUT, order(PUT, (0, 0, 8), (BYTES - 7, 0, 8)), id="past-the-region"),
            pytest.param(PUT, order(PUT, (0, BYTES, 1)), id="past-the-buffer"),
            pytest.param(PUT, order(PUT, (2**64 - 4, 0, 8)), id="overflow"),
            pytest.param(PUT, order(PUT, (0, 0, 8))[:-1], id="cut-short"),
            pytest.param(ADD, order(ADD, (4, 0, 8)), id="unaligned"),
            pytest.param(SWAP, order(SWAP, (0, BYTES - 8, 8)), id="no-new-value"),
        ],
    )
    def test_an_order_beyond_the_region_does_nothing(
        self, rights: Operation, message: bytes
    ) -> None:
        with self.region(rights) as (orders, buffer, region):
            buffer[:] = PATTERN
            with pytest.raises(errors.ConfigurationError, match="beyond the region"):
                carry_out(orders, message)
            assert region == bytes(BYTES)
