"""Linear equations, inverses and determinants."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.matrices import offsets, turned
from tfckpt._translate.onnx.op_types import FLOAT32, FLOAT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand


@lowers("MatrixInverse MatrixSolve MatrixTriangularSolve")
def _solve(build: OnnxBuilder, node: Node, matrix: Operand, sides: Operand | None = None) -> Operand:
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
def _determinant(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    return x.apply("Det")
