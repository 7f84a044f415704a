"""From a forward pass to primitives."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._analysis.likely_shape import likely_rank, rank_matters
from tfckpt._graph.graph import Graph, Node, Value, ancestors
from tfckpt._graph.passes.fold import simplified
from tfckpt._graph.passes.side_effects import asserts_in, without_asserts
from tfckpt._graph.shapes import shape_text
from tfckpt._translate.onnx import lowerings  # noqa: F401 - importing it fills the table
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lower import lower_graph
from tfckpt._translate.onnx.op_types import TYPE_NUMBERS
from tfckpt._translate.onnx.table import RuleTable
from tfckpt._translate.onnx.tensor import Operand
from tfckpt._translate.onnx.tidy import tidy
from tfckpt._translate.refusal import refusal
from tfckpt.errors import UnsupportedError

#: Marks an input whose number of axes was chosen, if another number would be computed wrongly.
_RANK_MATTERS = "_rank_matters"


class Translation(NamedTuple):
    graph: Graph
    inputs: Sequence[str]
    outputs: Sequence[str]


def _require_plain(graph: Graph, names: Sequence[str], values: Sequence[Value]) -> None:
    for name, value in zip(names, values, strict=True):
        if value.dtype is None and value in graph.arguments:
            cause = "has a type that the graph does not state; name a tensor after it with --input"
            raise UnsupportedError(cause, file=graph.file, tensor=name)
        if value.dtype is not None and (value.dtype.numpy_name not in TYPE_NUMBERS or value.dtype.kind == "opaque"):
            cause = f"is a {value.dtype.name}, which cannot enter or leave an exported model; name another tensor"
            raise UnsupportedError(cause, file=graph.file, tensor=name)


def _held_to_rank(argument: Node, x: Operand) -> Operand:
    """An input whose number of axes was chosen must have that many."""
    if not argument.attrs.get(_RANK_MATTERS):
        return x
    x.build.source = argument
    held = x.apply("_OfRank").known(x.shape)
    x.build.source = None
    return held


def translate(
    graph: Graph, inputs: Sequence[str], outputs: Sequence[str], target: str, expansions: RuleTable | None = None
) -> Translation:
    """`graph` comes from `raise_layers`, and the names are for its arguments and results. `target` is for messages."""
    _require_plain(graph, [*inputs, *outputs], [*graph.arguments, *graph.results])
    build = OnnxBuilder(graph.file, expansions or {})
    pairs = zip(inputs, graph.arguments, strict=True)
    arguments = [build.argument(name, value.dtype, value.shape) for name, value in pairs]
    given = [_held_to_rank(value.node, x) for value, x in zip(graph.arguments, arguments, strict=True)]
    results: list[Operand] = lower_graph(build, graph, given)
    if build.refused and (asserts := asserts_in(graph)):
        asserts = [node for node in asserts if ancestors([node.inputs[1].node]) & set(build.refused)] or asserts
        model = translate(without_asserts(graph, asserts), inputs, outputs, target, expansions)
        names = _names.quoted(sorted({node.name for node in asserts}), 3)
        warnings.warn(f"left out the asserts {names}, since what they test cannot be translated", stacklevel=2)
        return model
    if build.refused:
        raise refusal(graph, inputs, build.refused, target, outputs)
    for name, result in zip(outputs, results, strict=True):
        if name not in inputs:
            build.give([result])
        elif result.plain().value is given[inputs.index(name)].value:
            build.top.results.append(arguments[inputs.index(name)].value)
        else:
            raise UnsupportedError("names both an input and another output", file=graph.file, tensor=name)
    return Translation(tidy(build), inputs, outputs)


def with_input_ranks(graph: Graph, names: Sequence[str]) -> tuple[Graph, list[str]]:
    """The forward pass with a number of axes for each input, and a note if any had to be chosen."""
    ranks = {value: likely_rank(graph, value) for value in graph.arguments if value.shape is None}
    if not ranks:
        return graph, []
    for value, rank in ranks.items():
        value.node.attrs = {_RANK_MATTERS: rank_matters(graph, value, rank)}
        value.shape = value.stated = (None,) * rank
    pairs = zip(names, graph.arguments, strict=True)
    taken = (f"{name!r} is {shape_text(x.shape) if x.shape else 'a scalar'}" for name, x in pairs if x in ranks)
    note = (
        f"the graph gives no shape for some inputs, so the export takes it that {', '.join(taken)}. "
        "If that is wrong, set the shape first, as in `tfckpt resize MODEL NAME=?,28,28 -o NEW`"
    )
    return simplified(graph), [note]
