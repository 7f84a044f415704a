"""The old home of these names."""

from tfckpt._graph.ops.kernels import MOST_ELEMENTS, MOVES, can_evaluate, evaluate
from tfckpt._graph.ops.slices import strided_index

__all__ = ["MOST_ELEMENTS", "MOVES", "can_evaluate", "evaluate", "strided_index"]
