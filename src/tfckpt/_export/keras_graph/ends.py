"""The inputs and the outputs of the new model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tfckpt._export.keras.calls import KerasTensor, NewCall, identity, layer
from tfckpt._export.keras_graph.workbench import NewTensor, Workbench, layer_name, working_type
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import sources_first
from tfckpt._translate.primitives.table import Untranslatable
from tfckpt.errors import UnsupportedError

#: Keras walks a model by recursion, and Python allows 1,000 levels. A model is cut into bands that are this deep.
_DEEPEST = 600


def require_plain(graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    if not inputs:
        cause = "has no inputs, and a Keras model needs one. Name a tensor with --input, or export it with `--to torch`"
        raise UnsupportedError(cause, file=graph.file)
    for name, value in zip([*inputs, *outputs], [*graph.arguments, *graph.results], strict=True):
        try:
            working_type(value.type_name or "")
        except Untranslatable:
            kind = "text" if value.kind == "string" else value.type_name or "of no stated type"
            cause = f"is {kind}, which not every backend of Keras takes. Name other tensors with --input and --output"
            raise UnsupportedError(cause, file=graph.file, tensor=name) from None


def _own_name(name: str) -> str:
    return layer_name([name.removesuffix(":0")])


def add_input(bench: Workbench, name: str, value: Value, shape: PartialShape | None) -> NewTensor:
    assert shape is not None and value.type_name is not None
    source = layer("InputLayer", _own_name(name), batch_shape=list(shape), dtype=value.type_name)
    source.is_original, bench.scope = True, _own_name(name)
    x = bench.result(source(), working_type(value.type_name), shape)
    bench.inputs.append(x)
    return x if value.type_name in (x.dtype.name, "int64") else bench.cast(x, x.dtype.name)


def _waypoints(outputs: Sequence[KerasTensor]) -> list[KerasTensor]:
    """The last tensors of each band, the earliest first. Keras's walk goes no further back than those it has met."""
    depths: dict[NewCall, int] = {}
    crossing: dict[NewCall, None] = {}
    for call in sources_first([tensor.call for tensor in outputs], lambda call: call.sources):
        depths[call] = 1 + max((depths[source] for source in call.sources), default=0)
        earlier = (source for source in call.sources if depths[source] // _DEEPEST < depths[call] // _DEEPEST)
        crossing.update(dict.fromkeys(earlier))
    return [KerasTensor(call) for call in sorted(crossing, key=depths.__getitem__)]


def connected(bench: Workbench, results: list[NewTensor]) -> list[NewTensor]:
    """The first result goes through an Identity, along with the waypoints of a deep model and any unused input.

    Keras would not load the model otherwise.
    """
    ends = [result.keras for result in results]
    used = set(sources_first([tensor.call for tensor in ends], lambda call: call.sources))
    others = [*(x.keras for x in bench.inputs if x.keras.call not in used), *_waypoints(ends)]
    if not others:
        return results
    passed = layer("Identity", "connections", dtype="float32")([*others, ends[0]])
    return [replace(results[0], keras=KerasTensor(passed.call, len(others))), *results[1:]]


def add_output(bench: Workbench, name: str, value: Value, x: NewTensor, earlier: Sequence[KerasTensor]) -> KerasTensor:
    """An output has the name of its layer. One that has a name of its own keeps it, and an Identity follows it."""
    name = bench.scope = _own_name(name)
    if value.type_name is not None and value.type_name not in ("float32", "bool"):
        x = bench.cast(x, value.type_name)
    source = x.keras.call.layer
    is_free = not (source.is_operation or source.kind in ("InputLayer", "Identity") or x.keras.output)
    is_first = all(other.call.layer is not source for other in earlier)
    if is_free and is_first and (source.config["name"] == name or not source.is_original):
        source.config["name"], source.is_original = name, True
        return x.keras
    last = identity(name, value)
    last.is_original = True
    return last(x.keras)


def claim_names(ends: Sequence[KerasTensor]) -> None:
    """A layer within the model gives way, if it is named like an input or an output."""
    own = {tensor.call.layer for tensor in ends}
    names = {end.config["name"] for end in own}
    for call in sources_first([tensor.call for tensor in ends], lambda call: call.sources):
        if call.layer not in own and call.layer.config["name"] in names:
            call.layer.is_original = False
