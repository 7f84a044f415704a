"""Linear equations, inverses and determinants. ONNX has no op that solves, so these are loops over the rows."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.checks import checked
from tfckpt._translate.onnx.lowerings.matrices import offsets, turned
from tfckpt._translate.onnx.op_types import FLOAT32, FLOAT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import TO_THE_END, Operand


def _eliminated(wide: Operand) -> tuple[Operand, Operand, Operand]:
    """Gaussian elimination, with the largest pivot of each column. The matrix may have more columns than rows.

    Gives the upper triangle, the sum of the sizes of what was subtracted from each element, and -1 for an odd number of
    swaps or else 1.
    """
    build, rank, size = wide.build, wide.rank, wide.size(-2)
    rows = build.range(size).unsqueezed([1])

    def eliminate(turn: Operand, matrix: Operand, subtracted: Operand, sign: Operand) -> list[Operand]:
        here, matrix, subtracted = turn.unsqueezed([0]), matrix.known((None,) * rank), subtracted.known((None,) * rank)
        sizes = matrix.take(here, -1).apply("Abs")
        candidates = build.where(rows < turn, -1, build.where(sizes.apply("IsNaN"), math.inf, sizes))
        best = build.op("ArgMax", candidates, axis=rank - 2).known((None,) * rank)
        order = build.where(rows.equals(turn), best, build.where(rows.equals(best), turn, rows))
        order = order.apply("Expand", matrix.dims())
        matrix, subtracted = (
            build.op("GatherElements", x, order, axis=rank - 2).known((None,) * rank) for x in (matrix, subtracted)
        )
        row, column = matrix.take(here, -2), matrix.take(here, -1)
        change = build.where((rows > turn) & ~column.equals(0), column / row.take(here, -1) * row, 0)
        return [matrix - change, subtracted + change.apply("Abs"), build.where(best.equals(turn), sign, -sign)]

    starts = [wide, build.filled(wide.dims(), 0, wide.dtype), build.filled([*wide.sizes()[:-2], 1, 1], 1, wide.dtype)]
    upper, subtracted, sign = (x.known((None,) * rank) for x in build.repeated(size, starts, eliminate))
    return upper, subtracted, sign


def _pivots(x: Operand) -> Operand:
    return x.build.where(offsets(x.build, x.size(-2), x.size(-1)).equals(0), x, 0).reduced("ReduceSum", [-1])


def _substituted(triangle: Operand, sides: Operand, lower: bool) -> Operand:
    """Only the triangle of the matrix is read."""
    build, rank, size = sides.build, sides.rank, triangle.size(-2)
    rows = build.range(size).unsqueezed([1])

    def substitute(turn: Operand, rest: Operand) -> list[Operand]:
        place = turn if lower else size - 1 - turn
        here, rest = place.unsqueezed([0]), rest.known((None,) * rank)
        column = triangle.take(here, -1)
        found = rest.take(here, -2) / column.take(here, -2)
        rest = build.where(rows > place if lower else rows < place, rest - column * found, rest)
        return [build.where(rows.equals(place), found, rest)]

    return build.repeated(size, [sides], substitute)[0].known((None,) * rank)


def _solved(matrix: Operand, sides: Operand) -> Operand:
    """A pivot that is no more than the rounding of what was subtracted from it counts as zero."""
    build = matrix.build
    if build.for_training:
        return build.op("_Solve", matrix, sides)
    upper, subtracted, _ = _eliminated(build.concat([matrix, sides], matrix.rank - 1))
    usable = _pivots(upper).apply("Abs") > _pivots(subtracted) * (2 * float(np.finfo(matrix.dtype.numpy).eps))
    upper = checked(upper, ~usable, "was given a matrix that has no inverse")
    return _substituted(upper, upper.sliced((-1, matrix.size(-1), TO_THE_END)), lower=False)


@lowers("MatrixInverse MatrixSolve MatrixTriangularSolve")
def _solve(build: OnnxBuilder, node: Node, matrix: Operand, sides: Operand | None = None) -> Operand:
    dtype = matrix.dtype
    if sides is None:
        sides = offsets(build, matrix.size(-1), matrix.size(-1)).equals(0)
    matrix, sides = (x.cast(FLOAT64 if dtype == FLOAT64 else FLOAT32) for x in (matrix, sides))
    matrix, rank = turned(matrix) if node.attrs["adjoint"] else matrix, max(matrix.rank, sides.rank)
    sides = sides.apply("Expand", [*matrix.sizes()[:-2], 1, 1]).known((None,) * rank)
    if "lower" not in node.attrs:
        return _solved(matrix, sides).cast(dtype)
    lower = bool(node.attrs["lower"]) != bool(node.attrs["adjoint"])
    if build.for_training:
        return build.op("_SolveTriangular", matrix, sides, lower=lower).cast(dtype)
    return _substituted(matrix, sides, lower).cast(dtype)


@lowers("MatrixDeterminant")
def _determinant(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    if x.dtype != FLOAT64 or build.for_training:
        return build.op("Det", x)
    upper, _, sign = _eliminated(x)
    return _pivots(upper).reduced("ReduceProd", [-1]) * sign.squeezed([-2, -1])
