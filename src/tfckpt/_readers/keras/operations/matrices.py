"""Products of matrices, their diagonals and their triangles."""

from __future__ import annotations

from collections import Counter
from functools import partial
from string import ascii_letters
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, factors, floating, known_dtype, tensor
from tfckpt._storage.tensors.dtypes import INT32


@spelled(
    "linalg.matmul",
    "a b transpose_a=false transpose_b=false adjoint_a=false adjoint_b=false",
    unused="a_is_sparse b_is_sparse",
)
@function("Matmul", "x1 x2")
def _matmul(build: LayerBuilder, a: Any, b: Any, *turned: bool) -> Value:
    a, b = factors(build, a, b)
    turn_a, turn_b = any(turned[::2]), any(turned[1::2])
    if any(turned) and a.kind == "complex":
        raise NotTranslatedError("multiplies complex matrices that it transposes")
    if rank_of(b) == 1:
        return build.op("Sum", build.op("Mul", a, b), -1)
    if rank_of(a) == 1:
        return build.op("Squeeze", _matmul(build, build.op("ExpandDims", a, 0), b), squeeze_dims=[-2])
    if rank_of(a) == rank_of(b) == 2:
        return build.op("MatMul", a, b, transpose_a=turn_a, transpose_b=turn_b)
    return build.op("BatchMatMulV2", a, b, adj_x=turn_a, adj_y=turn_b)


@spelled("linalg.matvec", "a b transpose_a=false adjoint_a=false", unused="a_is_sparse b_is_sparse")
def _matvec(build: LayerBuilder, a: Any, b: Any, *turned: bool) -> Value:
    a, b = alike(build, a, b)
    return build.op("Squeeze", _matmul(build, a, build.op("ExpandDims", b, -1), any(turned)), squeeze_dims=[-1])


@function("compat.v1.nn.xw_plus_b", "x weights biases")
def _affine(build: LayerBuilder, x: Any, kernel: Any, bias: Any) -> Value:
    return build.op("BiasAdd", _matmul(build, x, kernel), bias)


@function("Dot", "x1 x2")
def _dot(build: LayerBuilder, a: Any, b: Any) -> Value:
    a, b = alike(build, a, b)
    if not known_rank(b) or rank_of(a) == 0:
        return build.op("Mul", a, b)
    return _matmul(build, a, b) if known_rank(b) <= 2 else _tensordot(build, a, b, [-1, -2])


@function("tensordot", "a b axes")
@function("Tensordot", "x1 x2 axes=2")
@function("Inner", "x1 x2 axes=[-1,-1]")
def _tensordot(build: LayerBuilder, a: Any, b: Any, axes: Any) -> Value:
    a, b = factors(build, a, b)
    if isinstance(axes, int):
        axes = [list(range(known_rank(a))[known_rank(a) - axes :]), list(range(known_rank(b))[:axes])]
    left = list(ascii_letters[: known_rank(a)])
    right = list(ascii_letters[len(left) :][: known_rank(b)])
    for one, other in zip(*map(integers, axes), strict=True):
        right[other] = left[one]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return build.op("Einsum", [a, b], equation=f"{''.join(left)},{''.join(right)}->{''.join(kept)}")


@function("Outer", "x1 x2")
def _outer(build: LayerBuilder, a: Any, b: Any) -> Value:
    a, b = alike(build, a, b)
    return build.op("Mul", build.reshape(a, [-1, 1]), build.reshape(b, [-1]))


def _subscripts(terms: list[str], is_kept: Any) -> str:
    """The letters of the terms for which `is_kept` holds, in order and after the ellipsis."""
    joined = "".join(terms)
    return "..." * ("..." in joined) + "".join(sorted(filter(is_kept, set(joined) - {"."})))


