"""The tensors of the new model, and adding a layer or an operation to it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from tfckpt._export.keras.calls import KerasTensor, NewCall, NewLayer, layer, operation
from tfckpt._export.keras_graph.sizes import FreeSize, Length, covered
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, InMemory, Reshaped
from tfckpt._translate.primitives.operand import TO_THE_END
from tfckpt._translate.primitives.table import Untranslatable

T = TypeVar("T")

#: A table of floats with more elements goes into the weights file, and not into the config.
_MOST_IN_CONFIG = 512
#: No constant is worked out, or written into the config, if it has more elements.
MOST_FOLDED = 1 << 20
_INT32 = range(-(1 << 31), 1 << 31)


@dataclass(frozen=True, eq=False)
class NewTensor:
    """A tensor that depends on an input. It has the attributes of an array, so that either can be asked for them."""

    keras: KerasTensor
    #: What `working_type` gives.
    dtype: np.dtype[Any]
    #: A size is a number only if Keras works that number out as it loads the model.
    shape: tuple[Length, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)


#: A constant is an array. One that holds a `FreeSize` is an array of objects.
Item: TypeAlias = "NewTensor | Array"


def working_type(name: str) -> np.dtype[Any]:
    """Keras computes in 32 bits, whatever it is given. Of the unsigned types, PyTorch computes only in uint8."""
    if name in ("int64", "uint16"):
        return np.dtype("int32")
    if "float" in name:
        return np.dtype("float32")
    if name not in ("bool", "uint8", "int8", "int16", "int32"):
        raise Untranslatable(f"on {name} values")
    return np.dtype(name)


def type_of(item: Item) -> np.dtype[Any]:
    return np.dtype("int32") if item.dtype == object else working_type(item.dtype.name)


def in_working_type(array: Array) -> Array:
    """Integers keep their type until they are written."""
    if "float" not in array.dtype.name:
        return array
    with np.errstate(over="ignore"):
        narrow = array.astype(np.float32)
    if array.dtype == np.float64 and (np.isinf(narrow) != np.isinf(array)).any():
        raise Untranslatable("with a number beyond the range of float32")
    return narrow


def as_typed(number: float) -> float:
    """The shortest number that is the same in float32."""
    return float(str(np.float32(number)))


def layer_name(parts: Iterable[str]) -> str:
    """A name that every backend takes."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", "_".join(parts)).lstrip("_") or "layer"


