"""Linear equations, inverses and determinants. ONNX has no op that solves, so these are loops over the rows."""

from __future__ import annotations

import math

from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import FLOAT64
from tfckpt._translate.onnx.expansions.table import expands
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked
from tfckpt._translate.primitives.lowerings.matrices import offsets
from tfckpt._translate.primitives.operand import TO_THE_END, Operand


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


@expands("_SolveTriangular")
def _substituted(build: OpBuilder, op: str, triangle: Operand, sides: Operand, lower: bool) -> Operand:
    """Only the triangle of the matrix is read."""
    rank, size = sides.rank, triangle.size(-2)
    rows = build.range(size).unsqueezed([1])

    def substitute(turn: Operand, rest: Operand) -> list[Operand]:
        place = turn if lower else size - 1 - turn
        here, rest = place.unsqueezed([0]), rest.known((None,) * rank)
        column = triangle.take(here, -1)
        found = rest.take(here, -2) / column.take(here, -2)
        rest = build.where(rows > place if lower else rows < place, rest - column * found, rest)
        return [build.where(rows.equals(place), found, rest)]

    return build.repeated(size, [sides], substitute)[0].known((None,) * rank)


@expands("_Solve")
def _solved(build: OpBuilder, op: str, matrix: Operand, sides: Operand) -> Operand:
    """A pivot that is no more than the rounding of what was subtracted from it counts as zero."""
    upper, subtracted, _ = _eliminated(build.concat([matrix, sides], matrix.rank - 1))
    usable = _pivots(upper).apply("Abs") > _pivots(subtracted) * (2 * float(np.finfo(matrix.dtype.numpy).eps))
    upper = checked(upper, ~usable, "was given a matrix that has no inverse")
    return build.op("_SolveTriangular", upper, upper.sliced((-1, matrix.size(-1), TO_THE_END)), lower=False)


@expands("Det")
def _determinant(build: OpBuilder, op: str, x: Operand) -> Operand:
    if x.dtype != FLOAT64:
        return x.apply(op)
    upper, _, sign = _eliminated(x)
    return _pivots(upper).reduced("ReduceProd", [-1]) * sign.squeezed([-2, -1])
