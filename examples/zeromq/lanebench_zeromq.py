"""A lanebench transport over a ZeroMQ PAIR socket, on one host."""

import contextlib
import select
import tempfile

import zmq

from lanebench.transports import plugin


class ZeroMq(plugin.MeetingTransport):
    protocol = "lanebench zeromq 1"
    capabilities = plugin.Capabilities(copies_per_message=None, waits=("block",), loops=("python",))

    def locate(self, address):
        return plugin.unix_address("zeromq", address)

    def open(self, wire, options, listening, peer_sleeps):
        link = ZeroMqLink(wire, options)
        try:
            if listening:
                # Only this user can enter the folder, and it goes once the peer has connected.
                with tempfile.TemporaryDirectory() as folder:
                    link.socket.bind(endpoint := f"ipc://{folder}/lane")
                    wire.send({"endpoint": endpoint}, options.timeout_s)
                    link.await_peer(options.timeout_s)
            else:
                link.socket.connect(wire.recv(options.timeout_s)["endpoint"])
                link.await_peer(options.timeout_s)
        except BaseException:
            link.context.destroy(linger=0)
            raise
        return plugin.LinkChannel(link, options)


class ZeroMqLink(plugin.Link):
    """ZeroMQ hides a lost peer, so the socket that the ends met on stays open to show it."""

    def __init__(self, wire, options):
        self.context = zmq.Context()
        self.socket = self.context.socket(zmq.PAIR)
        self.socket.hwm, self.socket.immediate = options.slots, True
        self.wire, self.slot = wire, memoryview(bytearray(options.max_message_bytes))
        self.message = None
        self.sent = self.received = 0
        self.last = None  # once the peer has gone, how many messages it sent

    def await_peer(self, timeout_s):
        if not self.socket.poll(min(timeout_s, 3600) * 1000, zmq.POLLOUT):
            raise plugin.PeerLostError("ZeroMQ did not connect.", "Look at the peer's output.")

    def reserve(self, size):
        if self.last is not None:
            raise lost()
        return self.slot[:size] if self.socket.get(zmq.EVENTS) & zmq.POLLOUT else None

    def publish(self, size):
        try:
            self.socket.send(self.slot[:size], zmq.NOBLOCK)
        except zmq.Again:
            raise lost() from None
        self.sent += 1

    def poll(self):
        if self.message is None and self.socket.get(zmq.EVENTS) & zmq.POLLIN:
            self.message = self.socket.recv(zmq.NOBLOCK)
            self.received += 1
        if self.message is not None:
            return memoryview(self.message)
        if self.last is not None and self.received >= self.last:
            raise lost()
        return None

    def release(self):
        self.message = None

    def arm(self, sending):
        # The descriptor shows only changes, so look at the state first.
        if self.socket.get(zmq.EVENTS) & (zmq.POLLOUT if sending else zmq.POLLIN):
            return None
        watched = [self.socket.get(zmq.FD), *([self.wire.fileno()] if self.last is None else [])]
        return [(descriptor, select.POLLIN) for descriptor in watched]

    def check(self):
        try:
            if self.last is None and (farewell := self.wire.try_recv()):
                self.last = farewell["sent"]
        except plugin.PeerLostError:
            self.last = 0

    def close(self):
        self.check()
        self.context.destroy(linger=2000 if self.last is None else 0)
        with contextlib.closing(self.wire), contextlib.suppress(plugin.PeerLostError):
            self.wire.send({"sent": self.sent}, 1)


def lost():
    return plugin.PeerLostError("the peer closed the channel or died.", "Look at its output.")
