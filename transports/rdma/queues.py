"""One end's verbs objects, all owned by pyverbs: device, PD, rings, CQ and RC queue pairs."""

import contextlib
import errno
import mmap
import os
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from lanebench.errors import (
    ConfigurationError,
    LanebenchError,
    OutOfMemoryError,
    UnavailableError,
    UnreachableError,
)
from lanebench.native.bindings import address_of, private_memory
from lanebench.transports.rdma import devices, discovery, health, partitions, sysfs
from lanebench.transports.rdma.choice import Choice
from lanebench.transports.rdma.protocol import Layout
from lanebench.transports.rdma.settings import Settings
from lanebench.units import format_size

# No attribute gives the limit, and a device refuses a queue pair that asks for more.
# These are the limits of the cards that perftest knows.
_INLINE_TRIES_BYTES = (236, 220, 128, 101, 96, 64, 48, 32, 0)
# With more, a request outgrows mlx5's BlueFlame buffer of 256 bytes, and the card must fetch it.
_MOST_INLINE_BYTES = {"write": 220, "send": 236, "read": 0}
_KNOCK_BYTES, _MOST_PKEYS = 64, 256
# perftest's values: 67 ms, 7 retries and 0.64 ms.
_ACK_TIMEOUT, _RETRIES, _RNR_TIMER = 14, 7, 12
_HOP_LIMIT = 64
_TRIES_FOR_DESCRIPTOR = 20


@dataclass(frozen=True)
class Card:
    """What an end tells its peer."""

    qp_numbers: list[int]
    psn: int
    lid: int
    gid: str
    path: str
    ethernet: bool
    is_global: bool
    mtu_bytes: int
    read_depth: int
    ring_address: int
    ring_key: int
    rate_bits_per_s: int
    emulated: bool
    #: The partition keys that it would use, best first.
    pkeys: list[int]
    #: Where the empty WRITEs go that open and close the channel.
    knock_address: int
    knock_key: int

    @classmethod
    def parse(cls, frame: Mapping[str, Any], qp_count: int) -> "Card | None":
        """None unless every field is of its type and in its range."""
        try:
            card = msgspec.convert(frame, cls)
        except msgspec.ValidationError:
            return None
        widths = [(number, 24) for number in (*card.qp_numbers, card.psn)]
        widths += [(card.lid, 16), (card.read_depth, 8), (card.mtu_bytes, 16)]
        widths += [(card.ring_address, 63), (card.ring_key, 32), (card.rate_bits_per_s, 48)]
        widths += [(card.knock_address, 63), (card.knock_key, 32), *((k, 16) for k in card.pkeys)]
        sound = (
            all(0 <= value < 1 << bits for value, bits in widths)
            and len(card.qp_numbers) == qp_count
            and 0 < len(card.pkeys) <= _MOST_PKEYS
            and card.mtu_bytes in devices.MTUS_BYTES
            and re.fullmatch(r"[0-9a-f]{4}(:[0-9a-f]{4}){7}", card.gid)
            and re.fullmatch(r"[ -~]{1,300}", card.path)
        )
        return card if sound else None


def offer_pkeys(choice: Choice, settings: Settings) -> dict[int, int]:
    name, port = choice.device.name, choice.port.number
    where = f"{name} port {port} of {socket.gethostname()}"
    return partitions.offer(sysfs.pkeys(name, port), settings.pkey_index, choice.route.pkey, where)


