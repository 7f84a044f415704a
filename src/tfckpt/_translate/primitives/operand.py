"""`Operand`: what a lowering takes and gives.

TensorFlow puts channels last, and the Conv primitive puts them first. So a tensor is a value together with a
transposition that is still owed. Transposing only changes what is owed, and most ops can work in any layout. A
Transpose is written only where an op needs the layout itself, so none lies between two convolutions.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.shapes import PartialShape, inverse, without_ones
from tfckpt._lazy import Array
from tfckpt._storage.tensors.data import Converted, Data, InMemory, Reshaped
from tfckpt._storage.tensors.dtypes import INT32, INT64, DType
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt._translate.primitives.table import Untranslatable

if TYPE_CHECKING:
    from tfckpt._translate.primitives.builder import OpBuilder

#: A size or a position: a number, or an int64 scalar if it is known only when the model runs.
Size: TypeAlias = "int | Operand"
Order: TypeAlias = tuple[int, ...]

#: Longer vectors are not taken apart into sizes.
_MOST_SIZES = 64
TO_THE_END = (1 << 63) - 1


def _operator(op: str, neutral: int | None = None, **attrs: Any) -> Callable[[Operand, Any], Operand]:
    """`x OP other`, which is `x` itself if the other is the plain number `neutral`."""
    return lambda x, other: x if same(other, neutral) else x.build.op(op, x, other, **attrs)


def _reflected(op: str, **attrs: Any) -> Callable[[Operand, Any], Operand]:
    """`other OP x`"""
    return lambda x, other: x.build.op(op, other, x, **attrs)


class Operand:
    __slots__ = ("build", "order", "value")

    def __init__(self, build: OpBuilder, value: Value, order: Sequence[int] | None = None) -> None:
        self.build, self.value = build, value
        #: Axis i of the tensor is axis `order[i]` of the value. None if the two are the same.
        self.order: Order | None = None if order is None or list(order) == sorted(order) else tuple(order)

    # Operators, so that a lowering reads as its formula. `//` and `%` are for numbers that are not negative. `==`
    # compares the objects, and `equals` their elements.

    __add__ = __radd__ = _operator("Add", 0)
    __mul__ = __rmul__ = _operator("Mul", 1)
    __sub__, __rsub__ = _operator("Sub", 0), _reflected("Sub")
    __truediv__, __rtruediv__ = _operator("Div", 1), _reflected("Div")
    __floordiv__, __rfloordiv__ = _operator("Div", 1, _not_negative=True), _reflected("Div", _not_negative=True)
    __mod__, __rmod__ = _operator("Mod"), _reflected("Mod")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    equals = _operator("Equal")

    def __neg__(self) -> Operand:
        return self.apply("Neg")

    def __invert__(self) -> Operand:
        return self.apply("Not")

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the model runs")

    def apply(self, op: str, *others: Any, **attrs: Any) -> Operand:
        return self.build.op(op, self, *others, **attrs)

    # What is known about it.

    @property
    def dtype(self) -> DType:
        assert self.value.dtype is not None
        return self.value.dtype

    @property
    def shape(self) -> PartialShape | None:
        shape = self.value.shape
        return shape if self.order is None else tuple(shape[axis] if shape else None for axis in self.order)

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise Untranslatable("on a tensor whose number of axes is not known")
        return len(self.shape)

    def known(self, shape: PartialShape | None) -> Operand:
        """Note what is known of its shape. What holds in a branch need not hold for a value from outside it."""
        if shape is not None and self.value.node.graph is self.build.graph:
            own = self.shape or (None,) * len(shape)
            sizes = [mine if mine is not None else size for mine, size in zip(own, shape, strict=True)]
            self.value.shape = tuple(sizes[axis] for axis in inverse(self.order or range(len(sizes))))
        return self

    def with_rank_of(self, others: Iterable[Operand]) -> Operand:
        return self.known(next(((None,) * x.rank for x in others if x.shape is not None), None))

    @property
    def data(self) -> Data | None:
        """The values as they lie in memory, if it is a constant."""
        return self.value.node.attrs["value"] if self.value.node.op == "Const" else None

    @property
    def is_weight(self) -> bool:
        """Whether it holds a model's own values, as opposed to shapes, axes and the like."""
        return "_name" in self.value.node.attrs

    def constant(self) -> Array | None:
        array = self.value.constant()
        return array if array is None or self.order is None else array.transpose(self.order)

    def fixed(self, what: str) -> Any:
        """Its values as plain numbers, for an op that cannot do without them."""
        if (array := self.constant()) is None:
            raise Untranslatable(f"whose {what} is computed as the model runs")
        return array.tolist()

    def made_by(self, op: str) -> Node | None:
        return self.value.node if self.value.node.op == op else None

    def _input(self, slot: int) -> Operand:
        return Operand(self.build, self.value.node.inputs[slot])

    # Sizes.

    def size(self, axis: int) -> Size:
        if self.shape is not None:
            axis = range(self.rank)[axis]
            if (size := self.shape[axis]) is not None:
                return size
        if turn := self.made_by("Transpose"):
            return self._input(0).size(turn.attrs["perm"][self.place(axis)])
        return self.build.op("Gather", self.build.op("Shape", self.stored), self.place(axis)).known(())

    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def dims(self) -> Operand:
        """Its shape, as an int64 vector."""
        if self.order is None and (self.shape is None or None in self.shape):
            return self.build.op("Shape", self).known((None if self.shape is None else self.rank,))
        return self.build.vector(self.sizes())

    def number(self) -> Size:
        """An integer scalar, or a vector of one, as a size."""
        array = self.constant()
        return int(array.item()) if array is not None else self.cast(INT64).reshaped([])

    def listed(self) -> list[Size] | None:
        """The elements of an integer vector, if it was put together from sizes."""
        node, shape = self.value.node, self.shape
        if self.dtype not in (INT32, INT64) or shape is None or len(shape) != 1 or (shape[0] or 0) > _MOST_SIZES:
            return None
        if node.op == "Const":
            return list(self.fixed("value"))
        if node.op == "Cast":
            return self._input(0).listed() if self.dtype == INT64 or self._input(0).dtype == INT64 else None
        if node.op == "Shape":
            return None if self._input(0).shape is None else self._input(0).sizes()
        if node.op == "Unsqueeze":
            return [self._input(0).number()]
        parts = [self._input(slot).listed() for slot in range(len(node.inputs))] if node.op == "Concat" else [None]
        return None if any(part is None for part in parts) else [size for part in parts for size in part or ()]

    def numbers(self) -> list[Size]:
        """The elements of a short integer vector."""
        if (listed := self.listed()) is not None:
            return listed
        if self.shape is None or len(self.shape) != 1 or self.shape[0] is None or self.shape[0] > _MOST_SIZES:
            raise Untranslatable("with sizes whose number is not known")
        return [self.take(position).number() for position in range(self.shape[0])]

    # Layout.

    @property
    def stored(self) -> Operand:
        """The value as it lies in memory."""
        return Operand(self.build, self.value)

    def place(self, axis: int) -> int:
        """Where an axis lies in memory."""
        return axis if self.order is None else self.order[axis]

    def laid_out_like(self, other: Operand) -> Operand:
        """For the result of an op on `other.stored` that keeps the axes where they are."""
        return self if other.order is None else self.transposed(other.order)

    def transposed(self, order: Sequence[int]) -> Operand:
        self.known((None,) * len(order))
        return Operand(self.build, self.value, [self.place(axis) for axis in order])

    def _is_in_order(self) -> bool:
        """Whether what is owed moves only axes of size 1, so that the elements are in the right order already."""
        places = [place for place, size in zip(self.order or (), self.shape or (), strict=False) if size != 1]
        return places == sorted(places)

    def reshaped_in_order(self) -> Operand | None:
        """With nothing owed, if a reshape is enough for that."""
        shape = self.shape
        if shape is None or shape.count(None) > 1 or 0 in shape or not self._is_in_order():
            return None
        return self.stored.reshaped([-1 if size is None else size for size in shape])

    def plain(self) -> Operand:
        """With nothing owed."""
        if self.order is None:
            return self
        if self.data is None:
            return self.build.op("Transpose", self.stored, perm=self.order).known(self.shape)
        reshaped = self.reshaped_in_order()
        return self._derived(Transposed(self.data, self.order), self.order) if reshaped is None else reshaped

    def _derived(self, data: Data, how: object) -> Operand:
        """A constant made from this one. A weight stays on disk until it is written."""
        if isinstance(self.data, InMemory) and not self.is_weight:
            return self.build.constant(data.load())
        return self.build.weight(data, self.value.node, (self.value, type(data), how))

    # Ops that keep the layout where they can.

    def cast(self, dtype: DType) -> Operand:
        if dtype == self.dtype:
            return self
        if self.data is not None and self.data.size <= _MOST_SIZES and "string" not in (dtype.kind, self.dtype.kind):
            return self._derived(Converted(self.data, dtype), dtype).laid_out_like(self)
        if self.made_by("Cast") and dtype == self._input(0).dtype and self._holds_all_of(self._input(0)):
            return self._input(0).laid_out_like(self)
        return self.build.op("Cast", self, to=dtype)

    def _holds_all_of(self, source: Operand) -> bool:
        """Whether casting the source to this type lost nothing. TensorFlow's sizes are int32, and ONNX's int64."""
        if source.dtype.kind == "bool" or source.dtype.kind == self.dtype.kind != "string":
            return self.dtype.itemsize > source.dtype.itemsize or source.value in self.build.sizes
        return False

    def like(self, number: Any) -> Operand:
        """A constant of the same type."""
        return self.build.constant(number, self.dtype)

    def reshaped(self, sizes: Sequence[Size]) -> Operand:
        """One size may be -1."""
        sizes, shape = list(sizes), self.shape
        fixed = [size for size in sizes if isinstance(size, int)]
        if len(fixed) == len(sizes) - 1 and min(fixed, default=1) > 0:
            sizes = fixed = [size if isinstance(size, int) else -1 for size in sizes]
        if len(fixed) == len(sizes) and shape is not None and None not in shape and math.prod(fixed) < 0:
            rest = math.prod(size or 0 for size in shape) // -math.prod(fixed)
            sizes = fixed = [rest if size == -1 else size for size in fixed]
        wanted = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
        if shape is not None and wanted.count(None) < 2:
            if wanted == shape:
                return self
            if self.order and not self._is_in_order() and without_ones(wanted) == without_ones(shape):
                return self.squeezed(_ones(shape)).unsqueezed(_ones(wanted))
        source = self.stored if self._is_in_order() else self.plain()
        if source.data is not None and None not in wanted:
            return source._derived(Reshaped(source.data, tuple(fixed)), wanted)
        if source.made_by("Reshape") and len(fixed) == len(sizes):
            result = source._input(0).reshaped(sizes)
            if result.value.node.graph is self.build.graph:
                self.build.skipped[result.value] = source.value
            return result
        if shape is not None and self.order is None and 0 not in fixed:  # in ONNX, 0 stands for the input's own size
            copied = [
                0 if axis < len(shape) and same(size, self.size(axis)) else size for axis, size in enumerate(sizes)
            ]
            if len(fixed) < len(sizes) and all(isinstance(size, int) for size in copied):
                return self.build.op("Reshape", source, copied).known(wanted)
        exact = {"allowzero": 1} if len(fixed) < len(sizes) or 0 in fixed else {}
        return self.build.op("Reshape", source, self.build.vector(sizes), **exact).known(wanted)

    def reshaped_as(self, dims: Operand) -> Operand:
        if (listed := dims.listed()) is not None:
            return self.reshaped(listed)
        return self.build.op("Reshape", self, dims.cast(INT64), allowzero=1)

    def unsqueezed(self, axes: Sequence[int]) -> Operand:
        """With new axes of size 1, at these positions of the result."""
        if not axes or self.shape is None:
            return self.build.op("Unsqueeze", self, list(axes)) if axes else self
        rank = self.rank + len(axes)
        new = sorted(range(rank)[axis] for axis in axes)
        old = [axis for axis in range(rank) if axis not in new]
        in_memory = [old[axis] for axis in inverse(self.order or range(self.rank))]
        for axis in new:  # next to its neighbour, so that channels which lie first stay there
            if axis == 1 and 2 in in_memory and self.order is not None:
                in_memory.insert(in_memory.index(2), axis)
            else:
                in_memory.insert(in_memory.index(axis - 1) + 1 if axis else 0, axis)
        places = sorted(in_memory.index(axis) for axis in new)
        shape = list(self.stored.shape or ())
        for place in places:
            shape.insert(place, 1)
        return self.stored._with_ones("Unsqueeze", places, tuple(shape)).transposed(inverse(in_memory))

    def squeezed(self, axes: Sequence[int]) -> Operand:
        if not axes or self.shape is None:
            return self.build.op("Squeeze", self, list(axes)) if axes else self
        places = sorted({self.place(range(self.rank)[axis]) for axis in axes})
        shape = tuple(size for place, size in enumerate(self.stored.shape or ()) if place not in places)
        return self._without(places, self.stored._with_ones("Squeeze", places, shape))

    def _with_ones(self, op: str, places: list[int], shape: PartialShape) -> Operand:
        if self.data is not None:
            return self._derived(Reshaped(self.data, tuple(size or 0 for size in shape)), shape)
        opposite = self.made_by("Squeeze" if op == "Unsqueeze" else "Unsqueeze")
        if opposite and len(opposite.inputs) == 2 and self._input(1).listed() == places:
            return self._input(0).known(shape)
        return self.build.op(op, self, places).known(shape)

    def _without(self, places: Sequence[int], result: Operand) -> Operand:
        """The layout for the result of an op on `stored` that removes the axes at these places."""
        if self.order is None:
            return result
        kept = [place for place in self.order if place not in places]
        return result.transposed([sorted(kept).index(place) for place in kept])

    def reduced(self, op: str, axes: Sequence[int], keep: bool = False, **attrs: Any) -> Operand:
        if not axes:
            return self
        places = sorted({self.place(axis if self.shape is None else range(self.rank)[axis]) for axis in axes})
        result = self.build.op(op, self.stored, places, keepdims=int(keep), **attrs)
        if (shape := self.stored.shape) is not None:
            kept = (place for place in range(self.rank) if keep or place not in places)
            result.known(tuple(1 if place in places else shape[place] for place in kept))
        return result.laid_out_like(self) if keep else self._without(places, result)

    def along(self, op: str, axis: int, **attrs: Any) -> Operand:
        """An op such as Softmax, which works along one axis and keeps the shape."""
        result = self.build.op(op, self.stored, axis=self.place(axis), **attrs)
        return result.known(self.stored.shape).laid_out_like(self)

    def numbered(self) -> Operand:
        """For each element, its position in the flattened tensor."""
        return self.build.range(self.build.op("Size", self.stored)).reshaped_as(self.dims()).known(self.shape)

    def take(self, indices: Size | Sequence[int] | Array, axis: int = 0) -> Operand:
        """As NumPy's take."""
        index = self.build.tensor(indices, INT64)
        index = index if index.dtype in (INT32, INT64) else index.cast(INT64)
        source = self if index.shape is not None and index.rank < 2 else self.plain()
        place = source.place(axis if self.shape is None else range(self.rank)[axis])
        result = self.build.op("Gather", source.stored, index, axis=place)
        if (shape := source.stored.shape) is not None and index.shape is not None:
            result.known((*shape[:place], *index.shape, *shape[place + 1 :]))
        return source._without([place], result) if index.shape == () else result.laid_out_like(source)

    def sliced(self, *cuts: tuple[int, Size, Size] | tuple[int, Size, Size, Size]) -> Operand:
        """Each cut is an axis, a start, a stop and perhaps a step, as in Python. `TO_THE_END` is a stop."""
        if not cuts:
            return self
        axes, starts, stops, steps = zip(*((*cut, 1)[:4] for cut in cuts), strict=True)
        places = [self.place(axis if self.shape is None else range(self.rank)[axis]) for axis in axes]
        stepping = [] if all(same(step, 1) for step in steps) else [self.build.vector(steps)]
        bounds = [self.build.vector(starts), self.build.vector(stops), places, *stepping]
        result = self.build.op("Slice", self.stored, *bounds)
        if self.stored.shape is not None:
            shape = list(self.stored.shape)
            for place, *parts in zip(places, starts, stops, steps, strict=True):
                size, is_fixed = shape[place], all(isinstance(part, int) for part in parts)
                shape[place] = len(range(size)[slice(*parts)]) if size is not None and is_fixed else None
            result.known(tuple(shape))
        return result.laid_out_like(self)

    def padded(self, widths: Sequence[Sequence[Size]], value: Any = 0, mode: str = "constant") -> Operand:
        """`widths` has the amounts before and after, for each axis."""
        if all(same(width, 0) for pair in widths for width in pair):
            return self
        self.known((None,) * len(widths))
        pairs = [widths[axis] for axis in inverse(self.order or range(len(widths)))]
        amounts = self.build.vector([pair[side] for side in (0, 1) for pair in pairs])
        filling = [] if same(value, 0) else [self.build.tensor(value, self.dtype)]
        result = self.build.op("Pad", self.stored, amounts, *filling, **({} if mode == "constant" else {"mode": mode}))
        shape = tuple(map(_padded_size, self.stored.shape or (None,) * len(pairs), pairs))
        return result.known(shape).laid_out_like(self)


def same(a: object, b: object) -> bool:
    """Whether two sizes are known to be equal."""
    if isinstance(a, Operand) and isinstance(b, Operand):
        return a.value is b.value
    return isinstance(a, (int, float)) and isinstance(b, (int, float)) and a == b


def _padded_size(size: int | None, widths: Sequence[Size]) -> int | None:
    before, after = widths
    return size + before + after if size is not None and isinstance(before, int) and isinstance(after, int) else None


def _ones(shape: PartialShape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size == 1]
