"""Primitives as Keras wants them: with the channels last, and with no checks, since a Keras model cannot fail.

The lowerings only note that the channels go first. Here that is undone, so no transposition is ever written for it.
"""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import INT64
from tfckpt._translate.onnx.expansions import curves  # noqa: F401 - importing it fills the table
from tfckpt._translate.onnx.expansions.table import EXPANSIONS as ONNX_EXPANSIONS
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lowerings.layers import by_own_statistics
from tfckpt._translate.primitives.lowerings.windows import Window, by_patches, paddings
from tfckpt._translate.primitives.op_types import working_type
from tfckpt._translate.primitives.operand import Operand, same
from tfckpt._translate.primitives.table import RuleTable, Untranslatable, lowers

TARGET = "Keras 3"
KERAS_EXPANSIONS = RuleTable({op: ONNX_EXPANSIONS[op] for op in ("Erfc", "Hypot")})
expands = KERAS_EXPANSIONS.enter


@expands("_Checked _Indices _OfRank")
def _unchecked(build: OpBuilder, op: str, x: Operand, *_: Any, **attrs: Any) -> Operand:
    return x


def _last(x: Operand) -> Operand:
    return x.transposed([0, *range(2, x.rank), 1])


def _first(x: Operand, rank: int) -> Operand:
    return x.transposed([0, rank - 1, *range(1, rank - 1)])


def _with_same(x: Operand, attrs: dict[str, Any]) -> dict[str, Any]:
    """With automatic padding if TensorFlow's op has it. On PyTorch, Keras gets it wrong for a window that skips."""
    source, count = x.build.source, len(attrs["kernel_shape"])
    window = Window(attrs["kernel_shape"], attrs["strides"], attrs.get("dilations", [1] * count))
    is_plain = max(window.dilations) == 1 or max(window.strides) == 1
    if source is None or source.attrs.get("padding") != "SAME" or not is_plain:
        return attrs
    widths, stated = paddings(source, x.sizes()[2:], window), attrs.get("pads", [0] * 2 * count)
    is_same = all(map(same, [pair[side] for side in (0, 1) for pair in widths], stated))
    if not is_same or any(span < stride for span, stride in zip(window.spans, window.strides, strict=True)):
        return attrs
    if (
        len(set(widths)) > 1
        and all(before == after for before, after in widths)
        and ("group" not in attrs or max(window.strides) > 1)
    ):
        return attrs  # early releases swap these axes on PyTorch
    return {name: option for name, option in attrs.items() if name != "pads"} | {"auto_pad": "SAME_UPPER"}


@expands("AveragePool GlobalAveragePool MaxPool LRN DepthToSpace SpaceToDepth Resize")
def _on_pictures(build: OpBuilder, op: str, x: Operand, *rest: Any, **attrs: Any) -> Operand:
    if build.source is not None and build.source.op == "MaxPoolWithArgmax":
        raise Untranslatable("")
    working, attrs = working_type(op, x.dtype), _with_same(x, attrs) if op == "MaxPool" else attrs
    (result,) = build.node(op, [_last(x).cast(working), *rest], [working], **attrs)
    return _first(result.cast(x.dtype), x.rank)


@expands("Conv ConvTranspose")
def _convolution(build: OpBuilder, op: str, x: Operand, kernel: Operand, *bias: Operand, **attrs: Any) -> Operand:
    """The kernel gets TensorFlow's layout back, which is Keras's."""
    if op == "ConvTranspose" and (attrs["group"] > 1 or "dilations" in attrs):
        return by_patches(op, x, kernel, *bias, **attrs)
    if (
        x.rank == 3
        and same(x.size(2), 1)
        and list(attrs["kernel_shape"]) == [1]
        and not attrs.keys() & {"pads", "output_padding"}
    ):
        # A pooled picture was taken for a sequence.
        flat = {"kernel_shape": [1, 1], "strides": [1, *attrs["strides"]], "group": attrs["group"]}
        return _convolution(build, op, x.unsqueezed([2]), kernel.unsqueezed([2]), *bias, **flat).squeezed([2])
    kernel = kernel.transposed([*range(2, kernel.rank), 1, 0])
    attrs = _with_same(x, attrs) if op == "Conv" else attrs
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


@expands("Mul")
def _multiply(build: OpBuilder, op: str, a: Any, b: Any) -> Operand:
    """TensorFlow 2 multiplies the input of a swish by 1."""
    is_one = (
        isinstance(a, Operand) and a.shape == () and not a.is_weight and a.data is not None and a.fixed("factor") == 1
    )
    return b if is_one and isinstance(b, Operand) else build.op(op, a, b)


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


@lowers("_LSTM _GRU _RNN", only_for=TARGET)
def _recurrent(
    build: OpBuilder, node: Node, x: Operand, kernel: Operand, state: Operand, *rest: Operand
) -> list[Operand]:
    """The batch comes first. The primitive takes x, the kernels, the bias, a mask and the first states."""
    given = dict(zip(node.attrs["optional"], rest, strict=True))
    width, units = ((matrix.shape or ())[1] for matrix in (kernel, state))
    x, mask = x.known((None, None, width)).transposed([1, 0, 2]), None
    if "mask" in given:
        mask = given["mask"].transposed([1, 0])
    elif "lengths" in given:
        mask = build.range(x.size(1)) < given["lengths"].known((None,)).cast(INT64).unsqueezed([1])
    inputs = [x, kernel, state, given.get("bias"), mask, *map(given.get, "hc"[: len(node.outputs) - 1])]
    attrs = {name: node.attrs.get(name) for name in ("activations", "reset_after", "clip")}
    every, *lasts = build.node(
        node.op[1:], inputs, [x.dtype] * len(node.outputs), units=units, by_lengths="mask" not in given, **attrs
    )
    rows, steps, _ = x.shape or ()
    return [every.known((rows, steps, units)).transposed([1, 0, 2]), *(last.known((rows, units)) for last in lasts)]
