"""How much of a training step's communication its compute can hide, by arithmetic."""

import math
from collections import deque
from collections.abc import Sequence


def training_step_s(
    layers: Sequence[tuple[int, float, float]], bytes_per_s: float, priority: bool
) -> float:
    """Each layer is its bytes, forward time and backward time. Gradients are summed at this rate,
    one layer at a time; with `priority`, an earlier layer breaks in as soon as it is made."""
    left_s = [size_bytes / bytes_per_s for size_bytes, _, _ in layers]
    summed_s, waiting, now_s = [0.0] * len(layers), deque[int](), 0.0

    def send(until_s: float) -> None:
        at_s, end = now_s, -1 if priority else 0
        while waiting and (at_s := at_s + left_s[waiting[end]]) <= until_s:
            summed_s[waiting[end]] = at_s
            del waiting[end]
        if waiting:
            left_s[waiting[end]] = at_s - until_s

    for layer in reversed(range(len(layers))):
        send(now_s + layers[layer][2])
        now_s += layers[layer][2]
        waiting.append(layer)
    send(math.inf)
    for (_, forward_s, _), ready_s in zip(layers, summed_s, strict=True):
        now_s = max(now_s, ready_s) + forward_s
    return now_s
