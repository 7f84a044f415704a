"""The model that the page draws: its ops, its layers, its inputs and outputs, and what is hidden until asked for."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from tfckpt._analysis.inputs_and_outputs import Finder, Input, Output
from tfckpt._analysis.parts import Parts, producers
from tfckpt._edit.torch_layout.convert import readable_names
from tfckpt._graph.gradients import gradient_name
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.passes.inline import flattened
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.walks import reach
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer, find_layers
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import FROZEN
from tfckpt._model.program.state import objects_of
from tfckpt._readers.tensorflow.default_call import with_default_call
from tfckpt._view.ops import DrawnOp, Port, list_ops

_INITIALIZER = re.compile(
    r"Assign(VariableOp)?|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*|LookupTableImport\w*|MakeIterator"
)
_PIPELINE = re.compile(r"Queue\w*|\w*Stage|\w+Dataset(V\d)?|IteratorToStringHandle")

#: The likeliest outputs come first; marking every loose end would mark nothing.
_GUESSED_OUTPUTS, _LOSSES = 4, 2


def _purpose(node: Node, parts: Parts) -> str | None:
    if node in parts.saver:
        return "saver"
    if node in parts.training:
        return "optimizer"
    if node in parts.gradients or (parts.gradients and gradient_name(node.name)):
        return "gradients"
    if node not in parts.effects:
        return None
    if _INITIALIZER.fullmatch(node.op):
        return "initializers"
    if "Summary" in node.op:
        return "summaries"
    return "pipeline" if _PIPELINE.fullmatch(node.op) else "upkeep"


def _is_leftover(node: Node, parts: Parts) -> bool:
    """Whether a node that nothing reads is no result either."""
    # A cond or a loop also returns what its gradient would need.
    spare = node.op == "Identity" and any(source.op in CONTROL_FLOW_OPS for source in producers(node))
    return spare or parts.depth[node] > 0 or not (node in parts.fed or node in parts.learned)


def _hidden_nodes(
    parts: Parts, ends: Collection[Node], inputs: Collection[Node], roles: Mapping[Node, str]
) -> dict[Node, str]:
    """`ends` are the inputs, outputs and losses, and `roles` is the role of each variable."""
    needed = reach([*ends, *parts.layers], lambda node: [] if node in inputs else producers(node))
    hidden = {node: why for node in parts.nodes if node not in needed and (why := _purpose(node, parts))}
    hidden |= {node: "optimizer" for node, role in roles.items() if role != "weight" and node not in needed}
    decided = needed | hidden.keys()
    undecided = [node for node in parts.graph.order if node not in decided and not has(node, Trait.VARIABLE)]
    # What only hidden nodes use is hidden with them, and so is what is computed from them alone.
    for node in reversed(undecided):
        users = parts.users[node]
        if users and all(user in hidden for user in users):
            hidden[node] = next((hidden[user] for user in users if hidden[user] != "upkeep"), "upkeep")
        elif users and all(user in hidden or user in inputs for user in users):
            hidden[node] = "pipeline"
        elif not users and needed and _is_leftover(node, parts):
            hidden[node] = "upkeep"
    for node in undecided:
        sources = [source for source in producers(node) if source.op != "Const"]
        if node not in hidden and sources and all(source in hidden for source in sources):
            hidden[node] = hidden[sources[0]]
    return hidden


class Endpoint(NamedTuple):
    port: Port
    #: input, output or loss.
    mark: str
    #: The name to feed or fetch.
    handle: str
    #: Why it is taken for an output, if that is a guess.
    reasons: list[str]


class Drawn(NamedTuple):
    network: Network
    ops: list[DrawnOp]
    #: Each use of a layer with its ops, the one at its heart first.
    layers: dict[Layer, list[DrawnOp]]
    endpoints: list[Endpoint]
    names: LayerNames


def _served(network: Network) -> Network:
    """The default signature alone. A TF2 SavedModel has the same layers again in each of its other functions."""
    name, signature = next(iter(network.signatures.items()))
    values = map(network.graph.value, [*signature.inputs.values(), *signature.outputs.values()])
    served = network.with_graph(prune(network.graph, list(filter(None, values))))
    served.signatures = {name: signature}
    return served


def goes_by_keys(network: Network) -> bool:
    """Whether its users know the inputs and outputs by their keys, and never see the names of nodes."""
    return network.traced or network.producer is None


def _key(node: Node, contents: Contents) -> str | None:
    if node.stored is not None:
        return node.stored.key if node.stored.key in contents.data else contents.moved_keys.get(node.stored.key)
    frozen = contents.format in FROZEN and node.op == "Const" and not node.graph.name
    return node.name if frozen and node.name in contents.data else None


def _output_op(port: Port, key: str, ops: list[DrawnOp]) -> Port:
    """Add an op that stands for a signature's output. The node that gives it may give the others too."""
    value = port.value
    node = Graph().add(key, "Output", [value], {}, [(value.dtype, value.shape)])
    ops.append(DrawnOp(len(ops), key, node, inputs=[port]))
    return Port(ops[-1], 0)


