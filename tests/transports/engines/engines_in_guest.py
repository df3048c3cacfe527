"""The conformance suite over an RDMA device. test_engines_in_the_lab.py runs it in a guest.

On a host with a real card:
    RDMA_ADDRESS=10.0.0.1 pytest tests/transports/engines/engines_in_guest.py
"""

import os

import pytest

from lanebench.transports.conformance import Conformance


class OverRdma(Conformance):
    host = os.environ["RDMA_ADDRESS"]
    timeout_s = 120

    def address(self):
        return f"{self.host}:0"


class TestUcx(OverRdma):
    transport = "ucx"

    @pytest.fixture(autouse=True)
    def only_rdma(self, monkeypatch):
        monkeypatch.setenv("UCX_TLS", "rc")


class TestLibfabric(OverRdma):
    transport, settings = "libfabric", {"provider": "verbs"}
