"""Training through a lane, beside the same steps on torch's and TorchRec's own tables."""

import copy

import numpy as np
import pytest
from runner_support import ends_of, fresh_tables, need, planned, play  # noqa: F401

from lanebench.bench.engine.passes import Manner
from lanebench.bench.workloads.embeddings import keys
from lanebench.bench.workloads.embeddings.settings import LEARNING_RATE
from lanebench.bench.workloads.embeddings.stores.python import first_rows
from lanebench.errors import CorruptError

MIXED = {"tables": "50x16,7x8,300x16", "pooling": 3, "samples": 6}
CLICKS = "user,item\n" + "".join(
    f"{n % 5},{'|'.join(str(n * k % 11) for k in range(n % 4))}\n" for n in range(23)
)
FILE = {"keys": CLICKS, "tables": "9x8,20x16", "key_separator": "|", "samples": 4}


@pytest.fixture
def start(tmp_path, monkeypatch):
    need("torch")
    monkeypatch.setattr(keys, "_MAX_POOL_KEYS", 5000)

    def ends(**settings):
        if "keys" in settings:
            (path := tmp_path / "clicks.csv").write_text(settings["keys"])
            settings["keys"] = path
        return ends_of(*planned(layer="model", **settings))

    return ends


def with_embedding_bags(trainer, steps, stale):
    """The tenth loss, and each group's table. `stale` rows are read before the step before them."""
    import torch

    shape, dense = trainer.shape, copy.deepcopy(trainer.model)
    firsts = (next(first_rows(0, group.rows, group.value_bytes))[1] for group in shape.groups)
    bags = [
        torch.nn.EmbeddingBag.from_pretrained(torch.tensor(rows.view("f4")), False, mode="sum")
        for rows in firsts
    ]
    optimiser = torch.optim.SGD([*dense.parameters(), *(it.weight for it in bags)], LEARNING_RATE)

    def look_up(step):
        for bag, (ids, lengths) in zip(
            bags, trainer.pool.batch_at(step).by_group(shape), strict=True
        ):
            offsets = torch.tensor(np.cumsum([0, *lengths[:-1].tolist()]))
            sums = bag(torch.tensor(ids.astype(int)), offsets)
            yield sums.view(-1, shape.samples, sums.shape[1]).transpose(0, 1)

    ahead, losses = list(look_up(0)), []
    for step in range(steps):
        pooled, ahead = ahead if stale else list(look_up(step)), list(look_up(step + 1))
        loss = dense(trainer.dense, pooled, trainer.labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses[9], [bag.weight.detach().numpy() for bag in bags]


def table_in(store, group):
    if store.rows:
        return np.frombuffer(store.rows, np.float32).reshape(group.rows, -1)
    return store.weights.numpy()


@pytest.mark.parametrize(
    "settings",
    [
        {"rows": 200, "value_size": 64, "batch": 52},
        {"tables": 3, "rows": 40, "value_size": 64, "batch": 30, "prefetch": "on"},
        MIXED | {"pool_at": "server"},
        MIXED | {"pool_at": "client", "accelerator": "cpu"},
        MIXED | {"pool_at": "server", "store": "torch", "accelerator": "cpu", "prefetch": "on"},
        FILE | {"pool_at": "server"},
        FILE | {"pool_at": "client", "store": "torch", "prefetch": "on"},
        FILE | {"pool_at": "client", "samples": 1},
    ],
    ids=lambda settings: "-".join(str(it)[:12] for it in settings.values()),
)
def test_training_through_a_lane_matches_embedding_bags(start, settings):
    trainer, server = start(**settings)
    held = list(zip(server.store.stores, trainer.shape.groups, strict=True))
    firsts = [table_in(*each).copy() for each in held]
    loss, tables = with_embedding_bags(trainer, 20, stale="prefetch" in settings)
    assert play(trainer, server, Manner.HEADLINE, 20).facts["loss"] == pytest.approx(loss, 1e-5)
    for each, first, learnt in zip(held, firsts, tables, strict=True):
        assert np.abs(learnt - first).max() > 1e-5
        np.testing.assert_allclose(table_in(*each), learnt, atol=1e-7)


@pytest.mark.parametrize("store", ["hash", "rocksdb"])
def test_a_store_of_sparse_keys_adds_each_bags_gradient_to_its_rows(start, store):
    trainer, server = start(**MIXED, store=store)
    batch, (held, _) = trainer.pool.batch_at(0), server.store.stores
    part = next(batch.by_group(trainer.shape))

    def rows():
        from lanebench.native.bindings import ffi, lib

        found, ids = (
            np.empty((len(part.keys), 16), np.float32),
            ffi.from_buffer("uint64_t[]", part.keys),
        )
        assert held.pointer.apply(
            held.pointer, lib.OP_LOOKUP, ids, len(found), ffi.from_buffer(found)
        )
        return found

    before = rows()
    play(trainer, server, Manner.HEADLINE, 1)
    terms = trainer._leaves[0].grad.numpy().repeat(part.lengths, 0)
    summed = np.array([terms[part.keys == key].sum(0) for key in part.keys])
    assert np.abs(summed).max() > 1e-6
    np.testing.assert_allclose(rows(), before + summed, atol=2e-8)


@pytest.mark.parametrize(
    "settings", [{"rows": 200, "value_size": 64}, MIXED, FILE], ids=["plain", "mixed", "file"]
)
def test_the_loss_after_ten_steps_is_torchrecs(start, settings):
    need("torchrec")
    ours, server = start(**settings)
    theirs, keeper = start(**settings, store="torchrec")
    losses = [
        play(*ends, Manner.HEADLINE, 10).facts["loss"]
        for ends in ((ours, server), (theirs, keeper))
    ]
    assert losses[0] == pytest.approx(losses[1], abs=2**-22)
    # The loss hardly depends on so few updates, so the tables are compared too.
    fused = keeper.store.stores[0].module.embedding_bags
    for store, group in zip(server.store.stores, ours.shape.groups, strict=True):
        learnt = np.concatenate([fused[f"t{it.place}"].weight.detach() for it in group.tables])
        np.testing.assert_allclose(table_in(store, group), learnt, atol=1e-7)


def test_the_first_step_checks_its_sums(start):
    trainer, server = start(**MIXED)
    server.store.stores[1].rows.cast("f")[3] = 1
    with pytest.raises(CorruptError):
        play(trainer, server, Manner.HEADLINE, 1)