def require_room(layout: Layout, choice: Choice) -> None:
    """Raise unless the device and memlock allow a channel of this layout."""
    device = choice.device
    for what, needed, limit, flag in (
        ("queue pairs", len(layout.depths), device.max_qp, "--qps"),
        ("work requests in a queue", max(map(max, layout.depths)), device.max_qp_wr, "--slots"),
        ("completions in a queue", layout.completions, device.max_cqe, "--slots"),
        ("bytes in a message", layout.max_message_bytes, choice.port.max_message_bytes, "--size"),
        ("bytes in a region", layout.ring_bytes, device.max_mr_bytes, "--slots or --size"),
    ):
        if needed > limit:
            raise ConfigurationError(
                f"this channel needs {needed} {what}, and {device.name} allows {limit}.",
                f"Lower {flag}.",
            )
    health.check_memlock(layout.locked_bytes)
    # Registering pins every page at once, which would otherwise summon the OOM killer.
    free = re.search(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    if free and layout.locked_bytes > int(free[1]) * 1024:
        raise OutOfMemoryError(
            f"rdma needs to lock {format_size(layout.locked_bytes)} on {socket.gethostname()}, "
            f"and {format_size(int(free[1]) * 1024)} are available.",
            "Lower --size or --slots.",
        )


class Queues:
    """`resources` destroys them. The last of `qps` is the control one, and all share `cq`."""

    def __init__(
        self,
        layout: Layout,
        choice: Choice,
        settings: Settings,
        resources: contextlib.ExitStack,
    ) -> None:
        require_room(layout, choice)
        self.layout, self.choice, self._settings = layout, choice, settings
        self.link = choice.port.link
        self._pkeys = offer_pkeys(choice, settings)
        self.memory = private_memory(2 * layout.ring_bytes)
        # On older kernels, a fork would move our pages away from under the device.
        self.memory.obj.madvise(mmap.MADV_DONTFORK)  # type: ignore[attr-defined]
        self.out_address = address_of(self.memory)
        self.in_address = self.out_address + layout.ring_bytes
        self._psn = int.from_bytes(os.urandom(3), "big")
        with self.explaining():
            self._open(resources.enter_context)
        self.card = self._describe()

    def _open(self, own: Any) -> None:
        ibv, layout, cq = discovery.enums(), self.layout, discovery.load("cq")
        with discovery.OPENING:
            context = own(discovery.load("device").Context(name=self.choice.device.name))
            self.channel, self.channel_fd = completion_channel(context)
        own(self.channel)
        os.set_blocking(self.channel_fd, False)
        pd = own(discovery.load("pd").PD(context))
        self.cq = own(cq.CQ(context, layout.completions, None, self.channel))

        # The peer gets one ring, in the one way that the verb needs.
        out_access = ibv.IBV_ACCESS_REMOTE_READ if layout.verb == "read" else 0
        in_access = ibv.IBV_ACCESS_REMOTE_WRITE if layout.verb == "write" else 0
        in_access |= ibv.IBV_ACCESS_LOCAL_WRITE
        # Safe, as only a completion ever announces a payload.
        relaxed = ibv.IBV_ACCESS_RELAXED_ORDERING if self._settings.relaxed_ordering else 0
        self.out_region, self.in_region = (
            own(discovery.load("mr").MR(pd, layout.ring_bytes, access | relaxed, address=address))
            for address, access in ((self.out_address, out_access), (self.in_address, in_access))
        )
        # An empty WRITE should need no key, but not every firmware is known to agree.
        writable = ibv.IBV_ACCESS_LOCAL_WRITE | ibv.IBV_ACCESS_REMOTE_WRITE
        self._knock = own(discovery.load("mr").MR(pd, _KNOCK_BYTES, writable))
        data, *others, control = layout.depths
        first, self.inline_bytes = self._create_first_qp(pd, *data)
        self.qps = [own(first)]
        self.qps += [own(self._create_qp(pd, *each, self.inline_bytes)) for each in others]
        self.qps.append(own(self._create_qp(pd, *control, 0)))

    def _create_first_qp(self, pd: Any, sends: int, receives: int) -> tuple[Any, int]:
        """With the inline size that was asked for, or else the most that helps."""
        asked, name = self._settings.inline, self.choice.device.name
        most = _MOST_INLINE_BYTES[self.layout.verb] if asked is None else asked
        for size_bytes in (most, *(each for each in _INLINE_TRIES_BYTES if each < most)):
            try:
                qp = self._create_qp(pd, sends, receives, size_bytes)
            except pyverbs_error() as error:
                refusal = error
                continue
            granted = qp.query(discovery.enums().IBV_QP_CAP)[1].cap.max_inline_data
            if (size_bytes := min(size_bytes, granted)) < (asked or 0):
                qp.close()
                raise ConfigurationError(
                    f"{name} on {socket.gethostname()} refuses to send {asked} bytes inline.",
                    f"It takes --inline {size_bytes}.",
                )
            return qp, size_bytes
        if getattr(refusal, "error_code", None) != errno.EINVAL:
            raise refusal
        # mlx5 limits a queue's 64-byte blocks, of which a request takes four or more.
        raise ConfigurationError(
            f"{name} refuses a queue pair of {sends} sends and {receives} receives.",
            "Lower --slots, or raise --qps.",
        ) from refusal

    def _create_qp(self, pd: Any, sends: int, receives: int, inline_bytes: int) -> Any:
        qp, kind = discovery.load("qp"), discovery.enums().IBV_QPT_RC
        limits = qp.QPCap(sends, receives, 1, 1, inline_bytes)
        return qp.QP(pd, qp.QPInitAttr(kind, scq=self.cq, rcq=self.cq, cap=limits, sq_sig_all=0))

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except pyverbs_error() as error:
            where = f"{self.choice.device.name} on {socket.gethostname()}"
            code = getattr(error, "error_code", None)
            if code == errno.ENOMEM:
                raise OutOfMemoryError(
                    f"{where} could not lock {format_size(self.layout.locked_bytes)}: {error}.",
                    "Lower --size or --slots, or raise memlock (ulimit -l unlimited).",
                ) from error
            if code == errno.EOPNOTSUPP:
                raise UnavailableError(
                    f"{where} lacks what an RC channel needs: {error}.",
                    "Use an InfiniBand or RoCE device, or --transport tcp.",
                ) from error
            raise LanebenchError(f"{where}: {error}.", "Run `lanebench doctor` there.") from error

    def _describe(self) -> Card:
        choice, verb = self.choice, self.layout.verb
        rings = {
            "write": (self.in_address, self.in_region.rkey),
            "read": (self.out_address, self.out_region.rkey),
        }
        address, key = rings.get(verb, (0, 0))
        by = choice.gid if choice.is_global else f"LID {choice.port.lid}"
        path = f"{socket.gethostname()} {choice.device.name} port {choice.port.number} {by}"
        return Card(
            qp_numbers=[qp.qp_num for qp in self.qps],
            psn=self._psn,
            lid=choice.port.lid,
            gid=choice.gid.value,
            path=path.encode("ascii", "replace").decode(),
            ethernet=choice.port.link_layer == devices.ETHERNET,
            # The traffic class travels in the global route header.
            is_global=choice.is_global or bool(self._settings.tclass),
            mtu_bytes=choice.mtu_bytes,
            read_depth=min(choice.device.max_qp_rd_atom, 255),
            ring_address=address,
            ring_key=key,
            rate_bits_per_s=self.link.rate_bits_per_s or 0,
            emulated=self.link.emulated,
            pkeys=list(self._pkeys)[:_MOST_PKEYS],
            knock_address=self._knock.buf,
            knock_key=self._knock.rkey,
        )

    def connect(self, peer: Card) -> None:
        ours = self.card
        if ours.ethernet != peer.ethernet:
            raise ConfigurationError(
                f"of {ours.path} and {peer.path}, one is InfiniBand and one is RoCE.",
                "Pick ports on the same fabric with --device, --peer-device and --ib-port.",
            )
        if (pkey := partitions.agree(ours.pkeys, peer.pkeys)) is None:
            raise ConfigurationError(
                f"{ours.path} ({partitions.show(ours.pkeys)}) and {peer.path} "
                f"({partitions.show(peer.pkeys)}) share no partition with a full member.",
                "Leave out --pkey-index, or have the subnet manager put both ports in one.",
            )
        self.peer, self.pkey, self.pkey_index = peer, pkey, self._pkeys[pkey]
        self.mtu_bytes = min(ours.mtu_bytes, peer.mtu_bytes)
        self.read_depth = min(self.choice.device.max_qp_init_rd_atom, peer.read_depth)
        if self.layout.verb == "read" and not self.read_depth:
            raise ConfigurationError(
                f"{ours.path} cannot do RDMA READ from {peer.path}.", "Use --verb write or send."
            )
        # Under every verb, empty WRITEs open and close the channel. They touch no memory.
        ibv = discovery.enums()
        reads = ibv.IBV_ACCESS_REMOTE_READ if self.layout.verb == "read" else 0
        self.join(self.qps, peer.qp_numbers, ibv.IBV_ACCESS_REMOTE_WRITE | reads)

    def join(self, qps: Sequence[Any], peer_numbers: Sequence[int], access: int) -> None:
        """Connect queue pairs of this device along the channel's path. The peer gets `access`."""
        attributes = self._attributes(self.card, self.peer)
        attributes.qp_access_flags = access
        for qp, number in zip(qps, peer_numbers, strict=True):
            attributes.dest_qp_num = number
            try:
                qp.to_rts(attributes)
            except pyverbs_error() as error:
                raise self.unreachable(str(error)) from error

    def _attributes(self, ours: Card, peer: Card) -> Any:
        addr, port = discovery.load("addr"), self.choice.port.number
        route = addr.GlobalRoute(
            dgid=addr.GID(peer.gid),
            sgid_index=self.choice.gid.index,
            hop_limit=_HOP_LIMIT,
            traffic_class=self._settings.tclass,
        )
        attributes = discovery.load("qp").QPAttr(port_num=port)
        attributes.ah_attr = addr.AHAttr(
            dlid=peer.lid,
            sl=self._settings.sl,
            is_global=int(ours.is_global or peer.is_global),
            port_num=port,
            gr=route,
        )
        attributes.pkey_index = self.pkey_index
        attributes.path_mtu = devices.mtu_enum(self.mtu_bytes)
        attributes.sq_psn, attributes.rq_psn = ours.psn, peer.psn
        attributes.max_rd_atomic, attributes.max_dest_rd_atomic = self.read_depth, ours.read_depth
        attributes.timeout, attributes.min_rnr_timer = _ACK_TIMEOUT, _RNR_TIMER
        attributes.retry_cnt = attributes.rnr_retry = _RETRIES
        return attributes

    def unreachable(self, detail: str) -> LanebenchError:
        if self.card.ethernet:
            remedy = (
                "Choose ports and GIDs on one network (--device, --gid-index, and their --peer- "
                "twins; `lanebench doctor` lists them), and let UDP port 4791 through for RoCE v2."
            )
        else:
            remedy = (
                "Choose ports on one subnet (--device, --peer-device), and a partition that the "
                f"switches let through (--pkey-index; {self.pkey:#06x} was used). "
                "`lanebench doctor` lists both."
            )
        return UnreachableError(
            f"TCP connects, but RDMA from {self.card.path} does not reach {self.peer.path}: "
            f"{detail}.",
            remedy,
        )

    def request(self, opcode: int, address: int, size: int, key: int) -> Any:
        """A signalled work request."""
        wr = discovery.load("wr")
        request = wr.SendWR(opcode=opcode, num_sge=1, sg=[wr.SGE(address, size, key)])
        # Older pyverbs insists on an entry, and to some cards a length of 0 means 2 GiB.
        request.num_sge = int(size > 0)
        return request

    def receive(self, offset: int, size: int) -> Any:
        """A receive into the inbound ring."""
        wr = discovery.load("wr")
        place = wr.SGE(self.in_address + offset, size, self.in_region.lkey)
        receive = wr.RecvWR(num_sge=1, sg=[place])
        receive.num_sge = int(size > 0)
        return receive


def pyverbs_error() -> type[Exception]:
    return discovery.load("pyverbs_error").PyverbsError  # type: ignore[no-any-return]


def completion_channel(context: Any) -> tuple[Any, int]:
    """Older pyverbs does not tell the channel's descriptor, so see which one appears."""
    kind = discovery.load("cq").CompChannel
    if hasattr(kind, "fd"):
        return (channel := kind(context)), channel.fd
    for _ in range(_TRIES_FOR_DESCRIPTOR):  # it may get the number of one that a thread just closed
        before, channel = _event_descriptors(), kind(context)
        if len(new := _event_descriptors() - before) == 1:
            return channel, new.pop()
        channel.close()
    raise UnavailableError(
        "this pyverbs hides its completion channel, and /proc/self/fd does not show it.",
        "Mount /proc, or install a newer pyverbs.",
    )


def _event_descriptors() -> set[int]:
    found = set()
    for entry in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if "infinibandevent" in str(entry.readlink()):
                found.add(int(entry.name))
    return found
