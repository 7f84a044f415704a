"""The order in which Keras lists a functional model's layers.

The layers that are farthest from the outputs come first. Among equally far ones, the first is the one that a
depth-first walk from the outputs meets first.
"""

from __future__ import annotations

from tfckpt._frontends.keras.model import Call, Layer, refs
from tfckpt._patch.keras.editable import CannotFollowError, keys_of


def check_order(model: Layer) -> None:
    """Keras finds a layer's weights by its place among the layers, and works that out again from the wiring."""
    for inner in model.walk():
        if inner.kind == "Functional" and inner.stored["class_name"] != "Sequential":
            listed = [layer for layer in inner.children if keys_of(layer)]
            if listed != [layer for layer in layer_order(inner) if keys_of(layer)]:
                raise CannotFollowError(
                    f"Keras would put the remaining layers of {inner.name!r} in another order, and mix up their weights"
                )


def layer_order(model: Layer) -> list[Layer]:
    """Without the input layers."""
    assert model.wiring is not None
    calls = {(call.layer.name, call.number): call for call in model.wiring.calls}

    def producers(tensors: object) -> list[Call]:
        return [calls[ref.layer, ref.call] for ref in refs(tensors) if (ref.layer, ref.call) in calls]

    met: dict[Layer, int] = {}
    finished: dict[Call, None] = {}
    pending = [(call, False) for call in reversed(producers(model.wiring.outputs))]
    while pending:
        call, is_done = pending.pop()
        if is_done:
            finished[call] = None
        elif call not in finished:
            met.setdefault(call.layer, len(met))
            pending += [(call, True), *((source, False) for source in reversed(producers([call.args, call.kwargs])))]
    call_depths: dict[Call, int] = {}
    depths: dict[Layer, int] = {}
    for call in reversed(finished):
        depths[call.layer] = depth = max(call_depths.get(call, 0), depths.get(call.layer, 0))
        for source in producers([call.args, call.kwargs]):
            call_depths[source] = max(call_depths.get(source, 0), depth + 1)
    return sorted(met, key=lambda layer: (-depths[layer], met[layer]))
