"""The file behind a region on shm. The conformance suite tests what orders do."""

import mmap
import os
import subprocess
import sys

import pytest

from lanebench.transports.interface.region import Operation
from lanebench.transports.shm.region import SharedRegion


def test_the_file_of_a_region_to_be_read_holds_only_it_and_cannot_be_written():
    region = SharedRegion(5000, Operation.GET)
    assert os.fstat(region.descriptor).st_size == 5000
    with pytest.raises(PermissionError):
        mmap.mmap(region.descriptor, 0)


def test_a_peer_cannot_cut_a_region_short():
    region = SharedRegion(5000, Operation.PUT)
    with pytest.raises(PermissionError):
        os.ftruncate(region.descriptor, 0)


def test_a_closed_channel_in_a_reference_cycle_is_collected():
    source = """if True:
        import gc
        from lanebench.transports.conformance import RegionConformance, regions

        class OnShm(RegionConformance):
            transport = "shm"

        with OnShm().region(regions.GET) as (orders, _, _):
            orders.cycle = orders
        del orders
        gc.collect()
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
