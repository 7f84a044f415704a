"""Which tensors each layer of a model is called on.

Keras 1, 2  inbound_nodes: [[[layer, call, output, kwargs], ...], ...]; a tensor in kwargs is [layer, call, output]
Keras 3     inbound_nodes: [{"args": ..., "kwargs": ...}, ...]; a tensor is a `__keras_tensor__` with a keras_history
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any, TypeVar

from tfckpt._graph.walks import sources_first
from tfckpt._lazy import np
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import Ref, decode, decode_argument, is_reference
from tfckpt._readers.keras.model import MODELS, Call, KerasLayer, Wiring, mapped, refs

CallT = TypeVar("CallT", bound=Hashable)
LayerT = TypeVar("LayerT", bound=Hashable)
_CONSTANT = "_CONSTANT_VALUE"
_LONGEST_LIST = 256


def _with_refs(value: Any) -> Any:
    if is_reference(value):
        return value[2] if value[0] == _CONSTANT else Ref(*value[:3])
    if isinstance(value, list):
        return [_with_refs(item) for item in value]
    if isinstance(value, dict) and value.keys() == {"start", "stop", "step"}:
        return slice(*(_with_refs(value[part]) for part in ("start", "stop", "step")))
    if isinstance(value, dict):
        return {key: _with_refs(item) for key, item in value.items()}
    return value


def _with_arrays(value: Any) -> Any:
    """A converter from ONNX leaves every weight in the config. As an array, no later walk goes through its numbers."""
    if isinstance(value, dict):
        return {key: _with_arrays(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    first, size = value, 1
    while isinstance(first, list) and first:
        first, size = first[0], size * len(first)
    if isinstance(first, float) and size > _LONGEST_LIST:
        with suppress(ValueError, TypeError, OverflowError), np.errstate(over="ignore"):
            exact = np.array(value, np.float64)
            if np.array_equal(narrow := exact.astype(np.float32), exact):
                return narrow
        return value
    return [_with_arrays(item) for item in value]


def _call(layer: KerasLayer, number: int, node: Any) -> Call:
    node = _with_arrays(node) if layer.has(Is.OP) else node
    if isinstance(node, dict) and node.keys() == {"args", "kwargs"}:
        decoded = decode_argument if layer.has(Is.OP) else decode
        kwargs = {decode(name): decoded(item) for name, item in node["kwargs"].items()}
        return Call(layer, number, [decode_argument(item) for item in node["args"]], kwargs)
    node = decode(node)
    first = node
    while not is_reference(first):  # every tensor of the first argument repeats the other arguments
        first = next(iter(first.values())) if isinstance(first, dict) else list.__getitem__(first, 0)
    kwargs = {name: _with_refs(value) for name, value in first[3].items()} if first[3:] and first[3] else {}
    inputs = _with_refs(node)
    # An op's first argument is saved as it was given. Any other layer's single tensor is saved in a list.
    if isinstance(inputs, list) and len(inputs) == 1 and not layer.has(Is.OP):
        inputs = inputs[0]
    return Call(layer, number, [inputs], kwargs)


def functional_wiring(model: KerasLayer) -> Wiring:
    layers = model.by_name
    if len(layers) < len(model.children):
        raise ValueError(f"two layers of {model.name!r} have one name")
    calls = [
        _call(layer, number, node)
        for layer in model.children
        if layer.kind != "InputLayer"
        for number, node in enumerate(layer.entry.calls)
    ]
    for call in calls:  # -1 is the last call, as in Python
        call.args, call.kwargs = mapped([call.args, call.kwargs], Ref, lambda ref: _from_the_start(ref, layers))
    inputs, outputs = _with_refs(decode(model.entry.inputs)), _with_refs(decode(model.entry.outputs))
    outputs = mapped(outputs, Ref, lambda ref: _from_the_start(ref, layers))
    if model.release.major == 3:
        # Keras 3 counts a nested functional model's calls from 1, but only in this list.
        nested = {name for name, layer in layers.items() if layer.kind == "Functional"}
        outputs = mapped(outputs, Ref, lambda ref: replace(ref, call=max(0, ref.call - (ref.layer in nested))))
    used = [ref for call in calls for ref in call.reads] + refs(outputs)
    first_calls = _first_calls(used, layers)

    def renumber(ref: Ref) -> Ref:
        return replace(ref, call=ref.call - first_calls.get(ref.layer, 0))

    for call in calls:
        call.args, call.kwargs = mapped([call.args, call.kwargs], Ref, renumber)
    wiring = Wiring(calls, inputs, mapped(outputs, Ref, renumber))
    wiring.calls = _in_order(wiring, layers)
    return wiring


def _from_the_start(ref: Ref, layers: Mapping[str, KerasLayer]) -> Ref:
    return replace(ref, call=max(len(layers[ref.layer].entry.calls), 1) - 1) if ref.call == -1 else ref


def _first_calls(used: list[Ref], layers: Mapping[str, KerasLayer]) -> dict[str, int]:
    """The number that the config gives to a layer's first call, where that may not be 0.

    Keras 1 and 2 mostly count a nested model's own making as its call 0. Early Keras 3 counts calls in other models.
    """
    first: dict[str, int] = {}
    for ref in used:
        layer = layers[ref.layer]
        if layer.kind in MODELS or len(layer.entry.calls) == 1:
            first[ref.layer] = min(ref.call, first.get(ref.layer, ref.call))
    return first


def _in_order(wiring: Wiring, layers: Mapping[str, KerasLayer]) -> list[Call]:
    calls = {(call.layer.name, call.number): call for call in wiring.calls}
    fed = {(ref.layer, 0) for ref in refs(wiring.inputs) if layers[ref.layer].kind == "InputLayer"}
    needs = {place: [(ref.layer, ref.call) for ref in call.reads] for place, call in calls.items()}
    ends = [(ref.layer, ref.call) for ref in refs([wiring.inputs, wiring.outputs])]
    for place in [*ends, *(place for places in needs.values() for place in places)]:
        if place not in calls and place not in fed:
            raise ValueError(f"call {place[1]} of the layer {place[0]!r} is used, but is not in the model")
    positions = {place: position for position, place in enumerate([*fed, *calls])}
    if all(positions[need] < positions[place] for place in calls for need in needs[place]):
        return wiring.calls
    return [calls[place] for place in TopologicalSorter(needs).static_order() if place in calls]


def chain(layers: list[KerasLayer], first: Any) -> tuple[list[Call], Any]:
    """The calls of layers that follow one another, and the last one's output."""
    calls = []
    counts: dict[str, int] = {}
    for layer in layers:
        number = counts[layer.name] = counts.get(layer.name, -1) + 1
        calls.append(Call(layer, number, [first]))
        first = Ref(layer.name, number)
    return calls, first


