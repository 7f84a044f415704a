"""A graph's ops in one row, in which each use of a block is an unbroken stretch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, RESHAPES
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import sources_first

PADS = ("Pad", "PadV2", "MirrorPad")
#: One layer may be written with these or without them.
_INCIDENTAL = (*PADS, *BIAS_ADDS, *RESHAPES, "Transpose")
#: The kinds of block. One may be made of lower kinds, and then it is the one that its author named.
ONE_LAYER, SEVERAL_LAYERS, JOINS_PATHS = range(3)


def deepest_first(graph: Graph) -> list[Node]:
    """Each node after its sources. Going back by the longest path first, one block is done before the next begins."""
    depths: dict[Node, int] = {}
    for node in graph.order:
        depths[node] = 1 + max((depths.get(source, 0) for source in node.sources), default=0)

    def by_depth(nodes: Iterable[Node]) -> list[Node]:
        return sorted(filter(depths.__contains__, nodes), key=depths.__getitem__, reverse=True)

    starts = by_depth(value.node for value in graph.results) + by_depth(graph.order)
    return list(sources_first(starts, lambda node: reversed(by_depth(node.sources))))


class Outline:
    def __init__(self, graph: Graph) -> None:
        self.results = set(graph.results)
        #: Each node but the inputs, constants and variables, with a label. Equal labels can stand for each other.
        self.labels: dict[Node, str] = {}
        #: The values that do not depend on the inputs, and those of them that come from weights.
        self.fixed, self.weights = set[Value](), set[Value]()
        #: The ops on the model's data, and those of them to know a block by: all but its norms and activations.
        self.steps, self.landmarks = set[Node](), set[Node]()
        #: For a bias, a norm or an activation, the value that it finishes.
        self._finishes: dict[Node, Value] = {}
        for node in deepest_first(graph):
            if has(node, Trait.VARIABLE | Trait.READS) or (node.op == "Const" and is_weight(node)):
                self.fixed.update(node.outputs)
                self.weights.update(node.outputs)
            elif node.op == "Const":
                self.fixed.update(node.outputs)
            elif node.inputs:
                self._add(node)
        self.row = list(self.labels)
        self.position = {node: number for number, node in enumerate(self.row)}
        #: `widths[n]` is how many values come from before `row[n]` and are still needed.
        self.widths = self._widths()
        self._ends = set(filter(self._ends_a_layer, self.row))

    def _add(self, node: Node) -> None:
        shapes = self.weight_shapes([node])
        # A 1x1 convolution plays another part than one with a window. All other sizes are free to differ.
        is_pointwise = "Conv" in node.op and any(set(shape[:-2]) == {1} for shape in shapes)
        self.labels[node] = f"{node.op} {len(node.inputs)} {is_pointwise}"
        data = {self._finishes.get(value.node, value) for value in node.inputs if value not in self.fixed}
        is_norm = max(map(len, shapes), default=0) == 1
        if not data:
            self.fixed.update(node.outputs)
            self.weights.update(node.outputs if shapes else ())
            return
        if len(data) == 1 and (is_norm or has(node, Trait.ELEMENTWISE | Trait.PASSES)):
            self._finishes[node] = data.pop()
        if node.op not in _INCIDENTAL and any(value.kind == "float" for value in node.outputs):
            self.steps.add(node)
            if node not in self._finishes:
                self.landmarks.add(node)

    def _widths(self) -> list[int]:
        last_needed = {value: number for number, node in enumerate(self.row) for value in node.inputs}
        last_needed.update(dict.fromkeys(self.results, len(self.row)))
        changes = [0] * (len(self.row) + 2)
        for value in last_needed.keys() - self.fixed:
            changes[self.position.get(value.node, -1) + 1] += 1
            changes[last_needed[value] + 1] -= 1
        return list(accumulate(changes))

    def _ends_a_layer(self, node: Node) -> bool:
        """A block does not part a convolution from its padding, its norm, its activation or its pooling."""
        goes_on = all(user in self._finishes or "Pool" in user.op or user.op == "Squeeze" for user in node.users)
        return node.op not in PADS and not (goes_on and self.results.isdisjoint(node.outputs))

    def may_cut(self, cut: int, like: int, within_a_layer: bool = False) -> bool:
        """Whether a block may end before `row[cut]`, given that one ends before `row[like]`."""
        return self.widths[cut] <= self.widths[like] and (within_a_layer or not cut or self.row[cut - 1] in self._ends)

    def stretches(self, longest: int) -> Iterator[list[Node]]:
        """Those that may be a block. Each ends with the two ops that come before it, and is narrowest at one end."""
        earlier: dict[str, list[int]] = defaultdict(list)
        for stop in range(2, len(self.row) + 1):
            starts = earlier[self.word(self.row[stop - 2 : stop])]
            for start in reversed(starts[-8:]):
                at_ends = min(self.widths[start], self.widths[stop])
                if stop - start <= longest and at_ends <= min(self.widths[start:stop]):
                    yield self.row[start:stop]
            if self.row[stop - 1] in self._ends:
                starts.append(stop)

    def word(self, nodes: list[Node]) -> str:
        return "".join(map(self.labels.__getitem__, nodes))

    def kind(self, nodes: list[Node]) -> int:
        landmarks = self.landmarks.intersection(nodes)
        if len({self.labels[node] for node in landmarks}) < 2:
            return ONE_LAYER
        return JOINS_PATHS if any(len(self.inputs_of([node])) > 1 for node in landmarks) else SEVERAL_LAYERS

    def has_weights(self, nodes: list[Node]) -> bool:
        return any(value in self.weights for node in nodes for value in node.inputs)

    def weight_shapes(self, nodes: list[Node]) -> list[PartialShape]:
        return [value.shape or () for node in nodes for value in node.inputs if value in self.weights]

    def is_substantial(self, nodes: list[Node]) -> bool:
        """Nobody calls a dense layer with its ReLU a block."""
        return self.has_weights(nodes) and len(self.steps.intersection(nodes)) > 2

    def is_a_branch(self, nodes: list[Node]) -> bool:
        """Whether they are a residual block but for its sum, which follows after a dropout or a scale at most."""
        stop = self.position[nodes[-1]] + 1
        following = [node for node in self.row[stop : stop + 3] if node in self.landmarks][:1]
        return any(node.op in ADDS and not self.inputs_of(nodes).isdisjoint(node.inputs) for node in following)

    def can_be_called(self, nodes: list[Node]) -> bool:
        """A call has no ordering edges. It takes the place of the last node, so nothing may need a result earlier."""
        users = {user for node in nodes for user in node.users}.difference(nodes)
        is_early = any(self.position.get(user, -1) < self.position[nodes[-1]] for user in users)
        loops = any(self.position.get(x.node, -1) >= self.position[node] for node in nodes for x in node.inputs)
        return not (is_early or loops or any(node.after or node.followers or not node.outputs for node in nodes))

    def inputs_of(self, nodes: list[Node]) -> set[Value]:
        inside = set(nodes)
        return {x for node in nodes for x in node.inputs if x.node not in inside and x not in self.fixed}

    def outputs_of(self, nodes: list[Node]) -> set[Value]:
        inside = set(nodes)
        made = (value for node in nodes for value in node.outputs)
        return {value for value in made if value in self.results or any(use.node not in inside for use in value.uses)}
