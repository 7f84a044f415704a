import numpy as np
import tensorflow.compat.v1 as tf
from op_cases import ANYTHING, FLOATS, INTEGERS, NUMBERS, Cases, raw

CASES = case = Cases()


def pair(draw, dtype, low=-3, high=3):
    shape = draw.shape(0)
    other = draw.weight if draw.flag() and dtype in NUMBERS else draw.tensor
    return draw.tensor(shape, dtype, low, high), other(draw.narrower(shape), dtype, low, high)


@case(
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Erfc Floor Inv Log Reciprocal Rint Round Rsqrt Selu "
    "Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh"
)
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*FLOATS)))


@case("Expm1 Log1p")
def _(draw, op):
    scale = 1 if draw.twist else draw.pick(1, 1e-4, 1e-9)
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*FLOATS)) * scale) / scale


@case("Abs Relu Relu6 Sign")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*NUMBERS), -8, 8))


@case("Exp Neg Square")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*FLOATS, "int32", "complex64")))


@case("IsFinite IsInf IsNan")
def _(draw, op):
    return raw(op, draw.fed(np.array([np.inf, -np.inf, np.nan, 1, 0], draw.dtype(*FLOATS, "float16"))))


@case("Add AddV2 Sub Mul Equal NotEqual")
def _(draw, op):
    return raw(op, *pair(draw, draw.dtype(*NUMBERS, *["string", "bool"] * ("Equal" in op) or ["complex64", "string"])))


@case("Greater GreaterEqual Less LessEqual Maximum Minimum SquaredDifference ApproximateEqual")
def _(draw, op):
    x, y = pair(draw, draw.dtype(*NUMBERS))
    return raw(op, x, x * x, tolerance=0.5) if op == "ApproximateEqual" else raw(op, x, y)


@case("Div RealDiv FloorDiv FloorMod Mod TruncateDiv TruncateMod")
def _(draw, op):
    dtype = draw.dtype(*FLOATS, *INTEGERS, "complex64" if op == "RealDiv" else "int8")
    if "int" not in dtype:
        return raw(op, *pair(draw, dtype, -9, 9))
    x, y = pair(draw, dtype, 1, 9)  # a divisor is zero only in the trials
    signs = [1] if dtype.startswith("u") else [1, -1]
    return [raw(op, x * a, y * b) for a in signs for b in signs]


@case("Atan2 DivNoNan MulNoNan Xdivy Xlog1py Xlogy")
def _(draw, op):
    dtype = draw.dtype(*FLOATS)
    return raw(op, *(pair(draw, dtype) if draw.twist else (tf.cast(x, dtype) for x in pair(draw, "int32"))))


@case("Pow")
def _(draw, op):
    return raw(op, *pair(draw, draw.dtype(*FLOATS, *INTEGERS), 0, 4))


@case("LogicalAnd LogicalOr LogicalNot")
def _(draw, op):
    return raw(op, *pair(draw, "bool")[op == "LogicalNot" :])


@case("BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift RightShift")
def _(draw, op):
    return raw(op, *pair(draw, draw.dtype(*INTEGERS, "uint8", "int16"), -40, 40)[op == "Invert" :])


@case("EluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SigmoidGrad SoftplusGrad SqrtGrad TanhGrad")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.tensor(shape), draw.tensor(shape, high=8))


@case("AddN AccumulateNV2")
def _(draw, op):
    shape, dtype = draw.shape(0), draw.dtype(*FLOATS, "int32")
    terms = [draw.tensor(shape, dtype) for _ in range(draw.int(1, 4))]
    return raw(op, terms) if op == "AddN" else raw(op, terms, shape)


@case("Complex")
def _(draw, op):
    return raw(op, *pair(draw, "float32"))


@case("Real Imag Conj ComplexAbs Angle")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), "complex64"))


@case("Cast")
def _(draw, op):
    types = (*NUMBERS, "bool", "complex64")
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*types), 0, 9), draw.pick(*types))


@case("LeakyRelu")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0)), draw.pick(0.0, 0.2, -1.0, 1.5))


@case("ClipByValue")
def _(draw, op):
    shape, dtype = draw.shape(0), draw.dtype(*FLOATS, *INTEGERS)
    low, high = (draw.weight(draw.pick([], shape), dtype, *limits) for limits in ((-2, 0), (0, 2)))
    return raw(op, draw.tensor(shape, dtype), low, high)


