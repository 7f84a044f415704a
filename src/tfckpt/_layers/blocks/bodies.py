"""Making one body from all the uses of a block that have the same ops, connected in the same way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

from tfckpt._graph.attributes import Template, is_small
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.shapes import common_shape
from tfckpt._graph.walks import sources_first
from tfckpt._layers.blocks.outline import Outline

_MOST_ELEMENTS = 32


@dataclass(eq=False)
class BlockUse:
    #: An attribute that differs between its uses is a `Template`, and so is the value of a small constant.
    #: The argument for a weight has the attribute `sizes`: its shape, with a `Template` for each size that differs.
    body: Graph
    #: The nodes that it stands for, as the body has them after its arguments and constants.
    nodes: list[Node]
    #: The body's arguments. An input that all its uses share, such as a mask, comes after the other inputs.
    inputs: list[Value] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    #: Its value for each `Template`. Sizes or attributes that are equal in every use have the same one.
    settings: dict[str, Any] = field(default_factory=dict)


class Block(NamedTuple):
    #: Each comes after those that it needs. Those with the same `body` are one variant of the block.
    uses: list[BlockUse]
    #: The same, in runs where each takes an output of the one before. A run with equal `weights` is a loop.
    chains: list[list[BlockUse]]


def _comparable(item: Any) -> Hashable:
    """Equal only for attributes that mean the same. `==` would take 0.0 for -0.0, and 1 for True."""
    if isinstance(item, tuple):
        return tuple(map(_comparable, item))
    if is_small(item, _MOST_ELEMENTS):
        return item.dtype, item.shape, repr(item.load().tolist())
    return repr(item) if isinstance(item, str | int | float) else id(item)


class _BodyBuilder:
    """Goes through the uses side by side. A *column* has the same node, value or attribute of each."""

    def __init__(self, uses: list[BlockUse], outline: Outline) -> None:
        self.uses, self.body, self.outline = uses, uses[0].body, outline
        self.values: dict[tuple[Value, ...], Value] = {}
        self.templates: dict[Hashable, Template] = {}

    def _setting(self, name: str, column: Sequence[Any]) -> Any:
        """The item that all uses have, or else a template for it."""
        items = tuple(map(_comparable, column))
        if len(set(items)) == 1:
            return column[0]
        template = self.templates.setdefault((name, items), Template(f"{name}_{len(self.templates)}"))
        for use, item in zip(self.uses, column, strict=True):
            use.settings[template.name] = item
        return template

    def _copy(self, column: Sequence[Node]) -> None:
        first, outputs = column[0], list(zip(*(node.outputs for node in column), strict=True))
        inputs = [self.values[values] for values in zip(*(node.inputs for node in column), strict=True)]
        attrs = {name: self._setting(name, [node.attrs.get(name) for node in column]) for name in first.attrs}
        types = [(values[0].dtype, reduce(common_shape, (x.shape for x in values))) for values in outputs]
        twin = self.body.add(self.body.fresh_name(first.name), first.op, inputs, attrs, types)
        self.values.update(zip(outputs, twin.outputs, strict=True))

    def _add_argument(self, column: tuple[Value, ...]) -> None:
        shape, is_fixed = reduce(common_shape, (x.shape for x in column)), self.outline.fixed.issuperset(column)
        argument = self.values[column] = self.body.add_argument(column[0].node.name, column[0].dtype, shape)
        if is_fixed and shape is not None:
            axes = zip(*(value.shape or () for value in column), strict=True)
            argument.node.attrs = {"sizes": tuple(self._setting("size", sizes) for sizes in axes)}
        for use, value in zip(self.uses, column, strict=True):
            (use.weights if is_fixed else use.inputs).append(value)

    def build(self) -> None:
        outline, inside = self.outline, set(self.uses[0].nodes)
        taken = zip(*([value for node in use.nodes for value in node.inputs] for use in self.uses), strict=True)
        outside = [column for column in dict.fromkeys(taken) if column[0].node not in inside]
        for column in sorted(outside, key=lambda column: (outline.fixed.issuperset(column), len(set(column)) == 1)):
            is_constant = all(
                x.node.op == "Const" and is_small(x.node.attrs.get("value"), _MOST_ELEMENTS) for x in column
            )
            if is_constant and outline.weights.isdisjoint(column):
                self._copy([value.node for value in column])
            else:
                self._add_argument(column)
        for nodes in zip(*(use.nodes for use in self.uses), strict=True):
            self._copy(nodes)
        needed = {value for use in self.uses for value in outline.outputs_of(use.nodes)}
        for column, value in reversed(self.values.items()):
            if column[0].node in inside and not needed.isdisjoint(column):
                self.body.results.append(value)
                for use, output in zip(self.uses, column, strict=True):
                    use.outputs.append(output)


def _aligned(nodes: list[Node]) -> tuple[list[Node], Hashable]:
    """The nodes in an order that only their connections decide, and a key that is equal for equal structures."""
    inside = set(nodes)
    lasts = [node for node in nodes if inside.isdisjoint(node.users)]
    ordered = list(sources_first(lasts, lambda node: filter(inside.__contains__, reversed(node.sources))))
    numbers = {value: (n, value.number) for n, node in enumerate(ordered) for value in node.outputs}
    wiring = [tuple((numbers.get(x), x.dtype) for x in (*node.inputs, *node.outputs)) for node in ordered]
    return ordered, (*wiring, *((node.op, frozenset(node.attrs)) for node in ordered))


def _chains(uses: list[BlockUse]) -> list[list[BlockUse]]:
    """In a stacked RNN a step follows both the layer below and its own last step. The second makes the chain."""
    givers = {value: use for use in uses for value in use.outputs}
    links = [(givers[value], use) for use in uses for value in reversed(use.inputs) if value in givers]
    turns = [(earlier, later) for earlier, later in links if earlier.weights == later.weights]
    in_loops = {use for link in turns for use in link}
    previous = {later: earlier for earlier, later in [*filter(in_loops.isdisjoint, links), *turns]}
    ending_in: dict[BlockUse, list[BlockUse]] = {}
    for use in uses:
        ending_in[use] = ending_in.pop(previous.get(use, use), [])
        ending_in[use].append(use)
    return list(ending_in.values())


def make_block(name: str, stretches: list[list[Node]], outline: Outline) -> Block:
    graph, uses = stretches[0][0].graph, []
    variants: dict[Hashable, list[BlockUse]] = defaultdict(list)
    for nodes, key in map(_aligned, stretches):
        alike = variants[key]
        body = alike[0].body if alike else Graph(f"{name}_{len(variants) - 1}", graph.file, graph.functions)
        uses.append(BlockUse(body, nodes))
        alike.append(uses[-1])
    for variant in variants.values():
        _BodyBuilder(variant, outline).build()
    return Block(uses, _chains(uses))
