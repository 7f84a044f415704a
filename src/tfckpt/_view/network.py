"""The model that the page draws: its ops, its layers, and its inputs and outputs."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._analysis.inputs_and_outputs import Finder, Input, Output
from tfckpt._analysis.layers import Layer, find_layers
from tfckpt._analysis.shapes import infer_shapes
from tfckpt._checkpoint import Contents
from tfckpt._frontends.default_call import with_default_call
from tfckpt._ir.graph import Node, Value
from tfckpt._ir.network import Network
from tfckpt._passes.inline import flattened
from tfckpt._passes.prune import prune
from tfckpt._view.ops import Op, Port, list_ops
from tfckpt._view.training import hidden_nodes

#: The likeliest outputs come first; marking every loose end would mark nothing.
_GUESSED_OUTPUTS, _LOSSES = 4, 2


class Endpoint(NamedTuple):
    port: Port
    #: input, output or loss.
    mark: str
    #: The name to feed or fetch.
    handle: str


class Drawn(NamedTuple):
    network: Network
    ops: list[Op]
    layers: list[Layer]
    endpoints: list[Endpoint]
    #: The signature or function of a TF2 SavedModel that the ops belong to.
    function: str


def _served(network: Network) -> Network:
    """The default signature alone. A TF2 SavedModel has the same layers again in each of its other functions."""
    name, signature = next(iter(network.signatures.items()))
    values = map(network.graph.value, [*signature.inputs.values(), *signature.outputs.values()])
    served = network.with_graph(prune(network.graph, list(filter(None, values))))
    served.signatures = {name: signature}
    return served


def _ends(finder: Finder) -> list[tuple[Value, str, str]]:
    network, found = finder.network, finder.endpoints()
    by_key = network.traced or network.kind == "keras"
    groups: dict[str, list[Input] | list[Output]] = {
        "input": found.inputs,
        "output": found.outputs if network.signatures else found.outputs[:_GUESSED_OUTPUTS],
        "loss": [] if by_key else found.losses[:_LOSSES],
    }
    return [
        (value, mark, end.alias if by_key and end.alias else value.name)
        for mark, ends in groups.items()
        for end in ends
        if (value := network.graph.value(end.name))
    ]


def _key(node: Node, contents: Contents) -> str | None:
    if node.stored is not None:
        return node.stored.key if node.stored.key in contents.data else None
    frozen = contents.format == "frozen_graph" and node.op == "Const" and not node.graph.name
    return node.name if frozen and node.name in contents.data else None


def read_network(contents: Contents) -> Drawn | None:
    """None where there is no graph, or none that computes anything."""
    network = contents.network
    if network is not None and network.traced and not network.signatures:
        network = with_default_call(network, contents.objects.keys if contents.objects else {})
    if network is None:
        return None
    network = flattened(_served(network) if network.traced else network)
    infer_shapes(network.graph)
    finder, ops = Finder(network, contents.data.keys()), list_ops(network.graph)
    for op in ops:
        op.key = _key(op.node, contents)
    outermost, ends = {op.node: op for op in ops if not op.within}, _ends(finder)
    endpoints = [Endpoint(Port(outermost[value.node], value.number), mark, handle) for value, mark, handle in ends]
    for end in endpoints:
        end.port.op.mark = end.port.op.mark or end.mark
    if not network.traced and network.kind != "keras":
        roles = {op.node: contents.binding(op.key).role for op in outermost.values() if op.key}
        inputs = {value.node for value, mark, _ in ends if mark == "input"}
        hidden = hidden_nodes(finder.parts, [value.node for value, _, _ in ends], inputs, roles)
        for op in ops:
            op.hidden = hidden.get(op.within[0] if op.within else op.node, "")
    function = next(iter(network.signatures)) if network.traced else ""
    return Drawn(network, ops, find_layers(network.graph), endpoints, function)
