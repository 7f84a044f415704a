"""The values of a cell's weights, from wherever their gates lie. A kernel keeps the few bits that it is stored in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache

from tfckpt._graph.graph import Node
from tfckpt._layers.recognise.views import Piece, View
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.quantized import Dequantized, Quantization, Widened

#: Gives an array in the shape of a constant's data.
_Reading = Callable[[Data], Array]


def _part(piece: Piece, array: Array) -> Array:
    """The node of a partitioned variable holds only its own slice."""
    stored = piece.weight.node.stored
    starts = [start for start, _ in stored.slice.extents] if stored and stored.slice else [0] * array.ndim
    bounds = zip(piece.box, starts, strict=True)
    return array[tuple(slice(first - start, last - start) for (first, last), start in bounds)]


def _values(views: Iterable[View], read: _Reading = lambda data: data.load()) -> list[Array]:
    """The views are exact, and of constants."""

    @cache
    def whole(node: Node) -> Array:
        return read(node.attrs["value"])

    found = []
    for view in views:
        found.append(np.zeros(view.shape, np.float32))
        for piece in view.pieces:
            found[-1][piece.place] = _part(piece, whole(piece.weight.node)).transpose(piece.order).reshape(piece.shape)
    return found


def bias_of(views: Iterable[View], start: Array | float = 0.0) -> Array:
    """The sum of these vectors."""
    return np.asarray(sum((values.reshape(-1) for values in _values(views)), start), np.float32)


def _as_stored(data: Data) -> Array:
    assert isinstance(data, Dequantized | Widened)
    return data.source.load()


def _for_each_element(field: str) -> _Reading:
    """`field` is one of a `Quantization`."""

    def read(data: Data) -> Array:
        assert isinstance(data, Dequantized)
        shape = [-1 if axis == data.quantization.axis else 1 for axis in range(len(data.shape))]
        return np.broadcast_to(np.reshape(getattr(data.quantization, field), shape), data.shape)

    return read


def kernel_of(gates: Sequence[View]) -> Data:
    """Each gate's matrix is [in, units], and the kernel is [gates * units, in]."""

    def joined(*read: _Reading) -> Array:
        return np.concatenate([values.T for values in _values(gates, *read)])

    sources = [piece.weight.node.attrs["value"] for view in gates for piece in view.pieces]
    forms = {(type(data), data.source.dtype if isinstance(data, Dequantized | Widened) else None) for data in sources}
    (kind, dtype), *others = forms
    if not others and dtype and kind is Widened:
        return Widened(InMemory(joined(_as_stored).astype(dtype.numpy)))
    if not others and dtype and kind is Dequantized and dtype.itemsize == 1:
        scales, zero_points = (joined(_for_each_element(field)) for field in ("scales", "zero_points"))
        if (scales == scales[:, :1]).all() and (zero_points == zero_points[:, :1]).all():
            by_row = Quantization(tuple(scales[:, 0].tolist()), tuple(map(int, zero_points[:, 0])), 0)
            return Dequantized(InMemory(joined(_as_stored).astype(dtype.numpy)), by_row)
    return InMemory(joined())
