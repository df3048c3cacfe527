"""Regions on shm. bench/engine/run/test_rdma_regions.py makes the same checks over verbs."""

import mmap
import os

import pytest
import region_support

from lanebench.transports.interface.region import Rights
from lanebench.transports.shm.region import SharedRegion


@pytest.mark.parametrize("check", region_support.CHECKS)
def test_on_shm(check):
    check("shm")


def test_the_file_of_a_region_to_be_read_holds_only_it_and_cannot_be_written():
    region = SharedRegion(5000, Rights.GET)
    assert os.fstat(region.descriptor).st_size == 5000
    with pytest.raises(PermissionError):
        mmap.mmap(region.descriptor, 0)


def test_a_peer_cannot_cut_a_region_short():
    region = SharedRegion(5000, Rights.PUT)
    with pytest.raises(PermissionError):
        os.ftruncate(region.descriptor, 0)
