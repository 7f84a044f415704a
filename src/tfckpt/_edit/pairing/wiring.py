"""Which of a graph's layers feeds which, in terms that mean the same whichever library wrote the graph."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise

from tfckpt._edit.pairing.groups import Group
from tfckpt._edit.pairing.items import grouped_by
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import BACK_EDGES, Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._layers.recognise import Layer

#: For each group whose output reaches a value with no other between, the telling ops on the way.
Routes = Mapping[Group, frozenset[Hashable]]

_ACTIVATIONS = (
    "Relu",
    "Relu6",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Sigmoid",
    "Tanh",
    "Softmax",
    "Softplus",
    "Softsign",
    "Erf",
)
#: Ops that every library writes alike, each with the word under which it is compared.
_TELLING = {
    **{op: op for op in (*_ACTIVATIONS, "Exp", "Abs", "Square", "Mean", "Max", "Sum", "Maximum", "Minimum", "Pad")},
    **dict.fromkeys(("MaxPool", "MaxPoolV2", "MaxPool3D"), "max pooling"),
    **dict.fromkeys(("AvgPool", "AvgPool3D"), "average pooling"),
    **dict.fromkeys(("Reverse", "ReverseV2", "ReverseSequence"), "reversal"),
    **dict.fromkeys(("ResizeBilinear", "ResizeNearestNeighbor"), "resizing"),
}
#: Where two layers meet in one of these, it matters which comes first.
_ORDERED = frozenset({"ConcatV2", "Pack", "Sub", "RealDiv"})


def wire(network: Network, layers: Sequence[Layer], groups: Mapping[str, Group]) -> list[Group]:
    """Fill in the groups' `sources` and `traits`, and give the groups that stand for the model's inputs and outputs."""
    walk = _Walk(groups)
    for layer in layers:
        for role, projection in layer.projections.items():
            for group in _groups_of(projection, groups):
                group.traits.add(("projection", role))
        for group in _groups_of(layer, groups):
            group.traits.update(_traits(layer))
    by_graph = grouped_by(layers, lambda layer: (layer.within or [layer.node])[0].graph)
    for graph, own in by_graph.items():
        walk.through(graph, own)
    ends = walk.ends(network, next(iter(by_graph))) if by_graph else []
    return [*walk.inputs.values(), *ends]


def _groups_of(layer: Layer, groups: Mapping[str, Group]) -> list[Group]:
    return [groups[key] for key in layer.keys if key in groups][:1]


def _traits(layer: Layer) -> Iterator[Hashable]:
    yield "kind", layer.kind
    for name in ("strides", "dilations"):
        yield name, max(layer.node.attrs.get(name) or [1])
    for name, gate in layer.cell.gates.items() if layer.cell else ():
        yield "gate", name, gate.activation.name


def _merged(parts: Iterable[Routes]) -> Routes:
    parts = [part for part in parts if part]
    if len(parts) == 1:
        return parts[0]
    routes: dict[Group, frozenset[Hashable]] = {}
    for part in parts:
        for group, marks in part.items():
            routes[group] = routes[group] | marks if group in routes else marks
    return routes


def _marked(routes: Routes, mark: Hashable) -> Routes:
    return {group: marks | {mark} for group, marks in routes.items()}


class _Walk:
    def __init__(self, groups: Mapping[str, Group]) -> None:
        self.groups = groups
        self.inputs: dict[Node, Group] = {}
        self.routes: dict[Value, Routes] = {}
        self.in_layers: set[str] = set()

    def through(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self.in_layers.update(key for layer in layers for key in layer.keys)
        # The layers within a loop or a branch count as one after another, between its inputs and its outputs.
        known = (layer for layer in layers if _groups_of(layer, self.groups))
        ending = grouped_by(known, lambda layer: layer.within[0] if layer.within else layer.output.node)
        backward = backward_nodes(graph)
        nodes = [node for node in graph.order if node not in backward and node.op not in SHAPE_OPS]
        for _ in range(1 + any(node.op in BACK_EDGES for node in nodes)):  # a loop's exit comes before its body
            for node in nodes:
                routes = self._past_layers(node, ending[node]) if node in ending else self._past(node)
                self.routes.update(dict.fromkeys(node.outputs if routes else (), routes))

    def _past_layers(self, node: Node, layers: Sequence[Layer]) -> Routes:
        groups = [group for layer in layers for group in _groups_of(layer, self.groups)]
        inputs = node.inputs if layers[0].within else layers[0].inputs
        groups[0].take(_merged(self.routes.get(value, {}) for value in inputs))
        for earlier, later in pairwise(dict.fromkeys(groups)):
            later.take({earlier: frozenset()})
        return {groups[-1]: frozenset()}

    def _past(self, node: Node) -> Routes:
        if has(node, Trait.PLACEHOLDER | Trait.PIPELINE):
            return {self._input(node): frozenset()} if node.outputs and node.outputs[0].shape != () else {}
        key = node.stored.key if node.stored else node.name
        if not node.inputs and key in self.groups and key not in self.in_layers:  # such as the slopes of a PReLU
            return {self.groups[key]: frozenset()}
        parts = [self.routes.get(value, {}) for value in node.inputs]
        if len({tuple(part) for part in parts if part}) > 1:
            if node.op in _ORDERED:
                parts = [_marked(part, (node.op, slot)) for slot, part in enumerate(parts)]
            elif node.op == "Mul":
                parts = [_marked(part, "product") for part in parts]
        routes = _merged(parts)
        return _marked(routes, _TELLING[node.op]) if node.op in _TELLING else routes

    def _input(self, node: Node) -> Group:
        if node not in self.inputs:
            group = self.inputs[node] = Group([], "input")
            group.traits.add(("shape", (node.outputs[0].shape or ())[1:]))
        return self.inputs[node]

    def ends(self, network: Network, graph: Graph) -> list[Group]:
        """The outputs. Where no signature names them, all that nothing takes counts as one."""
        signature = next(iter(network.signatures.values()), None)
        if signature is None:
            unused = (value for value in self.routes if value.node.graph is graph and not value.node.users)
            end = Group([], "output")
            end.take(_merged(self.routes[value] for value in unused if value.node.op not in BACK_EDGES))
            return [end]
        ends = {key: Group([], "output") for key in signature.outputs}
        for key, name in signature.outputs.items():
            ends[key].take(self.routes.get(value, {}) if (value := graph.value(name)) else {})
        nodes = {key: value.node for key, name in signature.inputs.items() if (value := graph.value(name))}
        for side in (ends, {key: self.inputs[node] for key, node in nodes.items() if node in self.inputs}):
            for position, (key, group) in enumerate(side.items()):
                group.label = key
                group.position = position if network.kind == "keras" else None
        return list(ends.values())
