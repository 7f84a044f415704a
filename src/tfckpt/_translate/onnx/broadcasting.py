"""Tensors that meet in one elementwise op."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.shapes import PartialShape
from tfckpt._translate.onnx.tensor import Operand, Order, inverse, without_ones


def in_one_layout(
    tensors: Sequence[Operand | None], broadcast: bool = True
) -> tuple[list[Operand | None], Order | None]:
    """Tensors that broadcast together, as they would lie in one layout, and that layout's order."""
    given = [x for x in tensors if x is not None]
    if all(x.order is None for x in given) or any(x.shape is None for x in given):
        return list(tensors), None
    rank = max(x.rank for x in given)
    owing = [x for x in given if x.order is not None and x.rank == rank and x.data is None]
    if not owing:
        return list(tensors), None
    order = max(owing, key=lambda x: len(without_ones(x.shape or ()))).order
    assert order is not None

    def laid_out(x: Operand) -> Operand:
        if not without_ones(x.shape or ()):
            return x.stored
        turned = x.unsqueezed(range(rank - x.rank)).transposed(inverse(order)).plain()
        if turned.data is None or not broadcast:
            return turned
        leading = next(axis for axis, size in enumerate(turned.data.shape) if size != 1)
        return turned.squeezed(range(leading))

    return [None if x is None else laid_out(x) for x in tensors], order


def broadcast_shape(tensors: Sequence[Operand | None]) -> PartialShape | None:
    given = [x.shape for x in tensors if x is not None]
    shapes = [shape for shape in given if shape is not None]
    if len(shapes) < len(given):
        return None
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(
        next((size for size in column if size not in (1, None)), None if None in column else 1) for column in columns
    )
