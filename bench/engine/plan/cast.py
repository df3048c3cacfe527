"""The processes that a case needs, and the links between them."""

from dataclasses import dataclass

import msgspec

from lanebench.transports.rdma.choice import Wishes

CLIENT, SERVER = "client", "server"


class Seat(msgspec.Struct, frozen=True):
    """The cases of a trial that have one seat share its process."""

    role: str
    index: int
    #: Empty if its host is to choose one for each thread.
    cpus: tuple[int, ...]
    threads: int = 1
    #: The launcher's number for another host.
    host: int | None = None
    #: A host that is to choose takes CPUs beside the RDMA card that these lead to.
    card: Wishes | None = None
    #: Whether its worker is a thread of its rank, and no fresh process.
    resident: bool = False


class Pairing(msgspec.Struct, frozen=True):
    client: int
    server: int
    lane: str
    connections: int = 1

    def joins(self, seat: Seat) -> bool:
        return seat.index == (self.client if seat.role == CLIENT else self.server)


@dataclass(frozen=True)
class Cast:
    #: Those that make the requests. Without a lane between processes, they also answer them.
    clients: tuple[Seat, ...]
    servers: tuple[Seat, ...] = ()
    links: tuple[Pairing, ...] = ()
    #: Whether two ends may share the copying of a message, where their workload allows that.
    shares_copies: bool = True

    @property
    def seats(self) -> tuple[Seat, ...]:
        return self.servers + self.clients

    @property
    def local(self) -> bool:
        return all(seat.host is None for seat in self.seats)

    @property
    def probed(self) -> tuple[Seat, ...]:
        """The two between which the floor is probed, if there are two on CPUs of their own."""
        pair = self.servers[:1] + self.clients[:1]
        apart = len(pair) == 2 and set(pair[0].cpus).isdisjoint(pair[1].cpus)
        return pair if self.local and apart else ()

    def links_of(self, seat: Seat) -> list[Pairing]:
        return [link for link in self.links if link.joins(seat)]


def share_of(cpus: tuple[int, ...], index: int, count: int) -> tuple[int, ...]:
    """The CPUs of one of `count` clients or threads."""
    return cpus[index % len(cpus) :: count] if count <= len(cpus) else (cpus[index % len(cpus)],)
