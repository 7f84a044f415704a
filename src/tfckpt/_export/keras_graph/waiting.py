"""Shared layers in a form that Keras 3.4 to 3.6 load.

Keras makes the calls layer by layer, so one call of a shared layer may come up before its input exists. It puts such a
call off if that raises an IndexError. Before 3.7 it raises a ValueError instead, with two exceptions: a call in
Keras 2's form, and a reference to a layer's last call as -1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer, layer
from tfckpt._graph.walks import sources_first
from tfckpt._readers.keras.entries import Entry, dicts_in
from tfckpt._readers.keras.model import flatten, mapped


def _references(entry: Entry) -> list[list[Any]]:
    """Each is a layer's name, the number of its call, and the number of the output."""
    return [own["keras_history"] for own in dicts_in(entry.calls) if "keras_history" in own]


def _has_to_wait(model: NewLayer) -> bool:
    made: Counter[str] = Counter()
    for entry in map(Entry, model.config["layers"]):
        if any(made[name] <= number for name, number, _ in _references(entry) if name != entry.name):
            return True
        made[entry.name] = max(len(entry.calls), 1)
    return False


def _takes_only_tensors(call: NewCall) -> bool:
    """Whether Keras 2's form can state the call."""
    is_simple = len(call.args) == 1 and not call.kwargs and not call.layer.is_operation
    return is_simple and all(isinstance(item, KerasTensor) for item in flatten(call.args))


def _tap_shared_layers(ends: Sequence[KerasTensor]) -> None:
    """Any other call gets the result of a shared layer, or an output, through an Identity."""
    calls = list(sources_first([tensor.call for tensor in ends], lambda call: call.sources))
    counts, taps = Counter(call.layer for call in calls), dict[KerasTensor, KerasTensor]()
    last = {tensor.call.layer for tensor in ends}

    def tapped(tensor: KerasTensor) -> KerasTensor:
        source = tensor.call.layer
        if (counts[source] > 1 or source in last) and tensor not in taps:
            taps[tensor] = layer("Identity", f"{source.config['name']}_result", dtype="float32")(tensor)
        return taps.get(tensor, tensor)

    for call in calls:
        if not _takes_only_tensors(call):
            call.args, call.kwargs = mapped([call.args, call.kwargs], KerasTensor, tapped)


def let_wait(model: NewLayer) -> None:
    """The last change to a model from `with_taps`, since it leaves calls in a form that only Keras has to read."""
    if not _has_to_wait(model):
        return
    entries = [Entry(own) for own in model.config["layers"]]
    outputs = flatten(model.config["output_layers"])
    numbered = {entry.name for entry in entries if len(entry.calls) > 1 or entry.name in outputs}
    called_once = {entry.name for entry in entries if entry.calls} - numbered
    for entry in entries:
        for place, call in enumerate(entry.calls):
            references = _references(Entry({"inbound_nodes": [call]}))
            for reference in references:
                reference[1] = -1 if reference[0] in called_once else reference[1]
            if any(name in numbered for name, *_ in references):
                entry.calls[place] = [[*reference, {}] for reference in references]


def with_taps(ends: Sequence[KerasTensor], make: Callable[[], NewLayer]) -> NewLayer:
    """`make` gives the Functional model whose outputs are `ends`."""
    if not _has_to_wait(model := make()):
        return model
    _tap_shared_layers(ends)
    return make()
