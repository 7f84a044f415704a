"""Elementwise ops. On integers they are exact over the whole range, and wrap around.

Fake quantization is among them. It rounds floats to the values that a quantized model could hold.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked, negative, never_negative
from tfckpt._translate.primitives.lower import Complex
from tfckpt._translate.primitives.op_types import is_exact
from tfckpt._translate.primitives.operand import Operand
from tfckpt._translate.primitives.table import Untranslatable, lowers

_SAME_NAME = (
    "Abs Acos Acosh Asin Asinh Atan Atan2 Atanh BitwiseAnd BitwiseOr BitwiseXor Ceil Cos Cosh Elu Equal Erf Erfc "
    "Expm1 Floor Greater IsInf Less Log Log1p Reciprocal Round Selu Sin Sinh Softplus Softsign Sqrt Tan Tanh"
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
_LOSE_TAILS = re.compile(
    r"Attention|Conv|Depthwise|Einsum|GRU|LSTM|Linear$|MatMul|Norm|RNN|Shape|Sigmoid|Softmax|Tanh|^Exp$"
)


@lowers(" ".join([_SAME_NAME, *_OTHER_NAME]))
def _renamed(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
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
def _sigmoid(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return x.apply("Sigmoid", _exact=_tail_is_magnified(node))


@lowers("Sign")
def _sign(build: OpBuilder, node: Node, x: Operand) -> Operand:
    """Runtimes differ in the sign of NaN."""
    return build.where(x.apply("IsNaN"), x, x.apply("Sign")) if x.dtype.kind == "float" else x.apply("Sign")


def _zero_where(test: Operand, otherwise: Operand) -> Operand:
    return test.build.where(test, 0, otherwise)


def _shifted(x: Operand, count: Operand, direction: str) -> Operand:
    return x.apply("BitShift", count.apply("Clip", 0, 8 * x.dtype.itemsize - 1), direction=direction)


_FORMULAS: dict[str, Callable[..., Operand]] = {
    "ClipByValue": lambda x, low, high: x.apply("Min", high).apply("Max", low),
    "DivNoNan": lambda x, y: _zero_where(y.equals(0), x / y),
    "IsFinite": lambda x: ~(x.apply("IsInf") | x.apply("IsNaN")),
    "LeftShift": lambda x, y: _shifted(x, y, "LEFT"),
    "MulNoNan": lambda x, y: _zero_where(y.equals(0), x * y),
    "NotEqual": lambda x, y: ~x.equals(y),
    "Relu": lambda x: x.apply("Relu") if x.dtype.kind == "float" else x.apply("Max", 0),
    "Relu6": lambda x: x.apply("Clip", 0, 6),
    "RightShift": lambda x, y: _shifted(x, y, "RIGHT"),
    "Rsqrt": lambda x: x.apply("Sqrt").apply("Reciprocal"),
    "SquaredDifference": lambda x, y: (x - y) * (x - y),
    "Xdivy": lambda x, y: _zero_where(x.equals(0), x / y),
    "Xlog1py": lambda x, y: _zero_where(x.equals(0), x * y.apply("Log1p")),
    "Xlogy": lambda x, y: _zero_where(x.equals(0), x * y.apply("Log")),
    # Gradients that a forward pass may hold, as for a saliency map or a force.
    "EluGrad": lambda slope, y: y.build.where(y < 0, slope * (y + 1), slope),
    "ReciprocalGrad": lambda y, slope: -slope * y * y,
    "Relu6Grad": lambda slope, x: slope * ((x > 0) & (x < 6)).cast(slope.dtype),
    "ReluGrad": lambda slope, x: slope * (x > 0).cast(slope.dtype),
    "RsqrtGrad": lambda y, slope: y * y * -0.5 * (slope * y),
    "SigmoidGrad": lambda y, slope: slope * y * (1 - y),
    "SoftplusGrad": lambda slope, x: slope * x.apply("Sigmoid", _exact=True),
    "SqrtGrad": lambda y, slope: _zero_where(slope.equals(0), slope * 0.5 / y),
    "TanhGrad": lambda y, slope: slope * (1 - y * y),
}


@lowers(" ".join(_FORMULAS))
def _by_formula(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    return _FORMULAS[node.op](*inputs)


@lowers("_Gelu")
def _gelu(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return x.apply("Gelu", approximate="tanh" if node.attrs["approximate"] else "none")


def _is_plainly(x: Operand, number: int) -> bool:
    """Whether it is that number, and no variable that happens to hold it."""
    return x.shape == () and not x.is_weight and bool(x.constant() == number)


@lowers("Add AddV2 AddN AccumulateNV2", linear=True)
def _add(build: OpBuilder, node: Node, *terms: Operand) -> Operand:
    if terms[0].dtype.kind != "string":
        return functools.reduce(lambda total, term: total if _is_plainly(term, 0) else total + term, terms)
    return build.op("StringConcat", *terms)


@lowers("Sub Neg", linear=True)
def _subtract(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    return build.op(node.op, *inputs)


@lowers("Mul Square", takes_anything=True)
def _multiply(build: OpBuilder, node: Node, *factors: Any) -> Operand | Complex:
    x, y = factors[0], factors[-1]
    if not isinstance(x, Complex):
        return x if _is_plainly(y, 1) else build.op("Mul", x, y)
    return Complex(x.real * y.real - x.imaginary * y.imaginary, x.real * y.imaginary + x.imaginary * y.real)


@lowers("Div RealDiv", takes_anything=True)
def _divide(build: OpBuilder, node: Node, x: Any, y: Any) -> Operand | Complex:
    if not isinstance(x, Complex):
        return quotient(x, y)
    norm = y.real * y.real + y.imaginary * y.imaginary
    real, imaginary = x.real * y.real + x.imaginary * y.imaginary, x.imaginary * y.real - x.real * y.imaginary
    return Complex(real / norm, imaginary / norm)


@lowers("Exp", takes_anything=True)
def _exp(build: OpBuilder, node: Node, x: Operand | Complex) -> Operand | Complex:
    if not isinstance(x, Complex):
        return x.apply("Exp")
    length = x.real.apply("Exp")
    return Complex(length * x.imaginary.apply("Cos"), length * x.imaginary.apply("Sin"))


@lowers("Complex")
def _complex(build: OpBuilder, node: Node, real: Operand, imaginary: Operand) -> Complex:
    if real.shape is not None and None not in real.shape and real.shape == imaginary.shape:
        return Complex(real, imaginary)
    return Complex(real.apply("Expand", imaginary.dims()), imaginary.apply("Expand", real.dims()))


@lowers("Real Imag Conj ComplexAbs Angle", takes_anything=True)
def _of_complex(build: OpBuilder, node: Node, x: Complex) -> Operand | Complex:
    if node.op == "ComplexAbs":
        return build.op("Hypot", x.real, x.imaginary)
    if node.op == "Angle":
        return build.op("Atan2", x.imaginary, x.real)
    if node.op == "Conj":
        return Complex(x.real, -x.imaginary)
    return x.real if node.op == "Real" else x.imaginary


@lowers("Cast", takes_anything=True)
def _cast(build: OpBuilder, node: Node, x: Operand | Complex) -> Operand | Complex:
    dtype, real = node.attrs["DstT"], x.real if isinstance(x, Complex) else x
    if dtype.kind == "complex":
        part = FLOAT32 if dtype.itemsize == 8 else FLOAT64
        zeros = build.filled(real.dims(), 0, part)
        return Complex(real.cast(part), x.imaginary.cast(part) if isinstance(x, Complex) else zeros)
    if node.attrs.get("Truncate") and dtype.kind == real.dtype.kind == "float" and dtype.itemsize < real.dtype.itemsize:
        raise Untranslatable("that cuts bits off in place of rounding")
    return real.cast(BY_NAME[dtype.numpy_name] if dtype.quantized else dtype)


@lowers("ApproximateEqual")
def _nearly_equal(build: OpBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return (x - y).apply("Abs") < float(node.attrs["tolerance"])


@lowers("LeakyRelu")
def _leaky_relu(build: OpBuilder, node: Node, x: Operand) -> Operand:
    if not is_exact("LeakyRelu", x.dtype):
        return build.where(x > 0, x, x * float(node.attrs["alpha"]))
    return x.apply("LeakyRelu", alpha=float(node.attrs["alpha"]))


@lowers("SelectV2", linear=True)
def _where(build: OpBuilder, node: Node, test: Operand, x: Operand, y: Operand) -> Operand:
    return build.where(test, x, y)


@lowers("Select", linear=True)
def _select(build: OpBuilder, node: Node, test: Operand, x: Operand, y: Operand) -> Operand:
    """Unlike SelectV2, it lines a vector of tests up with the first axis."""
    if test.shape is not None and test.rank == 1:
        test = test.unsqueezed(range(1, x.with_rank_of([y]).rank))
    elif test.shape is None:
        ones = build.filled((x.dims().dims() - test.dims().dims()), 1, test.dims().dtype)
        test = test.reshaped_as(build.concat([test.dims(), ones], 0))
    return build.where(test.cast(BOOL), x, y)


@lowers("BiasAdd BiasAddV1")
def _add_bias(build: OpBuilder, node: Node, x: Operand, bias: Operand) -> Operand:
    if node.attrs.get("data_format", "NHWC").startswith("NC"):
        bias = bias.unsqueezed(range(1, x.rank - 1))
    return x + bias


def safe_divisor(y: Operand) -> Operand:
    """1 in place of -1, by which a runtime cannot divide the lowest integer without crashing."""
    is_safe = never_negative(y) or ((fixed := y.constant()) is not None and -1 not in fixed)
    return y if is_safe else y.build.where(y.equals(-1), y.like(1), y)


def quotient(x: Operand, y: Operand) -> Operand:
    """That of integers is rounded towards zero."""
    if x.dtype.kind != "int" or never_negative(x) or (divisor := safe_divisor(y)) is y:
        return x.apply("Div", y)
    return x.build.where(y.equals(-1), -x, x / divisor)


@lowers("FloorDiv")
def _floor_div(build: OpBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return x.apply("FloorDiv", y) if x.dtype.kind == "int" else (x / y).apply("Floor")


@lowers("FloorMod")
def _floor_mod(build: OpBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    if x.dtype.kind == "int":
        return x % safe_divisor(y)
    rest = x.apply("Mod", y, fmod=1)
    return build.where(~rest.equals(0) & (rest < 0).apply("Xor", y < 0), rest + y, rest)


@lowers("TruncateDiv")
def _truncate_div(build: OpBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    ratio = quotient(x, y)
    return ratio if x.dtype.kind == "int" else ratio.apply("Sign") * ratio.apply("Abs").apply("Floor")


@lowers("Mod TruncateMod")
def _truncate_mod(build: OpBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return x - quotient(x, y) * y if x.dtype.kind == "int" else x.apply("Mod", y, fmod=1)


@lowers("Pow")
def _power(build: OpBuilder, node: Node, x: Operand, exponent: Operand) -> Operand:
    if x.dtype.kind == "int":
        exponent = checked(exponent, negative(exponent), "raises an integer to a negative power")
    return x.apply("Pow", exponent)


@lowers("Bitcast")
def _sign_bit(build: OpBuilder, node: Node, x: Operand) -> Operand:
    """Keras 3's argmax asks for the sign bit, to tell -0.0 from 0.0. No primitive gives the other bits."""
    (bits,), least = node.outputs, -(1 << 31)
    masks = [user.inputs[1].constant() if user.op == "BitwiseAnd" else None for user in node.users]
    is_masked = all(mask is not None and mask.shape == () and mask == least for mask in masks)
    if x.dtype != FLOAT32 or bits.type_name != "int32" or not is_masked or bits in node.graph.results:
        raise Untranslatable("")
    return ((x < 0) | (1 / x < 0)).cast(bits.dtype or x.dtype) * least


