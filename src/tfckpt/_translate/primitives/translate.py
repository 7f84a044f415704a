"""From a forward pass to primitives."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._analysis.likely_shape import likely_rank, rank_matters
from tfckpt._graph.graph import Graph, Node, Value, ancestors
from tfckpt._graph.passes.fold import simplified
from tfckpt._graph.passes.side_effects import asserts_in, without_asserts
from tfckpt._graph.shapes import shape_text
from tfckpt._graph.walks import reach
from tfckpt._translate.primitives import lowerings  # noqa: F401 - importing it fills the table
from tfckpt._translate.primitives.builder import OpBuilder, bodies_of, graphs_in
from tfckpt._translate.primitives.lower import lower_graph
from tfckpt._translate.primitives.op_types import TYPE_NUMBERS
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import RuleTable
from tfckpt._translate.refusal import refusal
from tfckpt.errors import UnsupportedError

#: Marks an input whose number of axes was chosen, if another number would be computed wrongly.
_RANK_MATTERS = "_rank_matters"


class Translation(NamedTuple):
    graph: Graph
    inputs: Sequence[str]
    outputs: Sequence[str]
    #: For error messages alone: the TensorFlow node that each primitive was made for.
    sources: Mapping[Node, Node]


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


def tidied(top: Graph) -> Graph:
    """What nothing uses goes. The constants come first, since one may have been added after its first user."""

    def sources(node: Node) -> list[Node]:
        inner = (value for body in bodies_of(node) for value in (*body.arguments, *body.results))
        return [value.node for value in (*node.inputs, *inner)]

    used = reach((value.node for value in (*top.arguments, *top.results)), sources)
    for graph in graphs_in(top):
        graph.nodes = {node.name: node for node in graph.nodes.values() if node in used}
    top.nodes = dict(sorted(top.nodes.items(), key=lambda item: item[1].op != "Const"))
    return top


def translate(
    graph: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    target: str,
    expansions: RuleTable | None = None,
    boundaries: Mapping[Value, bool] = {},
) -> Translation:
    """`graph` comes from `raise_layers`, and the names are for its arguments and results. `target` is for messages."""
    _require_plain(graph, [*inputs, *outputs], [*graph.arguments, *graph.results])
    build = OpBuilder(graph.file, expansions or {}, target)
    build.boundaries = boundaries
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
    return Translation(tidied(build.top), inputs, outputs, build.sources)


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
