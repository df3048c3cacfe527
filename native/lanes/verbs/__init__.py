"""The lanes of verbs.h and one_sided.h. They need libibverbs, so are compiled on first use."""

import ctypes
import functools
from pathlib import Path

from lanebench.native import on_demand

MAX_QPS = 64
_FOLDER = Path(__file__).parent
_WORDS = (
    "verb slots max_size stride inline_bytes credit_batch data_qps data_room control_room "
    "out out_key in_ in_key far far_key socket"
)
_REGION_WORDS = "near_key far far_key inline_bytes room qp_count"


class Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in _WORDS.split()),
        ("bells", ctypes.c_uint64 * 2),
        ("alarms", ctypes.c_uint64 * 2),
        ("qps", ctypes.c_void_p * (MAX_QPS + 1)),
    )


class Account(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int64) for name in ("posted", "credited", "arrived", "heard", "ended")
    )


class RegionPlan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint64) for name in _REGION_WORDS.split()),
        ("qps", ctypes.c_void_p * MAX_QPS),
    )


@functools.cache
def load(remedy: str) -> ctypes.CDLL:
    """ctypes makes only the set-up calls; cffi would first need its slow C parser for them."""
    library = on_demand.compile_lane("rdma-data-path", _FOLDER, flags=["-libverbs"], remedy=remedy)
    library.verbs_qp_num_offset.restype = library.verbs_size.restype = ctypes.c_size_t
    library.verbs_init.argtypes = (ctypes.c_void_p, ctypes.POINTER(Plan))
    library.verbs_account.argtypes = (ctypes.c_void_p, ctypes.POINTER(Account))
    library.verbs_account.restype = library.one_sided_init.restype = None
    library.one_sided_size.restype = ctypes.c_size_t
    library.one_sided_init.argtypes = (ctypes.c_void_p, ctypes.POINTER(RegionPlan))
    return library
