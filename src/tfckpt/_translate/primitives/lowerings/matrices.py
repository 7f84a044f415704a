"""Matrix products, linear equations, and the diagonals and triangles of matrices."""

from __future__ import annotations

import math
import string
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._layers.recognise.linear import spelled_out
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lower import Complex
from tfckpt._translate.primitives.operand import Operand, Size
from tfckpt._translate.primitives.table import Untranslatable, lowers


def turned(x: Operand) -> Operand:
    return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _product(a: Operand, b: Operand) -> Operand:
    matrices = a.shape is not None and b.shape is not None and a.rank == b.rank == 2 and a.dtype.kind == "float"
    if matrices and (a.order or b.order):  # Gemm turns a matrix for nothing, so a tied weight is stored once
        return a.build.op("Gemm", a.stored, b.stored, transA=int(bool(a.order)), transB=int(bool(b.order)))
    return a.build.op("MatMul", a, b).known((a.shape[0], b.shape[1]) if matrices and a.shape and b.shape else None)


@lowers("MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", takes_anything=True)
def _matmul(build: OpBuilder, node: Node, a: Any, b: Any) -> Operand | Complex:
    batched, dtype = node.op.startswith("Batch"), node.outputs[0].dtype

    def prepared(x: Operand, turn: bool) -> Operand:
        x = x if batched else x.known((None, None))
        x = x.cast(dtype) if dtype is not None and dtype.kind != "complex" else x
        return turned(x) if turn else x

    turns = [node.attrs[name] for name in (("adj_x", "adj_y") if batched else ("transpose_a", "transpose_b"))]
    if not isinstance(a, Complex):
        return _product(prepared(a, turns[0]), prepared(b, turns[1]))
    a, b = (
        Complex(prepared(x.real, turn), prepared(-x.imaginary if turn and batched else x.imaginary, turn))
        for x, turn in zip((a, b), turns, strict=True)
    )
    real = _product(a.real, b.real) - _product(a.imaginary, b.imaginary)
    return Complex(real, _product(a.real, b.imaginary) + _product(a.imaginary, b.real))


def _as_matmul(a: Operand, b: Operand, first: str, second: str, result: str) -> Operand:
    """Every runtime has a fast MatMul, and few have a fast Einsum."""
    shared = [letter for letter in result if letter in first and letter in second]
    summed = [letter for letter in first if letter in second and letter not in result]
    rows, columns = [x for x in first if x not in second], [x for x in second if x not in first]

    def sizes(x: Operand, term: str, letters: list[str]) -> list[Size]:
        return [x.size(term.index(letter)) for letter in letters]

    def arranged(x: Operand, term: str, kept: list[str], *groups: list[str]) -> Operand:
        moved = x.transposed([term.index(letter) for group in (kept, *groups) for letter in group])
        if all(len(group) == 1 for group in groups):
            return moved
        return moved.reshaped([*sizes(x, term, kept), *(math.prod(sizes(x, term, group)) for group in groups)])

    left = arranged(a, first, shared, rows, summed) if shared or not rows else arranged(a, first, rows, summed)
    product = a.build.op("MatMul", left, arranged(b, second, shared, summed, columns))
    width = math.prod(sizes(b, second, columns))
    product.known((*[None] * (left.rank - 1), width if isinstance(width, int) else None))
    if len(columns) != 1 or (len(rows) != 1 and (shared or not rows)):
        outer = [product.size(axis) for axis in range(len(shared))]
        row_sizes = [product.size(axis) for axis in range(len(rows))] if not shared else sizes(a, first, rows)
        product = product.reshaped([*outer, *row_sizes, *sizes(b, second, columns)])
    return product.transposed([[*shared, *rows, *columns].index(letter) for letter in result])