@function("einsum", "equation *inputs")
@function("Einsum", "subscripts *operands")
def _einsum(build: LayerBuilder, equation: str, *operands: Any) -> Value:
    """The op takes two operands at most, so the first two are multiplied until that many are left."""
    stated, arrow, result = equation.replace(" ", "").partition("->")
    terms, values = stated.split(","), factors(build, *operands)
    if len(terms) != len(values):
        raise NotTranslatedError("calls einsum, but the file lacks its operands")
    if not arrow:
        counts = Counter(stated)
        result = _subscripts(terms, lambda letter: counts[letter] == 1)
    while len(values) > 2:
        product = _subscripts(terms[:2], "".join([*terms[2:], result]).__contains__)
        values[:2] = [build.op("Einsum", values[:2], equation=f"{terms[0]},{terms[1]}->{product}")]
        terms[:2] = [product]
    return build.op("Einsum", values, equation=f"{','.join(terms)}->{result}")


@function("linalg.cross", "a b")
def _cross(build: LayerBuilder, a: Any, b: Any) -> Value:
    return build.op("Cross", *alike(build, a, b))


@function("linalg.inv", "input adjoint=false")
@function("Inv", "x")
def _inverse(build: LayerBuilder, x: Any, adjoint: bool = False) -> Value:
    return build.op("MatrixInverse", floating(build, x), adjoint=bool(adjoint))


@function("linalg.det", "input")
@function("Det", "x")
def _determinant(build: LayerBuilder, x: Any) -> Value:
    return build.op("MatrixDeterminant", floating(build, x))


@function("linalg.band_part", "input num_lower num_upper")
def _band(build: LayerBuilder, x: Any, below: Any, above: Any) -> Value:
    return build.op("MatrixBandPart", tensor(build, x), tensor(build, below, INT32), tensor(build, above, INT32))


def _against_diagonal(op: str, build: LayerBuilder, rows: Any, columns: Any, offset: Any = 0) -> Value:
    """For each place in a matrix, the comparison of its column with that of the diagonal in its row."""
    down, across = (build.op("Range", 0, tensor(build, count, INT32), 1) for count in (rows, columns))
    return build.op(op, across, build.op("ExpandDims", build.op("AddV2", down, offset), 1))


def _triangle(op: str, build: LayerBuilder, x: Any, offset: int) -> Value:
    x = tensor(build, x)
    kept = _against_diagonal(op, build, build.size(x, -2), build.size(x, -1), offset)
    return build.op("SelectV2", kept, x, build.op("ZerosLike", x))


function("Tril", "x k=0")(partial(_triangle, "LessEqual"))
function("Triu", "x k=0")(partial(_triangle, "GreaterEqual"))


@function("eye", 'num_rows num_columns=null batch_shape=null dtype="float32"')
def _eye(build: LayerBuilder, rows: Any, columns: Any, batch: Any, dtype: Any) -> Value:
    eye = build.cast(_against_diagonal("Equal", build, rows, rows if columns is None else columns), known_dtype(dtype))
    if batch is None:
        return eye
    return build.op("BroadcastTo", eye, build.op("ConcatV2", [tensor(build, batch, INT32), build.op("Shape", eye)], 0))


def _on_diagonal(op: str, build: LayerBuilder, *items: Any) -> Value:
    """The last item is which diagonal, and those that are left out say how others than the main one are laid out."""
    *operands, offset = items
    if offset:
        raise NotTranslatedError("takes another diagonal than the main one")
    return build.op(op, *alike(build, *operands))


@spelled("linalg.diag", "diagonal k=0 num_rows=-1 num_cols=-1 padding_value=0", unused="align")
def _diagonal_matrix(build: LayerBuilder, x: Any, offset: Any, rows: Any, columns: Any, fill: Any) -> Value:
    if (rows, columns, fill) != (-1, -1, 0):
        raise NotTranslatedError("pads a diagonal matrix")
    return _on_diagonal("MatrixDiag", build, x, offset)


spelled("linalg.diag_part", "input k=0", unused="padding_value align")(partial(_on_diagonal, "MatrixDiagPart"))
spelled("linalg.set_diag", "input diagonal k=0", unused="align")(partial(_on_diagonal, "MatrixSetDiag"))
function("linalg.tensor_diag_part", "input k=0")(partial(_on_diagonal, "DiagPart"))
function("linalg.tensor_diag", "diagonal k=0")(partial(_on_diagonal, "Diag"))


@function("linalg.trace", "x")
def _trace(build: LayerBuilder, x: Any) -> Value:
    return build.op("Sum", build.op("MatrixDiagPart", tensor(build, x)), -1)
