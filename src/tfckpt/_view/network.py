"""A checkpoint's graph as numbered ops, each with its weights, its shapes and its part in the model."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tfckpt._checkpoint import Contents
from tfckpt._graph.endpoints import Finder
from tfckpt._graph.graph import CONTROL, Graph, PartialShape, Port, port
from tfckpt._graph.saver import saved_tensors
from tfckpt._graph.shapes import Shapes
from tfckpt._view.serving import serving_graph
from tfckpt._view.training import hidden_ops

#: The likeliest outputs come first; marking every loose end would mark nothing.
_GUESSED_OUTPUTS, _LOSSES = 4, 2


class Endpoint(NamedTuple):
    mark: str
    #: The name to feed or fetch.
    handle: str
    dtype: str | None
    shape: PartialShape | None


@dataclass(slots=True)
class Op:
    name: str
    op: str
    #: Its data inputs as (op, output), and the ops that it only waits for.
    inputs: list[tuple[int, int]]
    after: list[int]
    #: The checkpoint keys of its value, if it is a variable or a frozen graph's constant.
    keys: list[str]
    #: What it is for, if it is no part of the model.
    hidden: str
    #: Whether weights meet data here or upstream.
    live: bool
    shapes: Shapes
    readers: list[int]
    #: input, output or loss.
    mark: str = ""

    def shape(self, output: int = 0) -> PartialShape | None:
        return self.shapes.shape(Port(self.name, output))


class Network(NamedTuple):
    graph: Graph
    ops: list[Op]
    endpoints: list[tuple[int, Endpoint]]
    #: The signature or function of a TF2 SavedModel that the ops belong to.
    function: str


def _keys(graph: Graph, contents: Contents) -> dict[str, list[str]]:
    keys = defaultdict(list)
    if contents.format == "frozen_graph":
        return {key: [key] for key in contents.data}
    for saved in saved_tensors(graph):
        if saved.variable and saved.key in contents.data:
            keys[saved.variable].append(saved.key)
    return keys


def _endpoints(finder: Finder, by_alias: bool) -> list[tuple[str, Endpoint]]:
    found = finder.endpoints()
    outputs = found.outputs if finder.signatures else found.outputs[:_GUESSED_OUTPUTS]
    marked = []
    for mark, ends in (("input", found.inputs), ("output", outputs), ("loss", found.losses[:_LOSSES])):
        for end in () if by_alias and mark == "loss" else ends:
            tensor = port(end.name)
            handle = end.alias if by_alias and end.alias else str(tensor)
            marked.append((tensor.node, Endpoint(mark, handle, end.dtype, end.shape)))
    return marked


def read_network(contents: Contents) -> Network | None:
    """None where there is no graph, or none that computes anything."""
    graph, function = contents.graph, ""
    if graph is None:
        return None
    if traced := graph.traced:
        serving = serving_graph(graph, contents.objects.keys if contents.objects else {})
        if serving is None:
            return None
        graph, function = serving.graph, serving.name
        keys = {node: [key for key in found if key in contents.data] for node, found in serving.keys.items()}
    else:
        keys = _keys(graph, contents)
    finder = Finder(graph)
    anatomy, marked = finder.anatomy, _endpoints(finder, traced)
    roles = {node: contents.binding(found[0]).role for node, found in keys.items() if found}
    inputs = {node for node, end in marked if end.mark == "input"}
    hidden = hidden_ops(anatomy, [node for node, _ in marked], inputs, roles)
    numbers = {name: number for number, name in enumerate(anatomy.ops)}
    ops = [
        Op(
            name,
            op,
            [(numbers[source], output) for source, output in anatomy.flow.inputs[name]],
            [numbers[source] for source, output in anatomy.flow.edges[name] if output == CONTROL],
            keys.get(name, []),
            hidden.get(name, ""),
            name in anatomy.fed or name in anatomy.learned,
            anatomy.shapes,
            [numbers[reader] for reader in anatomy.flow.consumers[name]],
        )
        for name, op in anatomy.ops.items()
    ]
    for node, end in marked:
        ops[numbers[node]].mark = ops[numbers[node]].mark or end.mark
    return Network(graph, ops, [(numbers[node], end) for node, end in marked], function)
