"""An op layer or a Lambda as a small model of its own, where Keras 3 has no operation for each of its ops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, alone, operation
from tfckpt._export.keras.conversion import Conversion
from tfckpt._export.keras_graph.waiting import let_wait
from tfckpt._export.keras_graph.write import model_from_graph
from tfckpt._export.keras_traces import numbered
from tfckpt._graph.graph import Graph, Node, Value, rank_of
from tfckpt._graph.ops import Trait, has, kernels
from tfckpt._graph.passes.fold import simplified
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.walks import sources_first
from tfckpt._layers.raising import raise_layers
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import Entry
from tfckpt._readers.keras.model import KerasLayer
from tfckpt.errors import Error


def by_graph(to: Conversion, call: LayerCall) -> list[KerasTensor]:
    """The outputs of the call."""
    outputs = values_in(call.outputs)
    inputs = _inputs_of(to, call)
    if any(value.dtype is None or value.shape is None for value in inputs):
        raise NotExportedError("needs the dtype and the number of axes of its input, which the file does not tell")
    arguments = [to.argument(value) for value in inputs]
    if not all(isinstance(argument, KerasTensor) for argument in arguments):
        raise NotExportedError("is given a constant that another layer worked out")
    new = _written(to, prune(outputs[0].node.graph, outputs, inputs), call.layer.name)
    # PyTorch allows no dot in the path of a weight.
    name = call.layer.name
    new.config["name"], new.is_original = name.replace(".", "_") if any(new.all_weights()) else name, True
    results = new(alone(arguments)).outputs(len(outputs))
    if new.config["name"] == name:
        return results
    named = operation("Copy", name)
    named.is_original = True
    return [named(replace(results[0], like=outputs[0])), *results[1:]]


def _inputs_of(to: Conversion, call: LayerCall) -> list[Value]:
    """The tensors that the layer reads. Keras takes no size from a tensor, so the ops that work one out come along."""
    given = _before_complex(values_in([call.args, call.kwargs]))
    sizes = _sizes_behind(to, given)
    measured = [value for node in sizes if node.op in kernels.ABOUT_SHAPES for value in node.inputs]
    return list(dict.fromkeys(value for value in (*given, *measured) if value.node not in sizes))


def _before_complex(values: Sequence[Value]) -> list[Value]:
    """Keras has no complex tensors either, so their ops come along too."""

    def sources(value: Value) -> Sequence[Value]:
        owner: KerasLayer = value.node.origin
        return value.node.inputs if value.kind == "complex" and owner.has(Is.OP) else ()

    return [value for value in sources_first(values, sources) if not sources(value)]


def _sizes_behind(to: Conversion, values: Sequence[Value]) -> dict[Node, None]:
    """The nodes of op layers that give these values from constants and shapes alone, in order."""

    def sources(node: Node) -> list[Node]:
        return node.sources if _may_be_size(to, node) and node.op not in kernels.ABOUT_SHAPES else []

    sizes: dict[Node, None] = {}
    for node in sources_first([value.node for value in values], sources):
        if _may_be_size(to, node) and all(source in sizes for source in sources(node)):
            sizes[node] = None
    wanted = sources_first([value.node for value in values if value.node in sizes], sources)
    return dict.fromkeys(wanted)


def _may_be_size(to: Conversion, node: Node) -> bool:
    owner: KerasLayer = node.origin
    if not owner.has(Is.OP) or has(node, Trait.RANDOM):
        return False
    return all(rank_of(value) in (0, 1, 2) or to.constant(value) is not None for value in node.outputs)


def _written(to: Conversion, graph: Graph, name: str) -> NewLayer:
    inputs, outputs = numbered("input", len(graph.arguments)), numbered("output", len(graph.results))
    try:
        made = model_from_graph(raise_layers(simplified(graph)), inputs, outputs, lambda constant: False, name=name)
    except Error as error:
        raise NotExportedError(_reason(error)) from None
    for note in made.notes:
        to.note(f"In {name!r}: {note}")
    if len(outputs) == 1 and (only := _only_layer(made.model)):
        return only
    let_wait(made.model)
    return made.model


def _reason(error: Error) -> str:
    """Without the advice, which is about the inputs and the outputs of a whole model."""
    first, *others = error.cause.split("\n")
    if error.tensor is not None:
        return f"takes or gives a tensor that {first.partition('. ')[0]}"
    listed = takewhile(lambda line: line.startswith(" "), others)
    return f"{first} {'; '.join(map(str.strip, listed))}".strip()


def _only_layer(model: NewLayer) -> NewLayer | None:
    """A convolution or a pooling needs no model around it."""
    entries, layers = list(map(Entry, model.config["layers"])), list(model.inner.values())
    if len(entries) != len(layers) or len(layers) < 2 or any(layer.kind != "Identity" for layer in layers[2:]):
        return None
    calls = [call for entry in entries for call in entry.calls]
    is_chain = len(calls) == len(layers) - 1 and not any(isinstance(call["args"][0], list) for call in calls)
    return layers[1] if is_chain and not any(call["kwargs"] for call in calls) else None
