from lanebench.transports.conformance import Conformance


class TestZeroMq(Conformance):
    transport = "zeromq"
