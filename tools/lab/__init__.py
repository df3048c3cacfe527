"""Soft-RoCE guests under QEMU: real verbs on a host that has no RDMA card."""

from lanebench.tools.lab.guest import Guest, Job
from lanebench.tools.lab.machine import Topology
from lanebench.tools.lab.provision import setup
from lanebench.tools.lab.session import Lab, boot

__all__ = ["Guest", "Job", "Lab", "Topology", "boot", "setup"]
