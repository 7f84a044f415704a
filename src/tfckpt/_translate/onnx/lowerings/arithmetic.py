"""Elementwise ops."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings import curves
from tfckpt._translate.onnx.lowerings.division import quotient
from tfckpt._translate.onnx.op_types import BOOL, FLOAT32, FLOAT64
from tfckpt._translate.onnx.table import Untranslatable, lowers
from tfckpt._translate.onnx.tensor import Operand
from tfckpt._translate.onnx.values import Complex

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Elu Erf Floor Greater IsInf "
    "Less Log Reciprocal Round Selu Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)
_OTHER_NAME = {
    "GreaterEqual": "GreaterOrEqual",
    "Inv": "Reciprocal",
    "Invert": "BitwiseNot",
    "IsNan": "IsNaN",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalNot": "Not",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "Rint": "Round",
}
#: What a very small input of these ops is off by shows in their result.
_MAGNIFY = ("Log", "Xlogy", "Pow", "Sqrt", "Rsqrt", "Reciprocal", "Inv")
_DIVIDE = ("Div", "RealDiv", "DivNoNan", "Xdivy")
#: The search for such an op goes this many ops ahead.
_FARTHEST = 12
#: The search stops at these, whose results do not hang on a tail.
_LOSE_TAILS = re.compile(r"Conv|Depthwise|MatMul|Einsum|Norm|Shape|Sigmoid|Tanh|Softmax|^Exp$|^_(LSTM|GRU|RNN)")


@lowers(" ".join([_SAME_NAME, *_OTHER_NAME]))
def _renamed(build: OnnxBuilder, node: Node, *inputs: Operand) -> Operand:
    if node.op in curves.IN_FLOAT64 and inputs[0].dtype == FLOAT64 and not build.for_training:
        return curves.IN_FLOAT64[node.op](*inputs)
    if node.op == "Round" and inputs[0].dtype.kind == "int":
        return inputs[0]
    return build.op(_OTHER_NAME.get(node.op, node.op), *inputs)


def _tail_is_magnified(node: Node) -> bool:
    """Whether a later op takes the logarithm of the result or divides by it, before a layer mixes it with others."""
    nodes = {node}
    for _ in range(_FARTHEST):
        uses = [use for each in nodes for value in each.outputs for use in value.uses]
        if any(use.node.op in _MAGNIFY or (use.node.op in _DIVIDE and use.slot == 1) for use in uses):
            return True
        nodes = {use.node for use in uses if not _LOSE_TAILS.search(use.node.op)}
    return False


@lowers("Sigmoid")
def _sigmoid(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    if build.for_training or not (x.dtype == FLOAT64 or _tail_is_magnified(node)):
        return x.apply("Sigmoid")
    return _widely(curves.sigmoid, x)


@lowers("Sign")
def _sign(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    """Runtimes differ in the sign of NaN."""
    return build.where(x.apply("IsNaN"), x, x.apply("Sign")) if x.dtype.kind == "float" else x.apply("Sign")


def _widely(formula: Callable[..., Operand], *inputs: Operand) -> Operand:
    """The steps of a formula need more digits than a float of 16 bits has."""
    return formula(*(x.cast(FLOAT32) if x.dtype.itemsize < 4 else x for x in inputs)).cast(inputs[0].dtype)


def _curve(op: str, *inputs: Operand) -> Operand:
    """PyTorch has these ops, and ONNX does not."""
    build = inputs[0].build
    return build.op(op, *inputs) if build.for_training else _widely(getattr(curves, op.lower()), *inputs)


@lowers("Atan2 Erfc Expm1 Log1p")
def _by_curve(build: OnnxBuilder, node: Node, *inputs: Operand) -> Operand:
    return _curve(node.op, *inputs)


def _zero_where(test: Operand, otherwise: Operand) -> Operand:
    return test.build.where(test, 0, otherwise)


def _shifted(x: Operand, count: Operand, direction: str) -> Operand:
    """ONNX shifts only unsigned numbers. A negative number is shifted right as its complement is."""
    unsigned = BY_NAME["uint64"]
    count = count.apply("Clip", 0, 8 * x.dtype.itemsize - 1)
    if x.build.for_training:
        return x.apply("BitShift", count, direction=direction)
    count = count.cast(unsigned)
    if direction == "LEFT" or x.dtype.name.startswith("u"):
        return x.cast(unsigned).apply("BitShift", count, direction=direction).cast(x.dtype)
    signs = -(x < 0).cast(x.dtype)
    moved = x.apply("BitwiseXor", signs).cast(unsigned).apply("BitShift", count, direction=direction)
    return moved.cast(x.dtype).apply("BitwiseXor", signs)


_FORMULAS: dict[str, Callable[..., Operand]] = {
    "DivNoNan": lambda x, y: _zero_where(y.equals(0), x / y),
    "IsFinite": lambda x: ~(x.apply("IsInf") | x.apply("IsNaN")),
    "LeftShift": lambda x, y: _shifted(x, y, "LEFT"),
    "MulNoNan": lambda x, y: _zero_where(y.equals(0), x * y),
    "Relu": lambda x: x.apply("Relu") if x.dtype.kind == "float" else x.apply("Max", 0),
    "Relu6": lambda x: x.apply("Clip", 0, 6),
    "RightShift": lambda x, y: _shifted(x, y, "RIGHT"),
    "Rsqrt": lambda x: x.apply("Sqrt").apply("Reciprocal"),
    "SquaredDifference": lambda x, y: (x - y) * (x - y),
    "Xdivy": lambda x, y: _zero_where(x.equals(0), x / y),
    "Xlog1py": lambda x, y: _zero_where(x.equals(0), x * _curve("Log1p", y)),
    "Xlogy": lambda x, y: _zero_where(x.equals(0), x * y.apply("Log")),
    # Gradients that a forward pass may hold, as for a saliency map or a force.
    "EluGrad": lambda slope, y: y.build.where(y < 0, slope * (y + 1), slope),
    "ReciprocalGrad": lambda y, slope: -slope * y * y,
    "Relu6Grad": lambda slope, x: slope * ((x > 0) & (x < 6)).cast(slope.dtype),
    "ReluGrad": lambda slope, x: slope * (x > 0).cast(slope.dtype),
    "RsqrtGrad": lambda y, slope: y * y * -0.5 * (slope * y),
    "SigmoidGrad": lambda y, slope: slope * y * (1 - y),
    "SoftplusGrad": lambda slope, x: slope * curves.sigmoid(x),
    "SqrtGrad": lambda y, slope: _zero_where(slope.equals(0), slope * 0.5 / y),
    "TanhGrad": lambda y, slope: slope * (1 - y * y),
}


@lowers(" ".join(_FORMULAS))
def _by_formula(build: OnnxBuilder, node: Node, *inputs: Operand) -> Operand:
    return _FORMULAS[node.op](*inputs)


@lowers("_Gelu")
def _gelu(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    """ONNX has Gelu only from opset 20 on. These are the two spellings that runtimes know and fuse."""
    if build.for_training:
        return build.op("Gelu", x, approximate="tanh" if node.attrs["approximate"] else "none")
    if node.attrs["approximate"]:
        return x * 0.5 * (((x + x.apply("Pow", 3) * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)
    return x * ((x / math.sqrt(2)).apply("Erf") + 1) * 0.5


def _is_plainly(x: Operand, number: int) -> bool:
    """Whether it is that number, and no variable that happens to hold it."""
    return (
        x.shape == ()
        and x.value.node not in x.build.weights
        and (value := x.constant()) is not None
        and value == number
    )


@lowers("Add AddV2 AddN AccumulateNV2", linear=True)
def _add(build: OnnxBuilder, node: Node, *terms: Operand) -> Operand:
    if terms[0].dtype.kind != "string":
        return functools.reduce(lambda total, term: total if _is_plainly(term, 0) else total + term, terms)
    build.opset = max(build.opset, 20)
    return build.op("StringConcat", *terms)


@lowers("Sub Neg", linear=True)
def _subtract(build: OnnxBuilder, node: Node, *inputs: Operand) -> Operand:
    return build.op(node.op, *inputs)


@lowers("Mul Square", takes_anything=True)
def _multiply(build: OnnxBuilder, node: Node, *factors: Any) -> Operand | Complex:
    x, y = factors[0], factors[-1]
    if not isinstance(x, Complex):
        return x if _is_plainly(y, 1) else build.op("Mul", x, y)
    return Complex(x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real)


@lowers("Div RealDiv", takes_anything=True)
def _divide(build: OnnxBuilder, node: Node, x: Any, y: Any) -> Operand | Complex:
    if not isinstance(x, Complex):
        return quotient(x, y)
    norm = y.real * y.real + y.imaginary * y.imaginary
    real, imaginary = x.real * y.real + x.imaginary * y.imaginary, x.imaginary * y.real - x.real * y.imaginary
    return Complex(real / norm, imaginary / norm)


@lowers("Exp", takes_anything=True)
def _exp(build: OnnxBuilder, node: Node, x: Operand | Complex) -> Operand | Complex:
    if not isinstance(x, Complex):
        return x.apply("Exp")
    length = x.real.apply("Exp")
    return Complex(length * x.imaginary.apply("Cos"), length * x.imaginary.apply("Sin"))


@lowers("Complex")
def _complex(build: OnnxBuilder, node: Node, real: Operand, imaginary: Operand) -> Complex:
    if real.shape is not None and None not in real.shape and real.shape == imaginary.shape:
        return Complex(real, imaginary)
    return Complex(real.apply("Expand", imaginary.dims()), imaginary.apply("Expand", real.dims()))


@lowers("Real Imag Conj ComplexAbs Angle", takes_anything=True)
def _of_complex(build: OnnxBuilder, node: Node, x: Complex) -> Operand | Complex:
    if node.op == "ComplexAbs":
        return _curve("Hypot", x.real, x.imaginary)
    if node.op == "Angle":
        return _curve("Atan2", x.imaginary, x.real)
    if node.op == "Conj":
        return Complex(x.real, -x.imaginary)
    return x.real if node.op == "Real" else x.imaginary


@lowers("Cast", takes_anything=True)
def _cast(build: OnnxBuilder, node: Node, x: Operand | Complex) -> Operand | Complex:
    dtype, real = node.attrs["DstT"], x.real if isinstance(x, Complex) else x
    if dtype.kind == "complex":
        part = FLOAT32 if dtype.itemsize == 8 else FLOAT64
        zeros = build.filled(real.dims(), 0, part)
        return Complex(real.cast(part), x.imaginary.cast(part) if isinstance(x, Complex) else zeros)
    if node.attrs.get("Truncate") and dtype.kind == real.dtype.kind == "float" and dtype.itemsize < real.dtype.itemsize:
        raise Untranslatable("that cuts bits off in place of rounding")
    return real.cast(BY_NAME[dtype.numpy_name] if dtype.quantized else dtype)


@lowers("Equal NotEqual")
def _equal(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return x.equals(y) if node.op == "Equal" else ~x.equals(y)


@lowers("ApproximateEqual")
def _nearly_equal(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return (x - y).apply("Abs") < float(node.attrs["tolerance"])


@lowers("LeakyRelu")
def _leaky_relu(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    if not build.has_kernel("LeakyRelu", x.dtype):
        return build.where(x > 0, x, x * float(node.attrs["alpha"]))
    return x.apply("LeakyRelu", alpha=float(node.attrs["alpha"]))


@lowers("ClipByValue")
def _clip(build: OnnxBuilder, node: Node, x: Operand, low: Operand, high: Operand) -> Operand:
    return x.apply("Min", high).apply("Max", low)


@lowers("SelectV2", linear=True)
def _where(build: OnnxBuilder, node: Node, test: Operand, x: Operand, y: Operand) -> Operand:
    return build.where(test, x, y)


@lowers("Select", linear=True)
def _select(build: OnnxBuilder, node: Node, test: Operand, x: Operand, y: Operand) -> Operand:
    """Unlike SelectV2, it lines a vector of tests up with the first axis."""
    if test.shape is not None and test.rank == 1:
        test = test.unsqueezed(range(1, x.with_rank_of([y]).rank))
    elif test.shape is None:
        ones = build.filled((x.dims().dims() - test.dims().dims()), 1, test.dims().dtype)
        test = test.reshaped_as(build.concat([test.dims(), ones], 0))
    return build.where(test.cast(BOOL), x, y)


@lowers("BiasAdd BiasAddV1")
def _add_bias(build: OnnxBuilder, node: Node, x: Operand, bias: Operand) -> Operand:
    if node.attrs.get("data_format", "NHWC").startswith("NC"):
        bias = bias.unsqueezed(range(1, x.rank - 1))
    return x + bias
