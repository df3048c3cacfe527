import pytest
from rpc_support import require_lane

from lanebench.transports.conformance import Conformance


class TestGrpcStream(Conformance):
    transport = "grpc"

    @pytest.fixture(autouse=True)
    def installed(self):
        require_lane(self.transport)


class TestGrpcUnary(TestGrpcStream):
    settings = {"rpc_mode": "unary"}


class TestBrpc(TestGrpcStream):
    transport = "brpc"
