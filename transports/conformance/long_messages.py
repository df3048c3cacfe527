"""Messages that fit no slot, views that are kept, named arrays, and one writer for many readers."""

import asyncio
import contextlib
import os
import random
import selectors
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest

import lanebench
from lanebench import errors
from lanebench.transports.conformance.base import Base, echo
from lanebench.transports.interface.channel import Channel
from lanebench.transports.interface.transport import USUAL_SLOT_BYTES
from lanebench.transports.library import async_channel
from lanebench.units import KIB, MIB


class LongMessages(Base):
    def unlimited(self, **both: Any) -> contextlib.AbstractContextManager[tuple[Channel, Channel]]:
        """A pair as the library makes by default, but with few slots."""
        return self.pair(USUAL_SLOT_BYTES, slots=2, **both)

    def test_messages_that_fit_no_slot_arrive_whole_and_in_order(self) -> None:
        sizes = [USUAL_SLOT_BYTES, USUAL_SLOT_BYTES + 1, 5, 2 * USUAL_SLOT_BYTES, 0, 5 * MIB + 3]
        with ThreadPoolExecutor(1) as pool, self.unlimited() as (client, server):
            echoing = pool.submit(echo, server, len(sizes))
            for size in sizes:
                client.send(message := random.Random(size).randbytes(size))
                assert client.recv() == message
            echoing.result()

    def test_a_limit_above_the_size_of_a_slot_holds_at_both_ends(self) -> None:
        with self.unlimited(limit_bytes=3 * MIB) as ends:
            for end in ends:
                assert end.max_message_bytes == 3 * MIB
                with pytest.raises(errors.ConfigurationError, match="over this channel's limit"):
                    end.send(bytes(3 * MIB + 1))

    def test_two_ends_that_both_send_long_messages_do_not_stall(self) -> None:
        def swap(channel: Channel, fill: int) -> list[int]:
            for number in (fill, fill + 1):
                channel.send(bytes([number]) * (5 * MIB), float("inf"))
            return [channel.recv().count(number) for number in (10 - fill, 11 - fill)]

        with ThreadPoolExecutor(2) as pool, self.unlimited() as ends:
            swaps = pool.map(swap, ends, (1, 9), timeout=2 * self.timeout_s)
            assert list(swaps) == [[5 * MIB] * 2] * 2

    def test_a_close_delivers_the_rest_of_a_long_message(self) -> None:
        message = random.Random(1).randbytes(MIB) * 9
        with ThreadPoolExecutor(1) as pool, self.unlimited() as (client, server):
            client.send(message, timeout=0)
            closing = pool.submit(client.close)
            assert server.recv() == message
            closing.result()

    def test_a_message_that_looks_like_a_note_is_only_a_message(self) -> None:
        """See native/pool/carrier.h."""
        forged = struct.pack("<QQ4I", 0xD1F39C6E4E424C93, 5, 0, 0, 0, 0)
        with ThreadPoolExecutor(1) as pool, self.pair(slots=8) as (client, server):
            receiving = pool.map(server.recv, [None] * 3)
            client.send(forged)
            with client.reserve(len(forged)) as slot:
                slot[:] = forged
            client.send(b"after")
            assert list(receiving) == [forged, forged, b"after"]

    @pytest.mark.parametrize("count", [10, 5 * KIB, 200 * KIB])
    def test_what_is_kept_of_a_view_keeps_its_values(self, count: int) -> None:
        kept: list[Any] = []
        with ThreadPoolExecutor(1) as pool, self.unlimited() as (client, server):
            sending = pool.map(client.send_array, [np.full(count, n) for n in range(9)])
            for _ in range(3):
                with server.receive_array() as array:
                    kept.append(array[-3:])
                with server.receive() as view:
                    kept.append(np.frombuffer(view, int)[-3:])
                with server.receive() as view:
                    kept.append(view[-24:].cast("q"))
            list(sending)
        assert [list(each) for each in kept] == [[n] * 3 for n in range(9)]

    @pytest.mark.parametrize("size", [10, 40 * KIB])
    def test_what_is_kept_of_a_reservation_cannot_change_a_message(self, size: int) -> None:
        with self.pair() as (client, server):
            with client.reserve(size) as slot:
                kept = np.ndarray(size, np.uint8, slot)
                kept[:] = 1
            kept[:] = 2
            for fill in b"\1" + b"\3" * 9:
                assert server.recv() == bytes([fill]) * size
                client.send(b"\3" * size)
            assert server.recv() == b"\3" * size and set(kept) == {2}

    def test_named_arrays(self) -> None:
        grid = np.arange(300_000, dtype=np.float32).reshape(500, 600)
        sent: dict[str, Any] = {"ids": np.arange(3), "": grid.T, "é": grid[::2, 1], "no": grid[:0]}
        with ThreadPoolExecutor(1) as pool, self.unlimited() as (client, server):
            sending = pool.map(client.send_arrays, [sent, sent, {}])
            with server.receive_arrays() as views:
                assert not any(view.flags.writeable for view in views.values())
            owned = server.recv_arrays()
            assert all(array.flags.owndata for array in owned.values())
            for got in (views, owned):
                assert list(got) == list(sent)
                for name, array in sent.items():
                    assert got[name].dtype == array.dtype and np.array_equal(got[name], array)
            assert server.recv_arrays() == {}
            list(sending)

    def test_a_descriptor_brings_a_channel_into_any_event_loop(self) -> None:
        messages = [b"one", b"two", bytes(3 * MIB), b"four"]
        with (
            ThreadPoolExecutor(1) as pool,
            self.unlimited() as (client, server),
            selectors.DefaultSelector() as selector,
        ):
            selector.register(server, selectors.EVENT_READ)
            sending = pool.submit(lambda: [*map(client.send, messages), client.close()])  # type: ignore[func-returns-value]
            got = []
            with pytest.raises(errors.PeerLostError):
                while selector.select(self.timeout_s):
                    with contextlib.suppress(TimeoutError):
                        got.append(server.recv(0))
            assert got == messages
            sending.result()

    def test_a_cancelled_long_copy_loses_and_repeats_nothing(self) -> None:
        async def cancelled_once(call: Any, *arguments: object) -> Any:
            task = asyncio.ensure_future(call(*arguments))
            await asyncio.sleep(0)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                return await task
            return await call(*arguments)

        async def main() -> None:
            sender, receiver = map(async_channel.Channel, ends)
            async with sender, receiver:
                await cancelled_once(sender.send_array, array[::2])
                async with receiver.receive_array() as view:
                    assert np.array_equal(view, array[::2])
                await cancelled_once(sender.send_arrays, {"half": array[::2]})
                assert np.array_equal((await receiver.recv_arrays())["half"], array[::2])
                await cancelled_once(sender.send, message := array[::2].tobytes())
                with pytest.raises(errors.ConfigurationError, match="more than the buffer"):
                    await receiver.recv_into(bytearray())
                assert await cancelled_once(receiver.recv) == message
                with pytest.raises(TimeoutError):
                    await receiver.recv(0.01)

        array = np.arange(MIB + 2)
        with self.unlimited() as ends:
            asyncio.run(main())

    @contextlib.contextmanager
    def broadcast(self, readers: int) -> Iterator[tuple[lanebench.Publisher, list[Channel]]]:
        both: Any = {"wait": self.options().wait, "timeout": self.timeout_s}
        with contextlib.ExitStack() as stack:
            url = self.url(self.address())
            writer = stack.enter_context(lanebench.publish(url, slots=2, **both))
            joined = [lanebench.subscribe(writer.url, **both) for _ in range(readers)]
            yield writer, [stack.enter_context(reader) for reader in joined]

    def test_every_subscriber_gets_every_message_from_when_it_joined(self) -> None:
        messages = [random.Random(size).randbytes(size) for size in (0, 32, 50_000, 3 * MIB, 9)]
        with ThreadPoolExecutor(2) as pool, self.broadcast(1) as (writer, [first]):
            writer.send(b"early")
            with lanebench.subscribe(writer.url, wait=self.options().wait) as second:
                writer.wait_for(readers=2, timeout=0)
                assert first.recv() == b"early"
                got = pool.map(lambda end: [end.recv() for _ in messages], (first, second))
                for message in messages:
                    writer.send(message)
                assert list(got) == [messages, messages]
                with pytest.raises(errors.ConfigurationError, match="cannot send"):
                    second.send(b"")
            writer.send(b"last")
            assert first.recv() == b"last"
            writer.close()
            with pytest.raises(errors.PeerLostError):
                first.recv()

    def test_a_slow_subscriber_holds_the_writer_back_and_is_named(self) -> None:
        with ThreadPoolExecutor(1) as pool, self.broadcast(1) as (writer, [reader]):
            sent = 0
            with pytest.raises(TimeoutError, match=f"pid {os.getpid()}"):
                while sent < 250:
                    writer.send(bytes([sent]) * MIB, timeout=0.2)
                    sent += 1
            last = pool.submit(writer.send, b"last")
            assert [reader.recv()[-1] for _ in range(sent)] == list(range(sent))
            assert reader.recv() == b"last"
            last.result()