def _endpoints(finder: Finder, ops: list[DrawnOp], by_position: bool) -> list[Endpoint]:
    """`by_position` is for a SavedModel with no signature, whose results are numbered."""
    network, found = finder.network, finder.endpoints()
    outermost, by_key = {op.node: op for op in ops if not op.within}, goes_by_keys(network)
    groups: dict[str, Sequence[Input | Output]] = {
        "input": found.inputs,
        "output": found.outputs if network.signatures else found.outputs[:_GUESSED_OUTPUTS],
        "loss": [] if by_key else found.losses[:_LOSSES],
    }
    endpoints = []
    for mark, end in ((mark, end) for mark, ends in groups.items() for end in ends):
        value = network.graph.value(end.name)
        if value is None:
            continue
        port, handle = Port(outermost[value.node], value.number), end.alias if by_key and end.alias else value.name
        if by_key and mark == "output":
            port, handle = _output_op(port, handle, ops), f"output_{value.number}" if by_position else handle
        elif by_key:
            port.op.name = handle
        port.op.mark = port.op.mark or mark
        endpoints.append(Endpoint(port, mark, handle, end.reasons if isinstance(end, Output) else []))
    return endpoints


def _hide_training(ops: list[DrawnOp], endpoints: list[Endpoint], parts: Parts, contents: Contents) -> None:
    roles = {op.node: contents.binding(op.key).role for op in ops if op.key and not op.within}
    inputs = {end.port.op.node for end in endpoints if end.mark == "input"}
    hidden = _hidden_nodes(parts, [end.port.op.node for end in endpoints], inputs, roles)
    for op in ops:
        op.hidden = hidden.get(op.within[0] if op.within else op.node, "")


def _located(layers: list[Layer], ops: list[DrawnOp]) -> dict[Layer, list[DrawnOp]]:
    by_place = {(op.within, op.node): op for op in ops}
    places = {layer: [(tuple(layer.within), node) for node in (layer.node, *layer.nodes)] for layer in layers}
    located = {layer: [by_place[place] for place in own if place in by_place] for layer, own in places.items()}
    return {layer: own for layer, own in located.items() if own and not own[0].hidden}


def read_network(contents: Contents) -> Drawn | None:
    """None where there is no graph, or none that computes anything."""
    network = contents.network
    unsigned = network is not None and network.traced and not network.signatures
    if network is not None and unsigned:
        objects = objects_of(contents, network)
        network = with_default_call(network, objects.keys if objects else {})
    if network is None:
        return None
    network = flattened(_served(network) if network.traced else network)
    finder, ops = Finder(network, contents.data.keys()), list_ops(network.graph)
    finder.parts.infer_shapes()
    for op in ops:
        op.key = _key(op.node, contents)
        op.enclosed = bool(op.within or finder.parts.depth[op.node])
    endpoints = _endpoints(finder, ops, unsigned)
    if not goes_by_keys(network):
        _hide_training(ops, endpoints, finder.parts, contents)
    layers = find_layers(network.graph)
    names = LayerNames(layers, readable_names(contents, contents.data))
    return Drawn(network, ops, _located(layers, ops), endpoints, names)
