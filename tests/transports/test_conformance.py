from lanebench.transports.conformance import Conformance


class TestShm(Conformance):
    transport = "shm"


class TestTcp(Conformance):
    transport = "tcp"


class TestUds(Conformance):
    transport = "uds"


class TestNull(Conformance):
    transport = "null"
