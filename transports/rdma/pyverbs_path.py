"""The Python data path: protocol.py's wire protocol, by pyverbs' own post and poll.

It follows native/lanes/verbs/verbs.c, except that it posts each message at once, as every Python
call ends with a flush.
"""

import errno
import os
import select
from socket import htonl, ntohl
from typing import Any

from lanebench.errors import LanebenchError, PeerLostError
from lanebench.native.lanes.verbs import Account
from lanebench.transports.interface.link import Link
from lanebench.transports.interface.transport import Report
from lanebench.transports.rdma import discovery, protocol
from lanebench.transports.rdma.connection import Connection
from lanebench.transports.rdma.protocol import CREDIT_BITS, RECEIVE_BATCH, SIGNAL_EVERY
from lanebench.transports.rdma.queues import pyverbs_error

_MAX_PIGGYBACK = (1 << CREDIT_BITS) - 1
# The low two bits of a wr_id. The rest is a message, a count or a slot.
_RECEIVE, _MESSAGE, _CREDIT, _PULL = range(4)


class PyverbsLink(Link):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._queues = queues = connection.queues
        self._ibv, self._refusal = discovery.enums(), pyverbs_error()
        layout = queues.layout
        self._verb, self._slots, self._qps = layout.verb, layout.slots, layout.qps
        self._stride, self._credit_batch = layout.stride, layout.credit_batch
        self._send_window, self._poll_limit = layout.data_room * layout.qps, layout.completions
        self._out, self._in = queues.memory[: layout.ring_bytes], queues.memory[layout.ring_bytes :]
        self._qp_index = {qp.qp_num: index for index, qp in enumerate(queues.qps)}

        self._posted = self._credited = 0
        self._arrived = self._released = self._granted = self._horizon = 0
        self._credits_posted = self._credits_retired = 0
        self._unretired, self._expected = list(range(layout.qps)), list(range(layout.qps))
        #: By slot: the sizes of inbound messages that are ready, and of those being pulled.
        self._ready: dict[int, int] = {}
        self._pulling: dict[int, int] = {}
        self._asleep, self._rung = [False, False], [False, False]
        self._heard = protocol.UNHEARD
        self._two_way = self._peer_closing = self._peer_gone = False
        self._failure: LanebenchError | None = None

        # Making a work request costs more than posting it, so each slot keeps its last.
        self._requests: dict[tuple[int, int], tuple[int, Any]] = {}
        self._credit = queues.request(self._ibv.IBV_WR_SEND_WITH_IMM, 0, 0, 0)
        self._bare_receive = queues.receive(0, 0)
        self._receives = [
            queues.receive(slot * layout.stride, layout.stride)
            if layout.verb == "send"
            else self._bare_receive
            for slot in range(layout.slots)
        ]
        self._extend_horizon()
        for _ in range(layout.slots + RECEIVE_BATCH):
            self._call(queues.qps[-1].post_recv, self._bare_receive)
        self._raise_failure()

    def reserve(self, size: int) -> memoryview | None:
        self._asleep[True] = False
        if not self._has_room():
            self._progress()
        self._raise_failure()
        if self._peer_closing:
            raise _peer_lost()
        start = self._posted % self._slots * self._stride
        return self._out[start : start + size] if self._has_room() else None

    def publish(self, size: int) -> None:
        ibv, message = self._ibv, self._posted
        carried = 0 if self._verb == "read" else size
        opcode = (
            ibv.IBV_WR_RDMA_WRITE_WITH_IMM if self._verb == "write" else ibv.IBV_WR_SEND_WITH_IMM
        )
        request = self._request(opcode, message % self._slots, carried)
        credits = min(self._released - self._granted, _MAX_PIGGYBACK)
        flags = 0 if (message // self._qps + 1) % SIGNAL_EVERY else ibv.IBV_SEND_SIGNALED
        if 0 < carried <= self._queues.inline_bytes:
            flags |= ibv.IBV_SEND_INLINE
        request.wr_id, request.send_flags = message << 2 | _MESSAGE, flags
        request.imm_data = htonl(size << CREDIT_BITS | credits)
        self._granted += credits
        self._posted += 1
        self._two_way = True
        self._call(self._queues.qps[message % self._qps].post_send, request)
        self._raise_failure()

    def flush(self) -> bool:
        owed = self._released - self._granted
        starved = self._arrived - self._granted == self._slots
        if (
            owed >= (1 if starved else self._credit_batch + self._two_way)
            and not (self._peer_closing or self._failure)
            and self._credits_posted - self._credits_retired < self._queues.layout.control_room
        ):
            self._granted += owed
            self._credits_posted += 1
            self._two_way = False
            request, unsignalled = self._credit, self._credits_posted % SIGNAL_EVERY
            request.wr_id, request.imm_data = self._credits_posted << 2 | _CREDIT, htonl(owed)
            request.send_flags = 0 if unsignalled else self._ibv.IBV_SEND_SIGNALED
            self._call(self._queues.qps[-1].post_send, request)
        return True

    def poll(self) -> memoryview | None:
        self._asleep[False] = False
        slot = self._released % self._slots
        if slot not in self._ready or self._verb == "read":
            self._progress()
        if (size := self._ready.get(slot)) is not None:
            return self._in[slot * self._stride : slot * self._stride + size]
        self._raise_failure()
        if self._nothing_can_come():
            raise _peer_lost()
        return None

    def release(self) -> None:
        del self._ready[self._released % self._slots]
        self._released += 1
        if self._horizon < self._released + self._slots:
            self._extend_horizon()

    def arm(self, sending: bool) -> list[tuple[int, int]] | None:
        bell = self._connection.bells[sending]
        if self._rung[sending]:
            os.eventfd_read(bell)
        self._asleep[sending] = self._rung[sending] = False
        self._call(self._queues.cq.req_notify, False)
        self._progress()
        self.flush()
        if sending:
            awake = self._has_room() or self._peer_closing
        else:
            awake = self._released % self._slots in self._ready or self._nothing_can_come()
        if awake or self._failure:
            return None
        self._asleep[sending] = True
        watched = (self._queues.channel_fd, self._connection.socket.fileno(), bell)
        return [(descriptor, select.POLLIN) for descriptor in watched]

    def check(self) -> None:
        try:
            self._queues.channel.get_cq_event(self._queues.cq)
            self._queues.cq.ack_events(1)
        except self._refusal:  # there is no event
            self._look_at_socket()
        if all(self._asleep):
            self._wake_sleepers()

    def report(self) -> Report:
        return self._connection.report()

    def close(self) -> None:
        self._look_at_socket()
        self._progress()
        ended = self._peer_closing or bool(self._failure)
        counts = self._posted, self._credited, self._arrived, self._heard
        self._connection.close(Account(*counts, ended))

    def _has_room(self) -> bool:
        message = self._posted
        return (
            message - self._credited < self._slots
            and message - self._unretired[message % self._qps] < self._send_window
        )

    def _nothing_can_come(self) -> bool:
        pulling = self._released % self._slots in self._pulling
        return self._peer_gone or (self._peer_closing and not pulling)

    def _request(self, opcode: int, slot: int, size: int) -> Any:
        last_size, request = self._requests.get((opcode, slot), (None, None))
        if last_size != size:
            queues, offset = self._queues, slot * self._stride
            if opcode == self._ibv.IBV_WR_RDMA_READ:
                address, key = queues.in_address, queues.in_region.lkey
            else:
                address, key = queues.out_address, queues.out_region.lkey
            request = queues.request(opcode, address + offset, size, key)
            request.set_wr_rdma(queues.peer.ring_key, queues.peer.ring_address + offset)
            self._requests[opcode, slot] = size, request
        return request

    def _extend_horizon(self) -> None:
        first, self._horizon = self._horizon, self._released + self._slots + RECEIVE_BATCH - 1
        for message in range(first, self._horizon):
            qp = self._queues.qps[message % self._qps]
            self._call(qp.post_recv, self._receives[message % self._slots])

    def _progress(self) -> None:
        count, completions = self._call(self._queues.cq.poll, self._poll_limit) or (0, ())
        for done in completions:
            value, kind = divmod(done.wr_id, 4)
            if done.status:
                self._look_at_socket()
                self._fail(_peer_lost() if self._peer_closing else protocol.failure(done.status))
            elif kind == _RECEIVE:
                if not self._take_arrival(done):
                    self._fail(protocol.violation())
            elif kind == _MESSAGE:
                self._unretired[value % self._qps] = value + self._qps
            elif kind == _CREDIT:
                self._credits_retired = value
            else:
                self._ready[value] = self._pulling.pop(value)
        if count:
            self._wake_sleepers()

    def _take_arrival(self, done: Any) -> bool:
        """False if the peer broke the protocol."""
        index, word = self._qp_index[done.qp_num], ntohl(done.imm_data)
        qp = self._queues.qps[index]
        corrupt = self._failure and self._failure.status == "corrupt"
        if corrupt or not done.wc_flags & self._ibv.IBV_WC_WITH_IMM:
            return False
        if index == self._qps:
            self._call(qp.post_recv, self._bare_receive)
            return word > 0 and self._take_credits(word)
        message, size = self._expected[index], word >> CREDIT_BITS
        if (
            message >= self._granted + self._slots
            or size > self._queues.layout.max_message_bytes
            or (self._verb == "send" and size != done.byte_len)
            or not self._take_credits(word & _MAX_PIGGYBACK)
        ):
            return False
        self._expected[index] += self._qps
        self._arrived += 1
        slot = message % self._slots
        if self._verb == "read" and size:
            self._pulling[slot] = size
            request = self._request(self._ibv.IBV_WR_RDMA_READ, slot, size)
            request.wr_id = slot << 2 | _PULL
            self._call(qp.post_send, request)
        else:
            self._ready[slot] = size
        return True

    def _take_credits(self, credits: int) -> bool:
        if possible := credits <= self._posted - self._credited:
            self._credited += credits
        return possible

    def _wake_sleepers(self) -> None:
        for thread, bell in enumerate(self._connection.bells):
            if self._asleep[thread]:
                os.eventfd_write(bell, 1)
                self._asleep[thread], self._rung[thread] = False, True

    def _look_at_socket(self) -> None:
        if (heard := self._connection.hear()) is not None:
            self._peer_closing = True
            self._peer_gone |= heard == protocol.UNHEARD
            self._heard = max(self._heard, heard)

    def _call(self, verb: Any, argument: Any) -> Any:
        try:
            return verb(argument)
        except self._refusal as error:
            self._fail(protocol.failure(-abs(getattr(error, "error_code", 0) or errno.EIO)))
            return None

    def _fail(self, error: LanebenchError) -> None:
        self._failure = self._failure or error

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure.with_traceback(None)


def _peer_lost() -> LanebenchError:
    return PeerLostError("the peer closed the channel or died.", "Look at its output.")
