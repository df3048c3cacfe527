"""A channel's life outside its data path: meeting the peer, proving the path, and closing."""

import contextlib
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from lanebench.errors import ConfigurationError, PeerLostError
from lanebench.transports.base import Options, Report
from lanebench.transports.rdma import devices, discovery, health, protocol
from lanebench.transports.rdma.queues import Card, Queues, pyverbs_error
from lanebench.transports.rdma.settings import Settings
from lanebench.transports.wire import Frame, Wire

# No data path uses this as a wr_id.
_OWN_ID = 2**63 - 1
_PROBE_S, _SETTLE_S, _LINGER_S = 10.0, 5.0, 60.0


def shape_of(options: Options, settings: Settings) -> protocol.Shape:
    verb, qps = settings.verb or protocol.VERBS[0], settings.qps or 1
    return protocol.Shape(verb, options.slots, options.max_message_bytes, qps)


def choose(settings: Settings, local_address: str | None = None) -> devices.Choice:
    return devices.choose(
        devices.describe(),
        device=settings.device,
        port=settings.ib_port,
        gid_index=settings.gid_index,
        mtu_bytes=settings.mtu,
        local_address=local_address,
    )


class Connection:
    """Connected, proven queue pairs. A data path posts its receives, and then calls `start`."""

    def __init__(self, wire: Wire, options: Options, resources: contextlib.ExitStack) -> None:
        self.socket = wire.socket
        self.warnings: list[tuple[str, str]] = []
        self._wire, self._timeout_s = wire, options.timeout_s
        self._early: Frame | None = None
        ours = Settings.parse(options.settings)
        self.settings = ours.agree(self._exchange(ours.shared()))
        choice = choose(self.settings, wire.socket.getsockname()[0])
        self.queues = Queues(shape_of(options, self.settings), choice, self.settings, resources)
        #: For the receiving thread and the sending one: each can take the other's completions.
        self.bells = [os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC) for _ in range(2)]
        for bell in self.bells:
            resources.callback(os.close, bell)

        peer = Card.parse(self._exchange(asdict(self.queues.card)), len(self.queues.qps))
        if peer is None:
            raise wire.garbage("an impossible description of its queue pairs")
        self.queues.connect(peer)
        self._prove_path()

    def start(self, data_path: str, resources: contextlib.ExitStack) -> None:
        """Wait until the peer has its receives posted too, and take `resources` over."""
        self._exchange({})
        self._data_path = data_path
        self._counters = self._read_counters()
        self._resources = resources.pop_all()

    def _exchange(self, frame: Frame) -> Frame:
        # A peer that has hung up may have said why first.
        with contextlib.suppress(PeerLostError):
            self._wire.send(frame, self._timeout_s)
        early, self._early = self._early, None
        return self._wire.recv(self._timeout_s) if early is None else early

    def _prove_path(self) -> None:
        """Empty packets first and then full ones, which tells a wrong GID from a wrong MTU."""
        queues, control = self.queues, self.queues.qps[-1]
        receive = queues.receive(0, protocol.PROBE_BYTES)
        receive.wr_id = _OWN_ID
        control.post_recv(receive)
        self._exchange({})
        # Well within the timeout, so that the user gets the diagnosis and not a bare timeout.
        patience_s = min(self._timeout_s / 2, _PROBE_S)
        if not self._empty_writes_arrive(queues.qps, patience_s, self._hear_errors):
            raise queues.unreachable("no packet was acknowledged")
        self._exchange({})
        opcode, key = discovery.enums().IBV_WR_SEND, queues.out_region.lkey
        probe = queues.request(opcode, queues.out_address, protocol.PROBE_BYTES, key)
        probe.wr_id = _OWN_ID
        control.post_send(probe)
        if not self._await(2, patience_s, self._hear_errors):
            raise ConfigurationError(
                f"small packets reach {queues.peer.path}, but those of the MTU, "
                f"{queues.mtu_bytes} bytes, do not.",
                "Lower --mtu, or raise the MTU of every switch and interface on the way.",
            )

    def _empty_writes_arrive(
        self, qps: list[Any], limit_s: float, give_up: Callable[[], bool]
    ) -> bool:
        request = self.queues.request(discovery.enums().IBV_WR_RDMA_WRITE, 0, 0, 0)
        request.wr_id = _OWN_ID
        for qp in qps:
            qp.post_send(request)
        return self._await(len(qps), limit_s, give_up)

    def _await(self, count: int, limit_s: float, give_up: Callable[[], bool]) -> bool:
        """Whether that many requests of our own succeed in time."""
        deadline = time.monotonic() + limit_s
        while True:
            late = time.monotonic() >= deadline or give_up()
            for done in self.queues.cq.poll(self.queues.shape.completions)[1]:
                if done.status:
                    return False
                count -= done.wr_id == _OWN_ID
            if count <= 0 or late:
                return count <= 0
            time.sleep(0.0005)

    def _hear_errors(self) -> bool:
        """Raises what the peer reports. Any other frame is kept for the next exchange."""
        if self._early is None:
            self._early = self._wire.try_recv()
        return False

    def report(self) -> Report:
        queues, choice, link = self.queues, self.queues.choice, self.queues.link
        ours, peer, name = queues.card, queues.peer, choice.device.name
        risen = health.rises(self._counters, self._read_counters())
        loopback = (ours.gid, ours.lid) == (peer.gid, peer.lid)
        facts = {
            "device": name,
            "firmware": choice.device.firmware,
            "ib_port": choice.port.number,
            "link_layer": choice.port.link_layer,
            "gid_index": choice.gid.index,
            "gid": str(choice.gid.address),
            "gid_type": choice.gid.kind,
            "reason": choice.reason,
            "peer": peer.path,
            "loopback": loopback,
            "mtu_bytes": queues.mtu_bytes,
            "verb": queues.shape.verb,
            "qps": queues.shape.qps,
            "tclass": self.settings.tclass or 0,
            "sl": self.settings.sl or 0,
            "relaxed_ordering": self.settings.relaxed_ordering,
            "inline_bytes": queues.inline_bytes,
            "read_depth": queues.read_depth,
            "registered_bytes": len(queues.memory),
            "data_path": self._data_path,
            **asdict(link),
            "counter_rises": risen,
        }
        warnings = self.warnings + health.link_warnings(name, link)
        warnings += health.counter_warnings(name, risen)
        if ours.mtu_bytes > peer.mtu_bytes:
            cause = f"{ours.path} has an MTU of {ours.mtu_bytes}, and {peer.path} of "
            warnings.append(("rdma-mtu", f"{cause}{peer.mtu_bytes}, so the lower was used."))
        rate_bits_per_s = 0 if loopback else min(ours.rate_bits_per_s, peer.rate_bits_per_s)
        emulated = ours.emulated or peer.emulated or health.in_lab()
        return Report(facts, tuple(warnings), emulated, rate_bits_per_s / 8 or None)

    def _read_counters(self) -> dict[str, int]:
        return health.counters(self.queues.choice.device.name, self.queues.choice.port.number)

    def close(self, unconfirmed: bool) -> None:
        """`unconfirmed`: a peer that is still there may lack some of our messages."""
        self._resources.enter_context(self.socket)
        if unconfirmed:
            self._settle()
        with contextlib.suppress(OSError):
            self.socket.send(b".", socket.MSG_NOSIGNAL)
        if unconfirmed and self.queues.shape.verb == "read" and not self._peer_spoke(0):
            # No daemon, or the process could end before the peer has pulled its messages.
            with contextlib.suppress(RuntimeError):
                threading.Thread(target=self._linger, name="rdma-linger", daemon=False).start()
                return
        self._resources.close()

    def _settle(self) -> None:
        """Most sends are unsignalled. One more completion on each queue shows that they arrived."""
        with contextlib.suppress(pyverbs_error()):
            limit_s = min(self._timeout_s, _SETTLE_S)
            self._empty_writes_arrive(self.queues.qps[:-1], limit_s, lambda: self._peer_spoke(0))

    def _linger(self) -> None:
        with self._resources:
            self._peer_spoke(min(self._timeout_s, _LINGER_S))

    def _peer_spoke(self, timeout_s: float) -> bool:
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(timeout_s * 1000))
