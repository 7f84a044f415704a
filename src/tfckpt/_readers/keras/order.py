"""The order in which Keras lists a functional model's layers. It finds a layer's weights by its place in that list.

The layers that are farthest from the outputs come first. Among equally far ones, the first is the one that a
depth-first walk from the outputs meets first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

CallT = TypeVar("CallT", bound=Hashable)
LayerT = TypeVar("LayerT", bound=Hashable)


def keras_order(
    outputs: Sequence[CallT], sources: Callable[[CallT], Sequence[CallT]], layer_of: Callable[[CallT], LayerT]
) -> tuple[list[CallT], list[LayerT]]:
    """The calls that the outputs need, each after its sources, and their layers in Keras's order."""
    met: dict[LayerT, None] = {}
    finished: dict[CallT, None] = {}
    pending = [(call, False) for call in reversed(outputs)]
    while pending:
        call, is_done = pending.pop()
        if is_done:
            finished[call] = None
        elif call not in finished:
            met.setdefault(layer_of(call))
            pending += [(call, True), *((source, False) for source in reversed(sources(call)))]
    of_call: Counter[CallT] = Counter()
    of_layer: Counter[LayerT] = Counter()
    for call in reversed(finished):  # a shared layer's call counts as no nearer than its later calls
        depth = of_layer[layer_of(call)] = max(of_call[call], of_layer[layer_of(call)])
        for source in sources(call):
            of_call[source] = max(of_call[source], depth + 1)
    return list(finished), sorted(met, key=lambda layer: -of_layer[layer])
