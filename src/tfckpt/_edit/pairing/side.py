"""One side of a match: its layers, and which feeds which, in terms that do not depend on the library that wrote it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tfckpt._edit.model_layers import layers_of
from tfckpt._edit.pairing.groups import Group, places_of
from tfckpt._edit.pairing.items import Item
from tfckpt._edit.pairing.subclasses import is_from_a_subclass
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import BACK_EDGES, Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.walks import grouped_by
from tfckpt._layers.recognise import Layer
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.weights import snake_case
from tfckpt.errors import Error

#: For each group whose output reaches a value with no other between, the telling ops on the way.
Routes = Mapping[Group, frozenset[Hashable]]
GraphAndLayers = tuple[Network | None, list[Layer]]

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
#: These tell apart the parts of one Keras layer, which share a place.
_PARTS = re.compile(r"(?<![a-z])(backward|bw|query|key|value)(?![a-z])")
_KIND_OF_PART = {"recurrent_kernel": "recurrent", "scale": "gamma", "offset": "beta", "table": "kernel"}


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
                group.position = position if network.kind in ("keras", "torch") else None
        return list(ends.values())


def graph_and_layers(contents: Contents) -> GraphAndLayers:
    try:
        return contents.network, layers_of(contents)
    except Error:
        return None, []  # the roles have warned of a damaged graph, and names and shapes still tell something


class Side:
    def __init__(self, contents: Contents, items: Mapping[str, Item], wiring: GraphAndLayers | None = None) -> None:
        """`wiring` stands in for the contents' own graph and layers."""
        network, layers = wiring or graph_and_layers(contents)
        model = network.model if isinstance(network, KerasNetwork) else None
        self.places = places_of(contents, model)
        weights = {key: item for key, item in items.items() if item.binding.role == "weight" and not item.is_count}
        #: Whether the groups know their sources.
        self.is_wired = any(key in weights for layer in layers for key in layer.keys)
        #: None if the file does not tell.
        self.is_subclassed = False if model else is_from_a_subclass(contents, items)
        #: Whether the items' `order` is that in which the model's code made them.
        self.knows_creation = self.is_wired and model is None and not contents.objects and contents.format != "torch"
        for weight in (weight for layer in layers for weight in layer.weights if weight.key in weights):
            if (item := weights[weight.key]).alias is None:  # PyTorch has one word for a kernel and a scale
                weights[weight.key] = replace(item, part=_KIND_OF_PART.get(weight.part, weight.part))
        self.layers = self._grouped(weights, layers)
        self.group_of = {item.key: group for group in self.layers for item in group.items}
        self.ends = wire(network, layers, self.group_of) if network is not None and self.is_wired else []
        self._describe_layers(model)

    def _describe_layers(self, model: KerasLayer | None) -> None:
        configured = model.walk() if model else ()
        classes = {key: snake_case(layer.kind) for layer in configured for key in layer.weights.values()}
        for group in self.layers:
            item = group.items[0]
            group.place = self.places.get(item.key, ())
            words = _PARTS.findall(f"{item.key} {item.own_name}")
            group.traits.update(("part", "backward" if word == "bw" else word) for word in words)
            group.traits.update(("holds", own.kind) for own in group.items if own.kind in ("gamma", "mean"))
            group.traits.add(("class", classes.get(item.key) or _class_of(group)))
        # An .h5 file lists a nested model as one layer, which gives its look-alikes no order.
        alike = {group: (group.place, group.shapes, frozenset(group.traits)) for group in self.layers}
        counts = Counter(alike.values())
        for group in self.layers:
            if model is None and counts[alike[group]] > 1:
                group.place = ()

    def _grouped(self, weights: Mapping[str, Item], layers: Sequence[Layer]) -> list[Group]:
        """Layers that share a weight are one group. What no layer has is grouped by its name."""
        keys_with: dict[str, list[str]] = {}
        for layer in layers:
            keys = [key for key in layer.keys if key in weights]
            joined = list(dict.fromkeys(other for key in keys for other in keys_with.get(key, [key])))
            keys_with.update(dict.fromkeys(joined, joined))
        separable = {item.scope for item in weights.values() if item.leaf.startswith("pointwise")}
        # A trained Keras 3 model has some of a layer's keys in its optimizer's list, and the others below the layer.
        scattered = {self.places.get(key) for key, item in weights.items() if item.is_in_flat_list}
        found: dict[Hashable, list[Item]] = {}
        for key, item in sorted(weights.items(), key=lambda pair: pair[1].order):
            if key in keys_with:
                mark: Hashable = keys_with[key][0]
            elif item.scope in separable and item.leaf.startswith("depthwise"):  # a graph has it as two layers
                mark = key
            elif key in self.places:
                place = self.places[key]
                mark = (place, item.own_name.rpartition("/")[0] if place in scattered else item.scope)
            else:
                mark = item.layer or (item.scope or key,)
            found.setdefault(mark, []).append(item)
        return [Group(items) for items in found.values()]


def _class_of(group: Group) -> str:
    """As the path in a Keras 3 file has it, or else as a name that Keras gave does."""
    series = group.place[-1].series if group.place else ""
    return series or next((stem for stem, _ in group.items[0].counts[-1:]), "")