@case("Select")
def _(draw, op):
    shape, dtype = draw.shape(), draw.dtype(*ANYTHING)
    return raw(op, draw.tensor(draw.pick([], shape[:1], shape), "bool"), *(draw.tensor(shape, dtype) for _ in "xy"))


@case("SelectV2")
def _(draw, op):
    shape, dtype = draw.shape(), draw.dtype(*ANYTHING)
    return raw(op, *(draw.tensor(draw.narrower(shape), each) for each in ("bool", dtype, dtype)))


@case("BiasAdd BiasAddV1")
def _(draw, op):
    shape, first = draw.shape(2, 5), op == "BiasAdd" and draw.flag()
    return raw(op, draw.tensor(shape), draw.weight([shape[1 if first else -1]]), *["NCHW"] * first)


@case("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _(draw, op):
    shape = draw.shape()
    low, high = (draw.array(shape[-1:] if "Channel" in op else [], "float32", *r) for r in ((-2, 0.5), (0.6, 2)))
    bounds = [float(x) if "Args" in op else draw.given(x, "float32") for x in (low, high)]
    return raw(op, draw.tensor(shape), *bounds, num_bits=draw.pick(4, 8), narrow_range=draw.flag())


@case("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def _(draw, op):
    shape, signed = draw.shape(), draw.flag()
    axis = draw.int(-1, len(shape) - 1)
    low, high = (draw.weight([shape[axis]] * (axis >= 0), "float32", *r) for r in ((-2, -0.5), (0.5, 2)))
    attrs = {"signed_input": signed, "range_given": draw.flag(), "narrow_range": draw.flag(), "axis": axis}
    if not op.endswith("3"):
        attrs["round_mode"] = draw.pick("HALF_TO_EVEN", "HALF_UP")
    return raw(op, draw.tensor(shape, low=-3 * signed), low, high, num_bits=draw.pick(4, 8), **attrs)


@case("Dequantize")
def _(draw, op):
    dtype, mode = draw.pick(tf.quint8, tf.qint8), draw.pick("MIN_COMBINED", "MIN_FIRST", "SCALED")
    stored = tf.constant(draw.array(draw.shape(), dtype.name[1:], -128, 127), dtype)
    return raw(op, stored, draw.weight([], low=-3, high=-1), draw.weight([], low=1, high=3), mode=mode)


@case("RandomUniform RandomStandardNormal TruncatedNormal RandomUniformInt Multinomial RandomShuffle")
def _(draw, op):
    """The numbers differ, so this gives whether the mean and the deviation are those of the distribution."""
    shape, dtype = draw.given([200, 100]), draw.dtype(*FLOATS)
    if op == "RandomUniformInt":
        x, mean, deviation = raw(op, shape, 2, 5), 3, 0.816
    elif op == "Multinomial":
        x, mean, deviation = raw(op, tf.log(draw.fed(np.float32([[1, 3]] * 2))), draw.given(10000)), 0.75, 0.433
    elif op == "RandomShuffle":
        x, mean, deviation = raw(op, draw.fed(np.linspace(0, 1, 20000)))[:10000], 0.5, 0.289
    else:
        x = raw(op, shape, dtype)
        mean, deviation = {"RandomUniform": (0.5, 0.289), "TruncatedNormal": (0, 0.88)}.get(op, (0, 1))
    moments = tf.nn.moments(tf.reshape(tf.cast(x, "float32"), [-1]), [0])
    return tf.shape(x), abs(moments[0] - mean) < 0.05, abs(tf.sqrt(moments[1]) - deviation) < 0.05


def gelus(x):
    """As TensorFlow, Keras, BERT and others spell it: three that are exact, and two that are approximate."""
    return [
        0.5 * x * tf.erfc(-x * 0.7071067811865476),
        x * (0.5 * (1 + tf.erf(x / tf.sqrt(2.0)))),
        x * (1 + tf.erf(x * 0.70710678)) / 2,
        x * (0.5 * (1 + tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * tf.pow(x, 3))))),
        0.5 * x * (1 + tf.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    ]


def nearly_gelus(x):
    return [
        0.5 * x * (1 + tf.erf(x / 1.4)),
        0.5 * x * (1 + tf.tanh(0.7978845608 * x)),
        0.5 * (x + 1) * (1 + tf.erf(x * 0.70710678)),
        x * (1 + tf.erf(x * 0.70710678)),
    ]


@case("gelu")
def _(draw, op):
    x = draw.tensor(draw.shape(0)) * draw.pick(1, 3)
    return gelus(x) + nearly_gelus(x)
