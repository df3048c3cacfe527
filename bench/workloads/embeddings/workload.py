"""The cases of `lookup`, `update` and `mixed`, in which each request is a batch of keys."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from lanebench.bench.engine.case import LAYER, SERVERS, Case
from lanebench.bench.engine.layers import ALONE, MODEL, PS, STORAGE, Layer
from lanebench.bench.engine.passes import Manner
from lanebench.bench.engine.workload import Input, Spec, Workload
from lanebench.bench.workloads.embeddings import shape, stores
from lanebench.bench.workloads.embeddings.keys_file import KEYS_FILE, read_keys_of
from lanebench.bench.workloads.embeddings.settings import (
    ACCELERATOR,
    BATCH,
    DIST,
    KEY_COLUMNS,
    KEY_SEPARATOR,
    KEYS,
    POOL_AT,
    POOLING,
    PREFETCH,
    READ_RATIO,
    ROWS,
    SAMPLES,
    STORE,
    TABLES,
    VALUE_SIZE,
)
from lanebench.bench.workloads.embeddings.shape import KEY_BYTES, shape_of
from lanebench.bench.workloads.embeddings.stock import StockList
from lanebench.bench.workloads.shared.header import HEADER
from lanebench.bench.workloads.shared.one_sided import (
    ACCESS,
    is_one_sided,
    require_regions,
    without_messages,
)
from lanebench.errors import (
    ConfigurationError,
    InapplicableError,
    LanebenchError,
    UsageError,
    require_extra,
)
from lanebench.native.bindings import lib
from lanebench.settings import Setting
from lanebench.units import MIB


class _Embedding(Workload):
    settings: ClassVar[tuple[Setting[Any], ...]] = (
        *(STORE, TABLES, ROWS, VALUE_SIZE, BATCH, SAMPLES),
        *(DIST, KEYS, KEY_COLUMNS, HEADER),
    )
    defaults = {LAYER: "storage,ps"}
    cluster_settings: ClassVar[tuple[Setting[Any], ...] | None] = (
        STORE,
        ROWS,
        VALUE_SIZE,
        BATCH,
        DIST,
    )
    _read_ratio: ClassVar[float]

    def narrow(self, case: Case) -> Case:
        store = stores.traits(case[STORE])
        if case.layer not in store.layers or (PS not in store.layers and self._read_ratio < 1):
            names = " and ".join(layer.alias for layer in store.layers)
            raise InapplicableError(
                f"{case[STORE]} runs only lookup, at the layers {names}.",
                "Choose another --layer or --workload.",
            )
        if case.layer.is_program and case.layer in store.runners:  # the model holds the tables
            return case.replace(**ALONE, server_threads=1)
        return case

    def extra_settings(self, case: Case | None) -> Sequence[Setting[Any]]:
        if case is None:
            return (PREFETCH, ACCELERATOR, *stores.plug_in_settings())
        model = (ACCELERATOR, *[PREFETCH] * case.has_lane) * case.layer.is_program
        return (*stores.traits(case[STORE]).settings, *model)

    def read_input(self, case: Case) -> Input:
        return read_keys_of(case, shape.has_samples(case))

    def settle(self, case: Case, given: Input) -> Case:
        dist = "file" if KEYS_FILE.get(given) else case.get(DIST) or "uniform"
        case = shape.settle(case.replace(dist=dist), given)
        if (rows := case[ROWS]) < (servers := case.get(SERVERS) or 1):
            raise UsageError(f"{rows} rows cannot be shared by {servers} servers.", "Raise --rows.")
        return case.replace(read_ratio=case.values.get(READ_RATIO.key, self._read_ratio))

    def describe(self, case: Case) -> Spec:
        request, wanted, routed = shape_of(case), StockList.of(case), bool(case.get(SERVERS))
        keys_bytes = KEY_BYTES * shape.most_keys(case)
        message_bytes = request.head_bytes + keys_bytes + shape.value_bytes(case)
        # A client has a pool of keys, room for its sums, and notes on the batches that it routes.
        client_bytes = 2 * min(8 * 1024 * MIB // case[VALUE_SIZE], 64 * MIB)
        client_bytes += request.sums_bytes * (case.get(POOL_AT) == "client")
        client_bytes += 16 * case.depth * case[BATCH] * routed
        server_bytes = 0
        with contextlib.suppress(LanebenchError):  # check_server reports a store's failure
            server_bytes = wanted.memory_bytes()
        ways = 2 if case.layer.is_program else 1  # a training step also sends gradients back
        manners = (Manner.STORE, *[Manner.IN_PLACE] * (not case.layer.is_program))
        return Spec(
            message_bytes=message_bytes,
            wire_bytes=None if shape.requests_differ(case) else ways * message_bytes,
            client_bytes=client_bytes,
            server_bytes=server_bytes,
            server_memory_key=wanted,
            memory_flags="--rows or --value-size",
            process_key=wanted if stores.traits(wanted.store).has_threads else None,
            overlaps=case.depth > 1,
            all_take_part=routed,
            audits=case[READ_RATIO] < 1 or routed,  # a router also puts rows back in order
            manners=() if routed else manners,
            hidden_stages=_hidden_stages(case),
        )

    def check_server(self, case: Case) -> None:
        StockList.of(case).check()


def _hidden_stages(case: Case) -> dict[str, str]:
    if case.get(PREFETCH) == "on":
        return dict.fromkeys(("serve", "copy", "wire"), "prefetching hides a part of it")
    local = case.layer.is_program and not case.has_lane
    return dict.fromkeys(("serve", "copy") * local, "the tables are a part of the model")


class Lookup(_Embedding):
    title = "lookups"
    layers: ClassVar[tuple[Layer, ...]] = (STORAGE, PS, MODEL)
    settings = (*_Embedding.settings, KEY_SEPARATOR, POOLING, POOL_AT)
    implied_by = (
        *(KEYS, LAYER, STORE, TABLES, SAMPLES),
        *(POOLING, POOL_AT, ACCELERATOR, PREFETCH, ACCESS),
    )
    _read_ratio = 1.0

    def extra_settings(self, case: Case | None) -> Sequence[Setting[Any]]:
        return (*[ACCESS] * (case is None or case.layer.has_lane), *super().extra_settings(case))

    def settle(self, case: Case, given: Input) -> Case:
        # A store that no lane can reach always pools by itself.
        if case.get(POOL_AT) and PS not in stores.traits(case[STORE]).layers:
            case = case.replace(pool_at="server")
        case = super().settle(case, given)
        return without_messages(case) if is_one_sided(case) else case

    def describe(self, case: Case) -> Spec:
        spec = super().describe(case)
        if not is_one_sided(case):
            return spec
        return replace(
            spec,
            message_bytes=int(lib.order_size(case[BATCH])),
            one_sided=True,
            wire_bytes=case.size_bytes,
            client_bytes=spec.client_bytes + case.depth * case.size_bytes,
            # A region is a table of its own, which no other transport can use.
            process_key=(ACCESS.key, case.transport),
            manners=(),
        )

    def check(self, case: Case) -> None:
        if is_one_sided(case):
            _check_one_sided(case)
        elif case.layer.is_program:
            require_extra("torch", "torch", "the model layer")
            if case[VALUE_SIZE] % 8 and not case.get(POOL_AT):  # pooled rows have been checked
                raise ConfigurationError(
                    f"rows of {case[VALUE_SIZE]} B are no whole pairs of float32 values.",
                    "Give the model layer a --value-size that is a multiple of 8.",
                )


def _check_one_sided(case: Case) -> None:
    if (store := case[STORE]) != "dense":
        raise InapplicableError(
            f"only its server can find a row of the {store} store.",
            "Use --store dense for one-sided lookups.",
        )
    if case.get(POOL_AT):
        raise InapplicableError(
            "one-sided lookups read plain batches of rows, of one width and in no bags.",
            "Leave out --pooling and --pool-at, and give --tables one width and no --keys.",
        )
    if case.layer is not PS or case.get(SERVERS) is not None:
        raise InapplicableError(
            "one-sided lookups read from one server, at the ps layer.",
            "Use `lanebench run --layer ps`.",
        )
    require_regions(case)


class Update(_Embedding):
    title: ClassVar[str] = "updates"
    layers = (STORAGE, PS)
    _read_ratio = 0.0

    def settle(self, case: Case, given: Input) -> Case:
        if (case := super().settle(case, given)).get(POOL_AT):
            raise UsageError(
                f"{case.workload} writes plain batches of rows, of one width and in no bags.",
                "Give --tables one width and no --keys, or use --workload lookup --layer model.",
            )
        return case


class Mixed(Update):
    title = "lookups and updates"
    settings = (*Update.settings, READ_RATIO)
    cluster_settings = None
