"""`Tensor`: the public face of one named array."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Region, Shape, whole

Role: TypeAlias = Literal["weight", "optimizer", "average", "other"]


class Binding(NamedTuple):
    """What a checkpoint key is to the model."""

    role: Role
    #: The variable's own name, where the key is an object path.
    variable: str | None = None
    #: The key of the variable that this is a slot or an average of.
    owner: str | None = None
    #: The own name was made from a layer's class and position, so it may be another layer's real name.
    by_position: bool = False
    #: What a slot's entries start from, where the format tells and the name does not.
    initial: float | None = None


class Binder(Protocol):
    def binding(self, key: str) -> Binding: ...


class Tensor:
    """An immutable, picklable description of one array. No values are read until they are asked for.

    `np.asarray(tensor)` reads all of it and verifies its checksum. `tensor[...]` reads only the region
    that the index spans; a checksum covers a whole tensor, so a part of one is not verified.
    """

    __slots__ = ("_binder", "_bound", "_data", "_name")

    def __init__(self, name: str, data: Data, binder: Binder | Binding) -> None:
        self._name, self._data, self._binder = name, data, binder
        self._bound: Binding | None = None

    @property
    def _binding(self) -> Binding:
        if self._bound is None:
            self._bound = self._binder if isinstance(self._binder, Binding) else self._binder.binding(self._name)
        return self._bound

    @property
    def name(self) -> str:
        """The key in the checkpoint."""
        return self._name

    @property
    def shape(self) -> Shape:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return len(self._data.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._data.size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy dtype; `object` for strings."""
        return self._data.dtype.numpy

    @property
    def tf_dtype(self) -> str:
        """TensorFlow's name for the dtype, such as `float32`, `qint8` or `string`."""
        return self._data.dtype.name

    @property
    def nbytes(self) -> int:
        """The size of the values; for strings and variants, as stored."""
        return self._data.nbytes

    @property
    def stored_as(self) -> str | None:
        """How a quantized or sparse tensor is held in its file, such as `int8 per channel`. None for any other."""
        return self._data.stored_as

    @property
    def role(self) -> Role:
        """`weight` (all that inference needs), `optimizer`, `average` or `other`."""
        return self._binding.role

    @property
    def variable(self) -> str | None:
        """The variable's own name, where the key is a TF2 object path."""
        return self._binding.variable

    @property
    def owner(self) -> str | None:
        """The key of the variable that this is an optimizer slot or a moving average of."""
        return self._binding.owner

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor is read from a file, so it cannot be viewed without a copy")
        array = self._data.load()
        return array if dtype is None else array.astype(dtype, copy=False)

    def numpy(self) -> Any:
        """The values, as in TensorFlow: an array, or a NumPy scalar or `bytes` for a tensor of rank 0."""
        array = self._data.load()
        return array if array.ndim else array[()]

    def _only_value(self) -> Any:
        if self.size != 1:
            raise TypeError(f"{self._name!r} has the shape {list(self.shape)}, so it is not one number")
        return self._data.load().item()

    def __int__(self) -> int:
        return int(self._only_value())

    def __float__(self) -> float:
        return float(self._only_value())

    def __complex__(self) -> complex:
        return complex(self._only_value())

    def __getitem__(self, index: Any) -> Any:
        region, within = _split_index(index, self.shape)
        return (self._data.load() if region == whole(self.shape) else self._data.read(region))[within]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self._name, self._data, self._binding)

    def __repr__(self) -> str:
        return f"<Tensor {self._name!r} {self.tf_dtype} {list(self.shape)}>"


def _split_index(index: Any, shape: Shape) -> tuple[Region, Any]:
    """The smallest region that holds what a NumPy index selects, and the index within that region."""
    items = index if isinstance(index, tuple) else (index,)
    simple = (slice, type(None), type(...))
    if any(not isinstance(item, simple) and np.asarray(item).dtype.kind not in "iu" for item in items):
        return whole(shape), index  # masks, and mistakes that NumPy explains best
    spare = len(shape) - sum(item is not None and item is not ... for item in items)
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"too many indices for a tensor of shape {list(shape)}")
    region, within, axis = list(whole(shape)), [], 0
    for item in items:
        if item is None or item is ...:
            axis += spare if item is ... else 0
        else:
            region[axis], item = _narrow(item, shape[axis], axis)
            axis += 1
        within.append(item)
    return tuple(region), tuple(within)


def _narrow(item: Any, size: int, axis: int) -> tuple[tuple[int, int], Any]:
    if isinstance(item, slice):
        chosen = range(size)[item]
        if not chosen:
            return (0, 0), slice(None)
        low, high = sorted((chosen[0], chosen[-1]))
        return (low, high + 1), slice(None, None, chosen.step)
    positions = np.asarray(item).astype(np.int64)
    if not positions.size:
        return (0, 0), positions
    if positions.min() < -size or positions.max() >= size:
        raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
    positions = positions % size
    low = int(positions.min())
    return (low, int(positions.max()) + 1), positions - low if positions.ndim else 0
