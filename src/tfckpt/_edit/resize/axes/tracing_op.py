"""What an axis rule's calls mean when a resize is traced. Each method is described in `_graph/ops/rule.py`."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from tfckpt._edit.resize.axes.relations import Formula, Product, Requirement, Sum
from tfckpt._edit.resize.axes.reshapes import regroup
from tfckpt._edit.resize.axes.trace import GATHERS, AxisRange, Lookup, Mix, Trace
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.rule import UNCHANGEABLE, Mixing, Op, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, Store, Symbolic, known, unknown
from tfckpt._graph.passes.bodies import unchanging

Caller: TypeAlias = Callable[["TracingOp", Graph, Sequence[Symbolic]], list[Symbolic]]


class TracingOp(Op):
    tracing = True

    def __init__(self, trace: Trace, node: Node, caller: Caller | None = None) -> None:
        super().__init__(node, [trace.symbolic(value) for value in node.inputs])
        self.trace, self._caller = trace, caller

    def _ranked(self, value: Symbolic, rank: int) -> Dims:
        return give_shape(value, unknown(rank))

    def _counted(self, value: Symbolic, count: int) -> Dims:
        value.cells = unknown(count)
        self.pin((dim for dim in value.shape or () if dim.root.varies), "takes a fixed number of sizes")
        return value.cells

    def tie(self, *dims: Dim) -> Dim:
        for other in dims[1:]:
            if not dims[0].merge(other):
                self.trace.conflicts.add(self.node)
                self.pin((dims[0], other), "has sizes that disagree already")
        return dims[0]

    def held(self, store: Store, component: int, shape: Dims | None) -> Dims | None:
        store.shapes[component] = self.same(store.shapes.get(component), shape)
        return store.shapes[component]

    def turns_grey(self, dim: Dim) -> bool:
        return dim.size == 3 and any(dim.root is colours.root for colours in self.trace.greyed)

    def may_follow(self, number: Dim) -> bool:
        return number.size in self.trace.changing

    def takes_table(self) -> bool:
        source = source_of(self.node.inputs[0], ("Cast", "ExpandDims", "Reshape"))
        return source.node.op == "Const" or has(source.node, Trait.VARIABLE | Trait.READS)

    def ints(self, index: int) -> list[int]:
        """An optimizer lets equal constants share a node, so the same 1 may be an axis here and the batch elsewhere."""
        if self.node.inputs[index].node.op == "Const":
            self.pin(self.inputs[index].cells or (), "takes the same constant as the number of an axis")
        return super().ints(index)

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        if self.trace.repeaters is not None and a.size == b.size and self.turns_grey(a) != self.turns_grey(b):
            self.trace.repeaters.append(self.node)
            return b if self.turns_grey(a) else a
        for one, other in ((a, b), (b, a)):
            if one.root.unit:
                return other
        for one, other in ((a, b), (b, a)):
            if one.size == 1 and not one.root.varies and other.root.varies:
                return other
        for one, other in ((a, b), (b, a)):
            if one.size == 1 and other.size != 1 and not (one.root.varies and other.size is None):
                self.pin([one], "repeats the axis, which only works for size 1")
                return other
        if a.root is not b.root and None in (a.size, b.size) and a.size != b.size:
            self.trace.assumed.append(a)
        return self.tie(a, b)

    def formula(self, function: Callable[..., int], *inputs: Dim) -> Dim:
        result = super().formula(function, *inputs)
        result.computed = True
        result.varies = any(dim.root.varies for dim in inputs)
        if result.size is not None:
            self.trace.relations.append(Formula(self.node, result, function, inputs))
        return result

    def total(self, parts: Dims, free: Dims, total: Dim | None = None) -> Dim:
        total = super().total(parts, free, total)
        total.root.varies |= any(part.root.varies for part in parts)
        self.trace.relations.append(Sum(self.node, total, parts, free))
        return total

    def product(self, outer: Dim, inner: Dim, free: Dim) -> Dim:
        total = super().product(outer, inner, free)
        if (
            self.kind == "Tile" and outer.size == inner.size != 1 and self.may_follow(inner)
        ):  # as for relative positions
            total.factors = (outer, inner)
        self.trace.relations.append(Product(self.node, total, (outer, inner), (free,)))
        return total

    def call(self, body: Graph | None, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        if body is None or self._caller is None:
            raise UnfollowedError
        return self._caller(self, body, arguments)

    def loop(self, cond: Graph | None, body: Graph | None) -> list[Symbolic]:
        same = unchanging(self.node) if body else ()
        carried = [
            value if number in same else Symbolic(value.shape, store=value.store)  # its elements change as it runs
            for number, value in enumerate(self.inputs)
        ]
        self.call(cond, carried)
        return [self.either(pair) for pair in zip(carried, self.call(body, carried), strict=True)]

    def either(self, values: Sequence[Symbolic]) -> Symbolic:
        """Sizes that agree are tied. Others are not: a branch that has nothing to return makes a value up."""
        stores = [value.store for value in values if value.store]
        for store in stores[1:]:
            for component, shape in list(store.shapes.items()):
                with contextlib.suppress(ValueError):  # its ranks differ
                    self.held(stores[0], component, shape)
        shapes = [value.shape for value in values if value.shape is not None]
        result = Symbolic(store=next(iter(stores), None))
        if len({len(shape) for shape in shapes}) > 1:
            self.pin([dim for shape in shapes for dim in shape], "gives tensors of several ranks")
        elif shapes:
            result.shape = tuple(self._either(axis, dims) for axis, dims in enumerate(zip(*shapes, strict=True)))
        return result

    def _either(self, axis: int, dims: Dims) -> Dim:
        if len({dim.size for dim in dims} - {None}) > 1:
            return Dim()
        # A loop's back edge is not traced yet, so only the recorded shape shows that an axis grows.
        stated = self.node.outputs[0].stated if "Merge" in self.kind and len(dims) == 1 else None
        grows = stated is not None and stated[axis : axis + 1] == (None,)
        return Dim() if grows and dims[0].size in (0, 1) and not dims[0].root.varies else self.tie(*dims)

    def pin(self, dims: Iterable[Dim], why: str) -> None:
        for dim in dims:
            dim.pin(self.node, why)

    def require(self, test: Callable[..., bool], *inputs: Dim, why: str = "") -> None:
        self.trace.relations.append(Requirement(self.node, test, inputs, why))
        if (sizes := known(inputs)) is not None and not test(*sizes):
            self.trace.conflicts.add(self.node)

    def suggest(self, dim: Dim, function: Callable[..., int], *inputs: Dim) -> None:
        if known((dim, *inputs)) is not None:
            self.trace.suggestions.append(Formula(self.node, dim, function, inputs))

    def states(self, attribute: str, dims: Dims | None, position: int | None = None) -> None:
        if dims:
            self.trace.attributes.append((self.node, attribute, position, dims))

    def counts(self, attribute: str, dim: Dim, position: int | None = None) -> None:
        self.trace.counts.append((self.node, attribute, position, dim))

    def mixes(self, dims: Iterable[Dim], how: Mixing) -> None:
        self.trace.mixes += [Mix(self.node, dim, how) for dim in dims]

    def contracts(self, *dims: Dim) -> Dim:
        self.trace.contractions.append((self.node, dims))
        return self.tie(*dims)

    def window(self, dim: Dim, start: Dim, length: Dim, end: Dim | None = None) -> None:
        self.trace.windows.append(AxisRange(self.node, dim, start, length, end))

    def looks_up(self, dim: Dim, index: int, coordinate: int | None = None) -> None:
        self.trace.lookups.append(Lookup(self.node, dim, self.node.inputs[index]))
        table, ids = self.inputs[0], self.inputs[index]
        for position in self._fixed_ids(index, coordinate):
            self.trace.relations.append(Requirement(self.node, operator.lt, (position, dim)))
        if self.kind in GATHERS:
            in_variable = table.store is not None or self.node.inputs[0].node.op == "ReadVariableOp"
            if in_variable and table.contents and table.contents[0] is dim:
                # Tables with as many rows, and looked up by the same ids, share a vocabulary.
                self.trace.vocabularies.setdefault((ids, dim.size), dim).merge(dim)

    def _fixed_ids(self, index: int, coordinate: int | None) -> Dims:
        """The ids, or the highest of them, where the graph itself holds them."""
        cells = self.inputs[index].cells
        if cells is not None and coordinate is None:
            return cells
        values = source_of(self.node.inputs[index], ("Cast", "Reshape") if coordinate is None else ()).constant()
        if values is None or not values.size or values.dtype.kind not in "iu":
            return ()
        return (Dim(int((values if coordinate is None else values[..., coordinate]).max())),)

    def border(self, shapes: Iterable[Dims | None]) -> None:
        self.trace.borders.append((self.node, tuple(dim for shape in shapes for dim in shape or ())))

    def regroups(self, before: Dims, after: Dims, wild: tuple[Dim, Dim] | None) -> None:
        if wild:
            self.trace.wildcards.setdefault(wild[0], []).append(wild[1])
        regroup(self.trace, self.node, before, after, wild and wild[1])


def give_shape(value: Symbolic, shape: Dims) -> Dims:
    """A value of unknown rank turns out to have a shape. If an op without a rule made it, that shape is fixed."""
    value.shape = shape
    if value.hidden_by:
        for dim in shape:
            dim.pin(value.hidden_by, UNCHANGEABLE)
    return shape
