"""Matrix products, other linear algebra, and Fourier transforms."""

from __future__ import annotations

import operator

from tfckpt._graph.ops.description import describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims


@describe("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 SparseMatMul", weights={1: "IO"})
def _matmul(op: Op) -> Output:
    rank = None if op.kind.startswith("Batch") else 2
    if op.kind == "BatchMatMul":  # it does not broadcast, so one rank tells the other
        rank = len(op.inputs[0].shape or op.shape(1))
    return _product(op, op.shape(0, rank), op.shape(1, rank))


def _product(op: Op, a: Dims, b: Dims) -> Dims:
    (*outer_a, rows, inner_a), (*outer_b, inner_b, columns) = a, b
    if op.attr("transpose_a") or op.attr("adj_x") or op.attr("adjoint_a"):
        rows, inner_a = inner_a, rows
    if op.attr("transpose_b") or op.attr("adj_y") or op.attr("adjoint_b"):
        columns, inner_b = inner_b, columns
    op.contracts(inner_a, inner_b)
    return (*(op.broadcast(tuple(outer_a), tuple(outer_b)) or ()), rows, columns)


@describe("Einsum XlaEinsum")
def _einsum(op: Op) -> Output:
    operands, _, result = op.attr("equation").replace("...", ".").replace(" ", "").partition("->")
    letters: dict[str, list[Dim]] = {}
    batch: Dims = ()
    for index, labels in enumerate(operands.split(",")):
        shape = op.shape(index, None if "." in labels else len(labels))
        before, _, after = labels.partition(".")
        end = len(shape) - len(after)
        batch = op.broadcast(batch, shape[len(before) : end]) or ()
        for letter, dim in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            letters.setdefault(letter, []).append(dim)
    if not set(result) <= {".", *letters}:
        raise UnfollowedError
    for letter, dims in letters.items():
        if letter not in result and len(dims) > 1:
            op.contracts(*dims)
        elif letter not in result:
            op.mixes(dims, Mixing.SUMMED)
    return tuple(dim for letter in result for dim in (batch if letter == "." else (op.tie(*letters[letter]),)))


@describe("SparseTensorDenseMatMul")
def _sparse_matmul(op: Op) -> Output:
    return _product(op, op.cells(2, 2), op.shape(3, 2))


@describe("MatrixBandPart BatchMatrixBandPart")
def _band(op: Op) -> Output:
    op.mixes((op.inputs[0].shape or ())[-2:], Mixing.RUNNING)
    return op.inputs[0].shape


def _whole_matrix(op: Op, index: int = 0) -> Dims:
    shape = op.shape(index)
    op.pin(shape[-2:], "works on the matrix as a whole")
    return shape


@describe("MatrixInverse Cholesky MatrixSquareRoot MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def _matrix_function(op: Op) -> Output:
    op.pin([dim for value in op.inputs[1:] for dim in value.shape or ()], "works on the matrix as a whole")
    return _whole_matrix(op)


@describe("Qr")
def _qr(op: Op) -> list[Output]:
    """An orthogonal initializer is made with it."""
    *outer, rows, columns = op.shape(0)
    op.mixes([rows, columns], Mixing.ORDERED)
    if op.attr("full_matrices"):
        inner = rows
    elif rows.size is None or columns.size is None:
        inner = Dim()
    else:
        inner, other = (columns, rows) if columns.size <= rows.size else (rows, columns)
        op.require(operator.le, inner, other, why="factors a matrix whose longer side would become the shorter")
    return [(*outer, rows, inner), (*outer, inner, columns)]


@describe("Cross")
def _cross(op: Op) -> Output:
    shape = op.same(op.inputs[0].shape, op.inputs[1].shape)
    op.pin((shape or ())[-1:], "takes the axis as three coordinates")
    return shape


@describe("Diag")
def _tensor_from_diagonal(op: Op) -> Output:
    op.stop_resize()
    return op.shape(0) * 2


@describe("DiagPart")
def _tensor_diagonal(op: Op) -> Output:
    shape = op.shape(0)
    return op.same(shape[: len(shape) // 2], shape[len(shape) // 2 :])


@describe("MatrixDeterminant")
def _determinant(op: Op) -> Output:
    return _whole_matrix(op)[:-2]


@describe("MatrixSolve MatrixTriangularSolve")
def _solve(op: Op) -> Output:
    matrix, sides = _whole_matrix(op), _whole_matrix(op, 1)
    return (*(op.broadcast(matrix[:-2], sides[:-2]) or ()), *sides[-2:])


@describe("MatrixDiag MatrixDiagV2 MatrixDiagV3")
def _diagonal_matrix(op: Op) -> Output:
    op.stop_resize()
    *outer, length = op.shape(0)
    settings = [op.literal(index) for index in range(1, len(op.inputs) - 1)]  # the diagonals, the rows and the columns
    if settings in ([], [[0], [-1], [-1]]):
        return (*outer, length, length)
    lowest, highest = op.ints(1)[0], op.ints(1)[-1]
    return (*(outer if lowest == highest else outer[:-1]), Dim(), Dim())


@describe("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def _diagonal(op: Op) -> Output:
    *outer, rows, columns = op.shape(0)
    if len(op.inputs) > 1 and op.literal(1) != [0]:
        raise UnfollowedError
    if rows.size is not None and rows.size == columns.size:
        return (*outer, op.tie(rows, columns))
    op.mixes([rows, columns], Mixing.ORDERED)
    return (*outer, op.formula(min, rows, columns))


@describe("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def _fourier(op: Op) -> Output:
    shape, count = op.shape(0), int(op.kind[-2]) if op.kind.endswith("D") else 1
    op.mixes(shape[-count:], Mixing.ORDERED)
    if "RFFT" not in op.kind:
        return shape
    *lengths, last = op.cells(1, count)
    return (*shape[:-count], *lengths, last if op.kind.startswith("I") else op.formula(lambda n: n // 2 + 1, last))
