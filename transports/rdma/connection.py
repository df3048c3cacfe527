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
from warnings import warn

import msgspec

from lanebench.errors import ConfigurationError, PeerLostError
from lanebench.native.lanes.verbs import Account
from lanebench.transports.interface.endpoint import undelivered_error
from lanebench.transports.interface.transport import Options, Report
from lanebench.transports.meeting.addresses import local_host
from lanebench.transports.meeting.wire import Frame, Wire, hang_up
from lanebench.transports.rdma import devices, discovery, health, protocol, sysfs
from lanebench.transports.rdma.choice import Offer, Paths
from lanebench.transports.rdma.queues import Card, Queues, pyverbs_error
from lanebench.transports.rdma.settings import Settings

# No data path uses this as a wr_id.
_OWN_ID = 2**63 - 1
_PROBE_S, _SETTLE_S, _LINGER_S = 10.0, 5.0, 60.0


def layout_of(options: Options, settings: Settings) -> protocol.Layout:
    verb, qps = settings.verb, settings.qps
    return protocol.Layout(verb, options.slots, options.max_message_bytes, qps)


def paths(settings: Settings, local_address: str | None = None) -> Paths:
    return Paths(devices.describe(), settings.wishes, sysfs.route(local_address))


class Connection:
    """Connected, proven queue pairs. A data path posts its receives, and then calls `start`."""

    def __init__(self, wire: Wire, options: Options, resources: contextlib.ExitStack) -> None:
        self.socket = wire.socket
        self.warnings: list[tuple[str, str]] = []
        self._wire, self._timeout_s = wire, options.timeout_s
        self._early: Frame | None = None
        ours = Settings(options.settings)
        open_paths = paths(ours, local_host(wire.socket))
        theirs = self.exchange({**ours.shared(), "offers": open_paths.offers()})
        self.settings = ours.agree(theirs)
        choice = open_paths.choose(self._offers_in(theirs))
        self.queues = Queues(layout_of(options, self.settings), choice, self.settings, resources)
        #: For the receiving thread and the sending one: each can take the other's completions.
        self.bells = [os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC) for _ in range(2)]
        for bell in self.bells:
            resources.callback(os.close, bell)

        peer = Card.parse(self.exchange(asdict(self.queues.card)), len(self.queues.qps))
        if peer is None:
            raise wire.garbage("an impossible description of its queue pairs")
        self.queues.connect(peer)
        self._prove_path()

    def start(self, data_path: str, resources: contextlib.ExitStack) -> None:
        """Wait until the peer has its receives posted too, and take `resources` over."""
        self.exchange({})
        self._data_path = data_path
        self._counters = self._read_counters()
        self._resources = resources.pop_all()

    def exchange(self, frame: Frame) -> Frame:
        # A peer that has hung up may have said why first.
        with contextlib.suppress(PeerLostError):
            self._wire.send(frame, self._timeout_s)
        early, self._early = self._early, None
        return self._wire.recv(self._timeout_s) if early is None else early

    def _offers_in(self, frame: Frame) -> dict[str, Offer]:
        try:
            return msgspec.convert(frame.get("offers"), dict[str, Offer])
        except msgspec.ValidationError:
            raise self._wire.garbage("an impossible description of its ports") from None

    def _prove_path(self) -> None:
        """Empty packets first and then full ones, which tells a wrong GID from a wrong MTU."""
        queues, control = self.queues, self.queues.qps[-1]
        receive = queues.receive(0, protocol.PROBE_BYTES)
        receive.wr_id = _OWN_ID
        control.post_recv(receive)
        self.exchange({})
        # Well within the timeout, so that the user gets the diagnosis and not a bare timeout.
        patience_s = min(self._timeout_s / 2, _PROBE_S)
        if not self._empty_writes_arrive(queues.qps, patience_s, self._hear_errors):
            raise queues.unreachable("no packet was acknowledged")
        self.exchange({})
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
        request.set_wr_rdma(self.queues.peer.knock_key, self.queues.peer.knock_address)
        for qp in qps:
            qp.post_send(request)
        return self._await(len(qps), limit_s, give_up)

    def _await(self, count: int, limit_s: float, give_up: Callable[[], bool]) -> bool:
        """Whether that many requests of our own succeed in time."""
        deadline = time.monotonic() + limit_s
        while True:
            late = time.monotonic() >= deadline or give_up()
            for done in self.queues.cq.poll(self.queues.layout.completions)[1]:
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
            "pkey_index": queues.pkey_index,
            "pkey": f"{queues.pkey:#06x}",
            "reason": choice.reason,
            "peer": peer.path,
            "loopback": loopback,
            "global_route": ours.is_global or peer.is_global,
            "mtu_bytes": queues.mtu_bytes,
            "verb": queues.layout.verb,
            "qps": queues.layout.qps,
            "tclass": self.settings.tclass,
            "sl": self.settings.sl,
            "relaxed_ordering": self.settings.relaxed_ordering,
            "inline_bytes": queues.inline_bytes,
            "read_depth": queues.read_depth,
            "registered_bytes": len(queues.memory),
            "data_path": self._data_path,
            **asdict(link),
            "counter_rises": risen,
        }
        warnings = self.warnings + health.choice_warnings(choice, os.sched_getaffinity(0))
        warnings += health.counter_warnings(name, risen)
        if ours.mtu_bytes > peer.mtu_bytes:
            cause = f"{ours.path} has an MTU of {ours.mtu_bytes}, and {peer.path} of "
            warnings.append(("rdma-mtu", f"{cause}{peer.mtu_bytes}, so the lower was used."))
        rate_bits_per_s = 0 if loopback else min(ours.rate_bits_per_s, peer.rate_bits_per_s)
        emulated = ours.emulated or peer.emulated or health.in_lab()
        return Report(facts, tuple(warnings), emulated, rate_bits_per_s / 8 or None)

    def _read_counters(self) -> dict[str, int]:
        return health.counters(self.queues.choice.device.name, self.queues.choice.port.number)

    def hear(self) -> int | None:
        """The count in the peer's farewell, UNHEARD if it is gone, or None if it is still there."""
        try:
            farewell = self.socket.recv(protocol.FAREWELL_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            farewell = b""
        if len(farewell) == protocol.FAREWELL_BYTES:
            return int.from_bytes(farewell, "little")
        return protocol.UNHEARD

    def close(self, account: Account) -> None:
        """Raises if some of our messages may not have reached the peer."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.socket)
            stack.callback(hang_up, self.socket)
            stack.enter_context(self._resources)
            confirmed = max(account.credited, account.heard) >= account.posted
            settled = not (confirmed or account.ended) and self._settle()
            with contextlib.suppress(OSError):
                farewell = account.arrived.to_bytes(protocol.FAREWELL_BYTES, "little")
                self.socket.send(farewell, socket.MSG_NOSIGNAL)
            if settled and self.queues.layout.verb == "read":
                self._linger(stack)
            elif not (confirmed or settled or self._farewell_confirms(account.posted)):
                raise undelivered_error()

    def _settle(self) -> bool:
        """Most sends are unsignalled. One more completion on each queue shows that they arrived."""
        try:
            limit_s = min(max(self._timeout_s, 1), _SETTLE_S)
            qps = self.queues.qps[:-1]
            return self._empty_writes_arrive(qps, limit_s, lambda: self._peer_spoke(0))
        except pyverbs_error():
            return False

    def _linger(self, stack: contextlib.ExitStack) -> None:
        """The peer pulls messages only during its own calls, so the ring must outlast the close."""

        def linger(resources: contextlib.ExitStack) -> None:
            with resources:
                if not self._peer_spoke(limit_s := min(max(self._timeout_s, 1), _LINGER_S)):
                    cause = f"rdma's peer has not closed within {limit_s:g} s of this end"
                    warn(
                        f"{cause}, and any messages that it has yet to pull are lost.",
                        RuntimeWarning,
                        1,
                    )

        if threading.main_thread().is_alive():
            # No daemon, or the process could end first.
            threading.Thread(
                target=linger, args=[stack.pop_all()], name="rdma-linger", daemon=False
            ).start()
        else:
            linger(stack.pop_all())

    def _farewell_confirms(self, posted: int) -> bool:
        """The peer's farewell may have come only now, and crossed ours."""
        arrived = self.hear()
        return arrived is not None and arrived != protocol.UNHEARD and arrived >= posted

    def _peer_spoke(self, timeout_s: float) -> bool:
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(timeout_s * 1000))
