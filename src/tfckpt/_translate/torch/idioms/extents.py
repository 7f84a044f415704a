"""Which sizes are equal, though they are known only when the model runs.

An extent is a product of a number and of unknowns. An unknown is a set of axes: the size that they broadcast to.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import Node, Value
from tfckpt._translate.primitives.op_types import ELEMENTWISE
from tfckpt._translate.primitives.table import RuleTable

_Unknown: TypeAlias = frozenset[tuple[Value, int]]
#: No tensor has more axes.
_LONGEST_SHAPE = 64


class Extent(NamedTuple):
    factor: int
    #: Each with its power.
    unknowns: frozenset[tuple[_Unknown, int]] = frozenset()

    @property
    def number(self) -> int | None:
        return None if self.unknowns else self.factor


ONE, REST = Extent(1), Extent(-1)
#: None stands for a size of which nothing is known.
_Axes: TypeAlias = Sequence[Extent | None]


def product(extents: Iterable[Extent]) -> Extent:
    factor, powers = 1, Counter[_Unknown]()
    for extent in extents:
        factor *= extent.factor
        powers.update(dict(extent.unknowns))
    return Extent(factor, frozenset(powers.items()))


def _quotient(whole: Extent, part: Extent) -> Extent | None:
    powers, fewer = Counter(dict(whole.unknowns)), Counter(dict(part.unknowns))
    if part.factor <= 0 or whole.factor % part.factor or fewer - powers:
        return None
    return Extent(whole.factor // part.factor, frozenset((powers - fewer).items()))


def _unknown(axes: _Unknown) -> Extent:
    return Extent(1, frozenset({(axes, 1)}))


def _broadcast_size(sizes: set[Extent]) -> Extent | None:
    sizes = sizes - {ONE}
    if len(sizes) < 2:
        return next(iter(sizes), ONE)
    if fixed := [size for size in sizes if size.number is not None]:
        return fixed[0]
    axes = [unknown for size in sizes for unknown, _ in size.unknowns]
    return _unknown(frozenset().union(*axes)) if sizes == set(map(_unknown, axes)) else None


def broadcast(shapes: Sequence[Sequence[Extent]]) -> _Axes:
    rank = max(map(len, shapes))
    columns = zip(*([ONE] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [_broadcast_size(set(column)) for column in columns]


class Extents:
    """Is told of each node after its sources."""

    def __init__(self) -> None:
        self._shapes: dict[Value, list[Extent]] = {}
        #: For an integer scalar or vector, the elements that are constants or sizes.
        self._elements: dict[Value, _Axes] = {}

    def of(self, value: Value) -> list[Extent] | None:
        return self._shapes.get(value)

    def elements(self, value: Value) -> _Axes | None:
        is_short = (
            value.shape is not None and len(value.shape) < 2 and (value.shape or (1,))[0] in range(_LONGEST_SHAPE)
        )
        if value.type_name in ("int32", "int64") and is_short and (array := value.constant()) is not None:
            return [Extent(size) for size in array.reshape(-1).tolist()]
        if value in self._elements or not is_short:
            return self._elements.get(value)
        return [None] * ((value.shape or (1,))[0] or 0)

    def note(self, node: Node) -> None:
        shapes = [self.of(value) for value in node.inputs]
        found: _Axes | None = None
        if node.op in _RULES and (shapes[0] is not None or node.op == "Reshape"):
            found = _RULES[node.op](self, node, *shapes)
        for value in node.outputs:
            self._settle(value, found if value.number == 0 else None)
        if node.outputs[0].type_name in ("int32", "int64") and (elements := self._elements_of(node)) is not None:
            self._elements[node.outputs[0]] = elements

    def _settle(self, value: Value, found: _Axes | None) -> None:
        if value.shape is None and found is not None:
            value.shape = tuple(extent and extent.number for extent in found)
        if value.shape is None:
            return
        found = found if found is not None and len(found) == len(value.shape) else [None] * len(value.shape)
        self._shapes[value] = [
            Extent(size) if size is not None else extent or _unknown(frozenset({(value, axis)}))
            for axis, (size, extent) in enumerate(zip(value.shape, found, strict=True))
        ]

    def _elements_of(self, node: Node) -> _Axes | None:
        if node.op == "Shape":
            return self.of(node.inputs[0])
        if node.op not in ("Cast", "Concat", "Gather", "Identity", "Mul", "Unsqueeze"):
            return None
        given = [each for value in node.inputs if (each := self.elements(value)) is not None]
        if len(given) < len(node.inputs) or self.of(node.outputs[0]) is None or len(node.outputs[0].shape or ()) > 1:
            return None
        if node.op == "Concat":
            return [size for each in given for size in each][:_LONGEST_SHAPE]
        if node.op == "Gather":
            places = [extent and extent.number for extent in given[1]]
            return [given[0][n] if n is not None and -len(given[0]) <= n < len(given[0]) else None for n in places]
        if node.op == "Mul":
            factors = [each[0] for each in given if len(each) == 1 and each[0] and 0 < each[0].factor < 1 << 31]
            return [product(factors)] if len(factors) == 2 else None
        return [each if each and abs(each.factor) < 1 << 31 else None for each in given[0]]

    def target(self, node: Node) -> _Axes | None:
        """The sizes that a Reshape asks for. A -1 is `REST`.

        That, or one size that comes from another tensor, is worked out from the others if it can be.
        """
        shape, sizes = self.of(node.inputs[0]), self.elements(node.inputs[1])
        if sizes is None:
            return None
        if not node.attrs.get("allowzero"):
            own = [*(shape or ()), *[None] * len(sizes)]
            sizes = [own[axis] if size == Extent(0) else size for axis, size in enumerate(sizes)]
        if shape is None:
            return sizes
        for axis, size in enumerate(sizes):
            others = [other for other in (*sizes[:axis], *sizes[axis + 1 :]) if other is not None and other != REST]
            rest = _quotient(product(shape), product(others)) if len(others) == len(sizes) - 1 else None
            is_foreign = size is None or (size.number is None and size not in shape)
            if rest is not None and (size == REST or (is_foreign and rest in shape)):
                return [*sizes[:axis], rest, *sizes[axis + 1 :]]
        return sizes


#: Each takes the extents, the node and the shape of each input, and gives the shape of the first output.
_RULES = RuleTable()
_rule: Callable[[str], Callable[[Callable[..., _Axes | None]], object]] = _RULES.enter
_Shape: TypeAlias = list[Extent]


@_rule(" ".join(ELEMENTWISE))
def _elementwise(extents: Extents, node: Node, *shapes: _Shape | None) -> _Axes | None:
    known = [shape for shape in shapes if shape is not None]
    return broadcast(known) if len(known) == len(shapes) else None


@_rule(
    "BatchNormalization CumSum LayerNormalization LogSoftmax LRN ReverseSequence Softmax Trilu _BatchStatistics "
    "_Boundary _Checked _Drop _Normalize _OfRank _Widened Hardsigmoid Hardswish Mish Prelu Rsqrt Silu"
)
def _unchanged(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes:
    return x


@_rule("AveragePool Conv ConvTranspose DepthToSpace GlobalAveragePool MaxPool Resize SpaceToDepth")
def _same_batch(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes | None:
    return None if node.op == "Resize" and len(node.inputs) > 3 else [*x[:1], *[None] * (len(x) - 1)]


@_rule("_Linear _Magnitudes LSTM GRU RNN")
def _same_rows(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes:
    return [*x[:-1], None]


@_rule("MatMul")
def _multiplied(extents: Extents, node: Node, a: _Shape, b: _Shape | None) -> _Axes | None:
    return [*broadcast([a[:-2], b[:-2]]), a[-2], b[-1]] if b and min(len(a), len(b)) > 1 else None


@_rule("_Attention")
def _attended(extents: Extents, node: Node, query: _Shape, *others: _Shape | None) -> _Axes | None:
    key, value = others[:2]
    return [*broadcast([query[:-2], key[:-2], value[:-2]]), query[-2], value[-1]] if key and value else None


@_rule("Transpose")
def _transposed(extents: Extents, node: Node, x: _Shape) -> _Axes:
    return [x[axis] for axis in node.attrs["perm"]]


@_rule("Reshape")
def _reshaped(extents: Extents, node: Node, *_: object) -> _Axes | None:
    sizes = extents.target(node)
    return sizes and [None if size == REST else size for size in sizes]


@_rule("ConstantOfShape")
def _filled(extents: Extents, node: Node, *_: object) -> _Axes | None:
    return extents.elements(node.inputs[0])


@_rule("Expand")
def _expanded(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes | None:
    sizes = extents.elements(node.inputs[1])
    if sizes is None or node.attrs.get("_one_way"):
        return sizes
    return None if None in sizes else broadcast([x, [size for size in sizes if size]])


@_rule("Range")
def _counted(extents: Extents, node: Node, *_: object) -> _Axes | None:
    start, limit, step = (extents.elements(value) or [None] for value in node.inputs)
    return limit if (start[0], step[0]) == (Extent(0), ONE) and limit[0] and limit[0].factor >= 0 else None


@_rule("_Triangle")
def _triangle(extents: Extents, node: Node, *_: object) -> _Axes:
    return [(extents.elements(count) or [None])[0] for count in node.inputs]


@_rule("_Ones")
def _ones(extents: Extents, node: Node, x: _Shape) -> _Axes:
    return [size if axis in node.attrs["axes"] else ONE for axis, size in enumerate(x)]


def _places(node: Node, slot: int, rank: int) -> list[int] | None:
    array = node.inputs[slot].constant() if slot < len(node.inputs) else None
    return None if array is None or not rank else sorted(axis % rank for axis in array.reshape(-1).tolist())


@_rule("Unsqueeze")
def _unsqueezed(extents: Extents, node: Node, x: _Shape, axes: _Shape | None) -> _Axes | None:
    places = _places(node, 1, len(x) + (product(axes or ()).number or 0))
    shape = list(x)
    for place in places or ():
        shape.insert(place, ONE)
    return shape if places else None


@_rule("Squeeze ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")
def _reduced(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes | None:
    if not (places := _places(node, 1, len(x))):
        return None
    keep = node.attrs.get("keepdims")
    return [ONE if axis in places else size for axis, size in enumerate(x) if keep or axis not in places]


@_rule("Slice")
def _sliced(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes | None:
    places = _places(node, 3, len(x))
    return None if places is None else [None if axis in places else size for axis, size in enumerate(x)]


@_rule("Gather")
def _gathered(extents: Extents, node: Node, x: _Shape, indices: _Shape | None) -> _Axes | None:
    axis = node.attrs.get("axis", 0) % max(len(x), 1)
    return None if indices is None else [*x[:axis], *indices, *x[axis + 1 :]]


@_rule("Concat Split")
def _along_one_axis(extents: Extents, node: Node, x: _Shape, *_: object) -> _Axes:
    return [None if axis == node.attrs["axis"] % len(x) else size for axis, size in enumerate(x)]


@_rule("_Flatten")
def _flattened(extents: Extents, node: Node, x: _Shape) -> _Axes:
    first, stop = node.attrs["first"], node.attrs["last"] + 1
    return [*x[:first], product(x[first:stop]), *x[stop:]]


@_rule("_Unflatten")
def _unflattened(extents: Extents, node: Node, x: _Shape) -> _Axes:
    axis, sizes = node.attrs["axis"], [Extent(size) for size in node.attrs["sizes"]]
    rest = _quotient(x[axis], product(size for size in sizes if size != REST))
    return [*x[:axis], *(rest if size == REST else size for size in sizes), *x[axis + 1 :]]