@lowers("Einsum XlaEinsum")
def _einsum(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    equation = node.attrs["equation"]
    if "..." in equation and any(x.shape is None for x in inputs):
        return build.op("Einsum", *inputs, equation=equation)
    terms, result = spelled_out(equation, [len(x.shape or ()) for x in inputs])
    if len(set(result)) < len(result):
        raise Untranslatable("whose result repeats a letter")
    if any(len(set(term)) < len(term) for term in terms):
        lower = dict(zip(dict.fromkeys("".join(terms)), string.ascii_lowercase, strict=False))
        return build.op("Einsum", *inputs, equation=f"{','.join(terms)}->{result}".translate(str.maketrans(lower)))
    operands = []
    for number, (x, term) in enumerate(zip(inputs, terms, strict=True)):
        others = result + "".join(terms[:number] + terms[number + 1 :])
        lone = [axis for axis, letter in enumerate(term) if letter not in others]
        operands.append(x.known((None,) * len(term)).reduced("ReduceSum", lone, _exact=True))
        terms[number] = "".join(letter for letter in term if letter in others)
    if len(operands) == 1:
        return operands[0].transposed([terms[0].index(letter) for letter in result])
    return _as_matmul(operands[0], operands[1], terms[0], terms[1], result)


def offsets(build: OpBuilder, rows: Size, columns: Size) -> Operand:
    """For each element of a matrix, how far it lies to the right of the diagonal."""
    return build.range(columns) - build.range(rows).unsqueezed([1])


@lowers("MatrixBandPart BatchMatrixBandPart", linear=True)
def _band(build: OpBuilder, node: Node, x: Operand, below: Operand, above: Operand) -> Operand:
    for reach, upper, sign in ((below.number(), 1, -1), (above.number(), 0, 1)):
        if isinstance(reach, Operand):  # a negative number keeps the whole triangle
            reach = build.where(reach < 0, x.size(-1) + x.size(-2), reach)
        if isinstance(reach, Operand) or reach >= 0:
            x = build.op("Trilu", x, sign * reach, upper=upper).known(x.shape)
    return x


def _main_diagonal_only(offset: Operand | None) -> None:
    if offset is not None and any(offset.reshaped([-1]).fixed("diagonal")):
        raise Untranslatable("for another diagonal than the main one")


@lowers("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _from_diagonal(build: OpBuilder, node: Node, x: Operand, offset: Operand | None = None, *rest: Operand) -> Operand:
    _main_diagonal_only(offset)
    size, filling = x.size(-1), rest[2] if rest else x.like(0)
    square = build.where(offsets(build, size, size).equals(0), x.unsqueezed([-1]), filling)
    if not rest or all(isinstance(given := count.number(), int) and given < 0 for count in rest[:2]):
        return square
    extra = [(0, build.maximum(count.number() - size, 0)) for count in rest[:2]]
    return square.padded([*[(0, 0)] * (square.rank - 2), *extra], filling)


def _diagonal_of(x: Operand) -> Operand:
    rows, columns = x.size(-2), x.size(-1)
    positions = x.build.range(x.build.minimum(rows, columns)) * (columns + 1)
    return x.reshaped([*x.sizes()[:-2], rows * columns]).take(positions, -1)


@lowers("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _diagonal(build: OpBuilder, node: Node, x: Operand, offset: Operand | None = None, *_: Operand) -> Operand:
    _main_diagonal_only(offset)
    return _diagonal_of(x)


@lowers("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _with_diagonal(build: OpBuilder, node: Node, x: Operand, values: Operand, offset: Operand | None = None) -> Operand:
    _main_diagonal_only(offset)
    for_rows = values.padded([*[(0, 0)] * (x.rank - 2), (0, x.size(-2) - values.size(-1))]).unsqueezed([-1])
    return build.where(offsets(build, x.size(-2), x.size(-1)).equals(0), for_rows, x)


@lowers("Diag")
def _diag(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return _from_diagonal(build, node, x.reshaped([-1])).reshaped(x.sizes() * 2)


@lowers("DiagPart")
def _diag_part(build: OpBuilder, node: Node, x: Operand) -> Operand:
    half = x.sizes()[: x.rank // 2]
    return _diagonal_of(x.reshaped([math.prod(half)] * 2)).reshaped(half)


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


@lowers("Cross")
def _cross(build: OpBuilder, node: Node, a: Operand, b: Operand) -> Operand:
    following, preceding = build.constant([1, 2, 0], INT64), build.constant([2, 0, 1], INT64)
    return a.take(following, -1) * b.take(preceding, -1) - a.take(preceding, -1) * b.take(following, -1)
