"""Linear equations, inverses and determinants."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.matrices import offsets, turned
from tfckpt._translate.primitives.op_types import FLOAT32, FLOAT64
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import lowers


@lowers("MatrixInverse MatrixSolve MatrixTriangularSolve")
def _solve(build: OpBuilder, node: Node, matrix: Operand, sides: Operand | None = None) -> Operand:
    dtype = matrix.dtype
    if sides is None:
        sides = offsets(build, matrix.size(-1), matrix.size(-1)).equals(0)
    matrix, sides = (x.cast(FLOAT64 if dtype == FLOAT64 else FLOAT32) for x in (matrix, sides))
    matrix, rank = turned(matrix) if node.attrs["adjoint"] else matrix, max(matrix.rank, sides.rank)
    sides = sides.apply("Expand", [*matrix.sizes()[:-2], 1, 1]).known((None,) * rank)
    if "lower" not in node.attrs:
        return build.op("_Solve", matrix, sides).cast(dtype)
    lower = bool(node.attrs["lower"]) != bool(node.attrs["adjoint"])
    return build.op("_SolveTriangular", matrix, sides, lower=lower).cast(dtype)


@lowers("MatrixDeterminant")
def _determinant(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return x.apply("Det")
