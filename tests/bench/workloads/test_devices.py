"""Which GPU is chosen and waited for. No GPU is needed, as torch's calls for CUDA are replaced."""

import pytest
from runner_support import need


def test_the_workers_of_each_host_are_numbered_from_zero():
    need("torch")
    from lanebench.bench.workloads.training.distributed import place_on_host

    addresses = ["10.0.0.1:70", "10.0.0.2:71", "10.0.0.1:72", "10.0.0.2:73"]
    assert [place_on_host(addresses, index) for index in range(4)] == [0, 0, 1, 1]


@pytest.mark.parametrize(("name", "index"), [("cuda", None), ("cuda:1", 1)])
def test_an_accelerator_names_its_own_device_in_every_call(monkeypatch, name, index):
    need("torch")
    import torch

    from lanebench.bench.workloads.embeddings.accelerator import Accelerator

    calls = []
    for function, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "set_device": lambda device: None,
        "synchronize": lambda device=None: calls.append(device and device.index),
        "mem_get_info": lambda device: calls.append(device) or (100, 100),
    }.items():
        monkeypatch.setattr(torch.cuda, function, stand_in)
    accelerator = Accelerator(name)
    accelerator.wait()
    accelerator.require_memory(100)
    assert calls == [index, index]
