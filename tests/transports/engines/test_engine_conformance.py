import pytest
from engine_support import require_engines

from lanebench.transports.conformance import Conformance, RegionConformance


@pytest.fixture(autouse=True)
def installed(request):
    require_engines(request.cls.transport)


class TestUcx(Conformance):
    transport = "ucx"


class TestLibfabric(Conformance):
    transport = "libfabric"


@pytest.mark.full
class TestUcxOverTcp(Conformance):
    transport = "ucx"

    @pytest.fixture(autouse=True)
    def only_tcp(self, monkeypatch):
        monkeypatch.setenv("UCX_TLS", "tcp")


@pytest.mark.full
class TestLibfabricOverTcp(Conformance):
    transport, settings = "libfabric", {"provider": "tcp"}


@pytest.mark.full
class TestNixl(RegionConformance):
    transport = "nixl"


@pytest.mark.full
class TestMooncake(RegionConformance):
    transport = "mooncake"
