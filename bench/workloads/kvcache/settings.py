"""The settings of `kvcache`: how large a token's cache is, and how it lies in memory."""

from lanebench.bench.engine.case import MAX_SIZE_BYTES
from lanebench.settings import COUNT, SIZE, Role, Setting, choice
from lanebench.units import GIB, MIB

LINE_BYTES = 64

# fmt: off
BYTES_PER_TOKEN = Setting(
    "bytes_per_token", SIZE, "For kvcache: layers × KV heads × head width × 2 × bytes a value.",
    "128KiB", limits=(1, MAX_SIZE_BYTES), role=Role.CASE, many=False, label="{} a token")
BLOCK_TOKENS = Setting[int | None](
    "block_tokens", COUNT, "For kvcache: the tokens behind each of a trace's hash_ids. [512]",
    limits=(1, 10**9), role=Role.CASE, many=False, label="blocks of {} token{s}")
FRAGMENT = Setting(
    "fragment", SIZE, "For kvcache: the bytes that lie together in one page.", "64KiB",
    limits=(LINE_BYTES, MAX_SIZE_BYTES), role=Role.CASE | Role.SIZE, key="fragment_bytes",
    label="{} fragments")
POOL_SIZE = Setting[int | None](
    "pool_size", SIZE, "For kvcache: the pages at each end. [4 × the L3 cache; 256MiB at least]",
    limits=(MIB, 1024 * GIB), role=Role.CASE | Role.DERIVED, key="pool_size_bytes",
    label="pool {}")
GATHER = Setting[str | None](
    "gather", choice("yes", "no"),
    "For kvcache with --buffers: gather a transfer's fragments on the device first. [yes,no]",
    "yes,no", label=lambda yes: "gathered" if yes == "yes" else "per fragment")
# fmt: on