def keras_order(
    outputs: Sequence[CallT], sources: Callable[[CallT], Sequence[CallT]], layer_of: Callable[[CallT], LayerT]
) -> tuple[list[CallT], list[LayerT]]:
    """The calls that the outputs need, each after its sources, and their layers in Keras's order.

    Keras finds a layer's weights by its place in that order. The layers that are farthest from the outputs come first.
    Among equally far ones, the first is the one that a depth-first walk from the outputs meets first.
    """
    met: dict[LayerT, None] = {}

    def meet(call: CallT) -> Iterable[CallT]:
        met.setdefault(layer_of(call))
        return reversed(sources(call))

    calls = list(sources_first(outputs, meet))
    of_call: Counter[CallT] = Counter()
    of_layer: Counter[LayerT] = Counter()
    for call in reversed(calls):  # a shared layer's call counts as no nearer than its later calls
        depth = of_layer[layer_of(call)] = max(of_call[call], of_layer[layer_of(call)])
        for source in sources(call):
            of_call[source] = max(of_call[source], depth + 1)
    for call in calls:  # in a graph's loop, a call can get farther after its turn
        of_layer[layer_of(call)] = max(of_call[call], of_layer[layer_of(call)])
    return calls, sorted(met, key=lambda layer: -of_layer[layer])
