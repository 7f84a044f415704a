"""Primitives as Keras wants them: with the channels last, and with no checks, since a Keras model cannot fail.

The lowerings only note that the channels go first. Here that is undone, so no transposition is ever written for it.
"""

from __future__ import annotations

from typing import Any

from tfckpt._translate.onnx.expansions import curves  # noqa: F401 - importing it fills the table
from tfckpt._translate.onnx.expansions.table import EXPANSIONS as ONNX_EXPANSIONS
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.layers import by_own_statistics
from tfckpt._translate.primitives.lowerings.windows import by_patches
from tfckpt._translate.primitives.op_types import working_type
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import RuleTable, Untranslatable

KERAS_EXPANSIONS = RuleTable({op: ONNX_EXPANSIONS[op] for op in ("Erfc", "Hypot")})
expands = KERAS_EXPANSIONS.enter


@expands("_Checked _Indices _OfRank")
def _unchecked(build: OpBuilder, op: str, x: Operand, *_: Any, **attrs: Any) -> Operand:
    return x


def _last(x: Operand) -> Operand:
    return x.transposed([0, *range(2, x.rank), 1])


def _first(x: Operand, rank: int) -> Operand:
    return x.transposed([0, rank - 1, *range(1, rank - 1)])


@expands("AveragePool GlobalAveragePool MaxPool LRN DepthToSpace SpaceToDepth Resize")
def _on_pictures(build: OpBuilder, op: str, x: Operand, *rest: Any, **attrs: Any) -> Operand:
    if build.source is not None and build.source.op == "MaxPoolWithArgmax":
        raise Untranslatable("")
    working = working_type(op, x.dtype)
    (result,) = build.node(op, [_last(x).cast(working), *rest], [working], **attrs)
    return _first(result.cast(x.dtype), x.rank)


@expands("Conv ConvTranspose")
def _convolution(build: OpBuilder, op: str, x: Operand, kernel: Operand, *bias: Operand, **attrs: Any) -> Operand:
    """The kernel gets TensorFlow's layout back, which is Keras's."""
    if op == "ConvTranspose" and (attrs["group"] > 1 or "dilations" in attrs):
        return by_patches(op, x, kernel, *bias, **attrs)
    kernel = kernel.transposed([*range(2, kernel.rank), 1, 0])
    depthwise = build.source is not None and "Depthwise" in build.source.op
    (result,) = build.node(op, [_last(x), kernel, *bias], [x.dtype], depthwise=depthwise, **attrs)
    return _first(result, x.rank)


@expands("BatchNormalization")
def _batch_norm(build: OpBuilder, op: str, x: Operand, *weights: Operand, **attrs: Any) -> Operand:
    (result,) = build.node(op, [x.stored, *weights], [x.dtype], axis=x.place(1) - x.rank, **attrs)
    return result.known(x.stored.shape).laid_out_like(x)


@expands("_BatchStatistics")
def _by_batch(build: OpBuilder, op: str, x: Operand, scale: Operand, offset: Operand, epsilon: float) -> Operand:
    return by_own_statistics(x, scale, offset, epsilon)[0]


@expands("Dropout")
def _dropout(build: OpBuilder, op: str, x: Operand, rate: Any, *always_on: Operand, **attrs: Any) -> Operand:
    if "_axes" in attrs:
        attrs["_axes"] = [x.place(axis) for axis in attrs["_axes"]]
    (result,) = build.node(op, [x.stored, rate, *always_on], [x.dtype], **attrs)
    return result.known(x.stored.shape).laid_out_like(x)


@expands("MatMul Gemm")
def _product(build: OpBuilder, op: str, a: Operand, b: Operand, **attrs: Any) -> Operand:
    """One with a matrix of weights is a Dense layer, even if it was not raised as one."""
    a = a.transposed([1, 0]) if attrs.get("transA") else a
    b = b.transposed([1, 0]) if attrs.get("transB") else b
    if b.is_weight and b.rank == 2 and a.dtype.kind == "float" and len(a.shape or ()) > 1:
        return a.apply("_Linear", b)
    return a.apply("MatMul", b)


@expands("_Linear")
def _linear(build: OpBuilder, op: str, x: Operand, kernel: Operand, *bias: Operand, **attrs: Any) -> Operand:
    return x.apply(op, kernel.transposed([1, 0]) if attrs.get("transB") else kernel, *bias)


@expands("LSTM GRU RNN")
def _recurrent(build: OpBuilder, op: str, x: Operand, *rest: Operand | None, **attrs: Any) -> list[Operand]:
    """The batch comes first, and nothing has an axis for the direction."""
    given = [each if each is None or slot == 3 else each.squeezed([0]) for slot, each in enumerate(rest)]
    types = [x.dtype] * (3 if op == "LSTM" else 2)
    every, *lasts = build.node(op, [x.transposed([1, 0, 2]), *given], types, **attrs)
    steps, rows, _ = x.shape or ()
    every = every.known((rows, steps, attrs["hidden_size"])).transposed([1, 0, 2]).unsqueezed([1])
    return [every, *(last.known((rows, attrs["hidden_size"])).unsqueezed([0]) for last in lasts)]