class Workbench:
    """What all rules share. Keras drops a call that has only constants, so `tensor` makes those depend on an input."""

    def __init__(self) -> None:
        #: What the layers that are added now are named after, and whether that needs no word for their kind.
        self.scope, self.is_named = "", False
        self.inputs: list[NewTensor] = []
        #: Whether what is added now runs even where TensorFlow would have left it out. Then it must not fail.
        self.may_be_idle = False
        #: The calls that go by `training`, and those that are always on.
        self.switching: list[NewCall] = []
        self.forced: list[NewCall] = []
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def name(self, word: str) -> str:
        said = self.scope.lower().replace("_", "")
        return self.scope if self.is_named or word.replace("_", "") in said else layer_name([self.scope, word])

    # Calls

    def result(self, keras: KerasTensor, dtype: Any, shape: Sequence[Length | frozenset[Length] | None]) -> NewTensor:
        """None stands for a new free size, and a set for one that is broadcast from these."""

        def measured(axis: int, size: Length | frozenset[Length] | None) -> Length:
            if size is not None and not isinstance(size, frozenset):
                return size if isinstance(size, FreeSize) else int(size)
            return FreeSize.new(lambda: self._zeros_along(tensor, axis), size or ())

        tensor = NewTensor(keras, np.dtype(dtype), tuple(measured(axis, size) for axis, size in enumerate(shape)))
        return tensor

    def call(self, new: NewLayer, args: Sequence[Any], shape: Sequence[Any], dtype: Any, **kwargs: Any) -> NewTensor:
        """A layer takes no constants. An operation does, but for the first if it has nothing else."""
        if not new.is_operation:
            args = [[*map(self.tensor, arg)] if isinstance(arg, list) else self.tensor(arg) for arg in args]
        elif not any(isinstance(part, NewTensor) for arg in args for part in (arg if isinstance(arg, list) else [arg])):
            first = [*map(self.tensor, args[0])] if isinstance(args[0], list) else self.tensor(args[0])
            args = [first, *args[1:]]
        given = {name: self._argument(arg) for name, arg in kwargs.items()}
        return self.result(new(*map(self._argument, args), **given), dtype, shape)

    def op(
        self, kind: str, *args: Any, shape: Sequence[Any] | None = None, dtype: Any = None, **config: Any
    ) -> NewTensor:
        """The shape and the dtype are those of the first argument, unless they are given."""
        new = operation(kind, layer_name([self.scope, kind]), **config)
        return self.call(new, args, args[0].shape if shape is None else shape, dtype or type_of(args[0]))

    def layer(self, kind: str, word: str, x: Any, shape: Sequence[Any] | None = None, **config: Any) -> NewTensor:
        """One that has no weights. `x` may be a list."""
        first = x[0] if isinstance(x, list) else x
        new = layer(kind, self.name(word), **config)
        return self.call(new, [x], first.shape if shape is None else shape, type_of(first))

    def cast(self, x: Item, dtype: str) -> NewTensor:
        new = operation("Cast", layer_name([self.scope, "Cast"]), dtype=dtype)
        return self.call(new, [x], x.shape, working_type(dtype))

    def _argument(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self._argument(part) for part in item]
        if isinstance(item, np.ndarray):
            is_large = item.dtype.kind == "f" and item.size > _MOST_IN_CONFIG
            item = self.tensor(item) if is_large or item.dtype == object or not item.size else _narrowed(item)
        return item.keras if isinstance(item, NewTensor) else item

    # Constants as tensors

    def _zeros_along(self, x: NewTensor, axis: int) -> NewTensor:
        """The other axes may be empty, unless their sizes are fixed."""
        summed = [other for other, size in enumerate(x.shape) if other != axis and not (isinstance(size, int) and size)]
        key = [slice(None) if other == axis else slice(1) if other in summed else 0 for other in range(x.ndim)]
        kept = sorted([axis, *summed])
        part = (
            self.op("GetItem", x, key, shape=[x.shape[axis] if own == axis else None for own in kept]) if key[1:] else x
        )
        zeros = self.cast(self.op("ZerosLike", part), "int32")
        if not summed:
            return zeros
        return self.op("Sum", zeros, shape=[x.shape[axis]], axis=[kept.index(other) for other in summed])

    @cached_property
    def zero(self) -> NewTensor:
        """An int32 scalar, from the input that has the fewest elements to go through."""
        x = min(self.inputs, key=lambda x: math.prod(size if isinstance(size, int) else 64 for size in x.shape))
        zeros = self.cast(self.op("ZerosLike", x), "int32")
        return self.op("Sum", zeros, shape=()) if x.ndim else zeros

    def rows_of(self, table: NewLayer) -> NewTensor:
        """All that an Embedding holds."""
        rows, width = table.config["input_dim"], table.config["output_dim"]
        if rows <= _MOST_IN_CONFIG:
            return self.call(table, [np.arange(rows)], [rows, width], "float32")
        ones = self.op("Repeat", np.ones(1, np.int32), shape=[rows], repeats=rows, axis=0)
        return self.call(table, [self.op("Subtract", self.op("Cumsum", ones, axis=0), 1)], [rows, width], "float32")

    def held(self, data: Data, name: str, trainable: bool) -> NewTensor:
        """A tensor of the weights file. It is the table of an Embedding, since Keras has no layer for a variable."""
        rows, width = data.shape if len(data.shape) == 2 else (1, data.size)
        new = layer("Embedding", name, input_dim=rows, output_dim=width, trainable=trainable, dtype="float32")
        new.weights["vars/0"] = data if data.shape == (rows, width) else Reshaped(data, (rows, width))
        if len(data.shape) == 2:
            return self.rows_of(new)
        row = self.call(new, [self.zero], [width], "float32")
        return row if len(data.shape) == 1 else self.op("Reshape", row, shape=data.shape, newshape=list(data.shape))

    def tensor(self, item: Item) -> NewTensor:
        if isinstance(item, NewTensor):
            return item
        if item.dtype == object:
            return self._sizes_as_tensor(item)
        if item.dtype.kind == "f" and item.size > _MOST_IN_CONFIG:
            array = item
            return self.once(id(array), lambda: (array, self.held(InMemory(array), self.name("constant"), False)))[1]
        dtype = type_of(item)
        if not item.size:  # JSON would lose its shape
            some = self.tensor(np.zeros([size or 1 for size in item.shape], dtype))
            return self.op("GetItem", some, [slice(size) for size in item.shape], shape=item.shape)
        zero = self.zero if dtype == np.int32 else self.once(dtype, lambda: self.cast(self.zero, dtype.name))
        return self.op("LogicalOr" if dtype == np.bool_ else "Add", zero, item, shape=item.shape)

    def _sizes_as_tensor(self, sizes: Array) -> NewTensor:
        """The values of an array that holds free sizes."""
        numbers = [self.number(size) for size in sizes.flat]
        if not sizes.ndim:
            return numbers[0]
        vector = self.op("Stack", numbers, shape=[sizes.size], dtype="int32", axis=0)
        return vector if sizes.ndim == 1 else self.op("Reshape", vector, shape=sizes.shape, newshape=list(sizes.shape))

    def number(self, size: Length) -> NewTensor:
        """A size as an int32 scalar."""
        if not isinstance(size, FreeSize):
            return self.tensor(np.array(size, np.int32))
        return self.once(("number", size), lambda: self._counted(size))

    def _counted(self, size: FreeSize) -> NewTensor:
        if unknown := size.unknown:
            return self.op("Sum", self.op("OnesLike", self.once(unknown, unknown.ruler)), shape=())
        total = None
        for term, factor in size.terms:
            product: Any = None if factor == 1 and term else np.array(factor)
            for count in (self.number(FreeSize.of(unknown)) for unknown in term):
                product = count if product is None else self.op("Multiply", count, product)
            total = product if total is None else self.op("Add", product, total)
        assert isinstance(total, NewTensor)
        return total


def _narrowed(array: Array) -> Array:
    dtype = type_of(array)
    if array.size > MOST_FOLDED:
        raise Untranslatable(f"with a constant of more than {MOST_FOLDED:,} integers")
    if array.dtype == np.int64:
        array = np.where(array == TO_THE_END, _INT32[-1], array)
    if array.dtype.kind == "i" and not (int(array.min()) in _INT32 and int(array.max()) in _INT32):
        raise Untranslatable("with a number beyond 32 bits")
    return array.astype(dtype)


def broadcast_shape(*shapes: Sequence[Length]) -> list[Any]:
    """For `Workbench.result`."""
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True)
    return [_broadcast([size for size in column if size != 1]) for column in columns]


def _broadcast(sizes: list[Length]) -> Length | frozenset[Length]:
    fixed = {size for size in sizes if isinstance(size, int)}
    if len(fixed) > 1:
        raise ValueError(f"the sizes {sorted(fixed)} do not broadcast")
    if fixed or not sizes:
        return min(fixed, default=1)
    every = frozenset[Length]().union(*map(covered, sizes))
    return next((size for size in sizes if covered(size) == every), every)