def _half_up(x: Operand) -> Operand:
    return (x + 0.5).apply("Floor")


@lowers("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _fake_quantize(build: OpBuilder, node: Node, x: Operand, *bounds: Operand) -> Operand:
    """The range is first moved so that zero is one of its steps."""
    low, high = bounds or (x.like(node.attrs["min"]), x.like(node.attrs["max"]))
    first, last = int(node.attrs["narrow_range"]), (1 << node.attrs["num_bits"]) - 1
    step, per_unit = (high - low) / (last - first), (last - first) / (high - low)
    zero = _half_up((first - low / step).apply("Clip", first, last))
    low, high = (first - zero) * step, (last - zero) * step
    rounded = _half_up((x.apply("Min", high).apply("Max", low) - low) * per_unit) * step + low
    return build.where(step.equals(0), 0, rounded)


@lowers("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def _quantize_and_back(
    build: OpBuilder, node: Node, x: Operand, low: Operand, high: Operand, *bits: Operand
) -> Operand:
    attrs, axis = node.attrs, node.attrs.get("axis", -1)
    count = bits[0].fixed("number of bits") if bits else attrs["num_bits"]
    first, last = (-(1 << count - 1), (1 << count - 1) - 1) if attrs["signed_input"] else (0, (1 << count) - 1)
    first += bool(attrs["signed_input"] and attrs.get("narrow_range"))
    if not attrs["range_given"]:
        others = [other for other in range(x.rank) if other != axis]
        low, high = x.reduced("ReduceMin", others, keep=True), x.reduced("ReduceMax", others, keep=True)
    elif axis != -1:
        low, high = (bound.unsqueezed(range(1, x.rank - axis)) for bound in (low, high))
    endless = 3.4e38
    from_low = build.where(low * first > 0, first / low, endless)
    from_high = build.where(high * last > 0, last / high, endless)
    per_unit = from_low.apply("Min", from_high)
    step = build.where(from_low < from_high, low / (first or 1), high / last)
    if attrs["range_given"]:
        x = x.apply("Min", step * last).apply("Max", step * first)
    rounded = _half_up(x * per_unit) if attrs.get("round_mode") == "HALF_UP" else (x * per_unit).apply("Round")
    return rounded * step


@lowers("Dequantize")
def _dequantize(build: OpBuilder, node: Node, x: Operand, low: Operand, high: Operand) -> Operand:
    """The graph transform tool stored weights this way, to make files smaller."""
    mode, steps = node.attrs["mode"], (1 << 8 * x.dtype.itemsize) - 1
    if node.attrs.get("axis", -1) != -1 or x.dtype.itemsize > 2:
        raise Untranslatable("by channel, or from 32 bits")
    first, values = 0 if "u" in x.dtype.name else -(steps + 1) // 2, x.cast(low.dtype)
    if mode == "SCALED":
        step = high / (steps + first)
        step = step.apply("Max", low / (first + bool(node.attrs.get("narrow_range")))) if first else step
        return (values * step).cast(node.outputs[0].dtype or low.dtype)
    step = (high - low) / steps
    if mode == "MIN_FIRST":  # it moves the range so that zero is one of its steps
        low = build.where(step.equals(0), low, (low / step).apply("Sign") * _half_up((low / step).apply("Abs")) * step)
    return ((values - first) * step + low).cast(node.outputs[0].dtype or low.dtype)
