"""The primitives, which every writer reads: ONNX's ops as of opset 20, and a few more.

    Atan2, Erfc, Expm1, FloorDiv, Hypot, Log1p    as in NumPy and C
    _Attention(query, key, value[, mask])         as the layer op
    _BatchStatistics(x, scale, offset)            a batch norm by the mean and the variance of `x` itself
    _Boundary(x)                                  `x`, at the edge of a block. Nothing is simplified across it
    _Checked(x, wrong)                            `x`, but it fails as `FAULT` says if any of `wrong` is true
    _DropoutAlong(x, rate)                        a Dropout of whole `axes`, where the rank of `x` is not known
    _Indices(x)                                   `x` as positions to look up, which fails for a negative one
    _Linear(x, kernel[, bias])                    x @ kernel + bias for `x` of any rank, with Gemm's `transB`
    _OfRank(x)                                    `x`, but it fails unless `x` has as many axes as its shape says
    _Solve, _SolveTriangular                      linear equations

A Dropout with two inputs is on only in training. An attribute whose name starts with `_` is not ONNX's:

    _axes            of a Dropout: the axes along which the noise varies
    _exact           of a Range, a reduction or a Sigmoid: the edge cases that ONNX leaves open must be TensorFlow's
    _layer           the tag of the layer op that it was made for
    _memory_is_used  of an LSTM: its last output is read
    _momentum        of a BatchNormalization: Keras's, or None
    _name            of a Const that is a weight: the name of the TensorFlow constant
    _not_negative    of a Div: neither integer is negative, so it may round either way
    _one_way         of an Expand: the result has just the given shape
    _source          the name of the TensorFlow node that it was made for
"""

from __future__ import annotations

from tfckpt._storage.tensors.dtypes import BY_NAME, FLOAT32, FLOAT64, DType

#: The types that ONNX has, by their NumPy names, each with its number there.
_NUMBERED = (
    "- float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 - - ml_dtypes.bfloat16"
)
TYPE_NUMBERS = {name: number for number, name in enumerate(_NUMBERED.split())}
#: The attribute of a check that says what has gone wrong if it fails.
FAULT = "_fault"


def sequence_of(dtype: DType) -> DType:
    """The type of a sequence of tensors. No other value of a primitive is opaque."""
    return dtype._replace(kind="opaque")


def _ops(text: str) -> frozenset[str]:
    return frozenset(text.split())


TESTS = _ops("Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN")
#: These work in any layout, so they are given their inputs as those lie in memory.
ELEMENTWISE = TESTS | _ops(
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil Clip "
    "Cos Cosh Div Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Log Max Min Mod Mul Neg "
    "Not Or Pow PRelu RandomNormalLike RandomUniformLike Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus "
    "Softsign Sqrt StringConcat Sub Sum Tan Tanh Where Xor Atan2 Erfc Expm1 FloorDiv Hypot Log1p _Indices"
)
GIVE_INT64 = _ops("ArgMax ArgMin NonMaxSuppression NonZero SequenceLength Shape Size")
#: Two of these may give different results for the same inputs, so they are never merged.
RANDOM = _ops("Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
#: Of a recurrent primitive: the activations that it has by default, and those that have an alpha or a beta.
USUAL_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
TAKE_ALPHA, TAKE_BETA = _ops("Affine HardSigmoid Elu"), _ops("Affine HardSigmoid")
#: The order in which PyTorch keeps the gates of each.
TORCH_GATE_ORDERS = {"LSTM": "ifco", "GRU": "rzh", "RNN": "h"}
KERAS_GATE_ORDERS = {"LSTM": "ifco", "GRU": "zrh", "RNN": "h"}

#: The types that a primitive takes besides float64, where TensorFlow has more. Values of any other type are cast.
_TAKEN = {
    "float32": "Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf GlobalAveragePool "
    "HardSigmoid HardSwish LRN LeakyRelu Multinomial PRelu Resize Selu Sinh Softplus Softsign Tan",
    "float32 float64": "BatchNormalization Ceil Cos DepthToSpace DFT Exp Floor Gemm IsInf IsNaN Log LogSoftmax MaxPool "
    "Atan2 Erfc Expm1 Hypot Log1p Reciprocal Round Sigmoid Sin Softmax SpaceToDepth Sqrt Sum Tanh",
    "float32 float64 int32 int64": "ArgMax ArgMin CumSum Einsum MatMul Neg Pow Range ReduceLogSumExp "
    "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum TopK Trilu",
    "float32 float64 int32 int64 uint64": "Clip Max Min Mod",
    "float32 float64 int32 int64 bool": "Pad",
    "float32 float64 int32 int64 string": "Where",
    "float32 float64 int32 int64 uint8 uint32 uint64": "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mul Sub",
    "float32 float64 int32 int64 uint8 uint32 uint64 bool string": "Equal Expand Tile",
    "float32 float64 int64 string": "Unique",
    "float32 int32 int64 bool": "NonZero",
}
_TYPES = {op: names.split() for names, ops in _TAKEN.items() for op in ops.split()}
_RANKING = _ops("ArgMax ArgMin ReduceMax ReduceMin TopK")
#: Which inputs have the type in question. For any other op, all that are not int64 shapes or axes.
_TYPED_INPUTS = {"Where": (1, 2), "Pad": (0, 2), "Resize": (0,), "CumSum": (0,), "DFT": (0,)}


def working_type(op: str, dtype: DType) -> DType:
    """The type to compute in: the given one if the primitive takes it, or else the nearest that it takes."""
    names = _TYPES.get(op)
    if names is None or dtype.name in names or dtype.kind == "string" or dtype == FLOAT64:
        return dtype
    if dtype.kind == "float":
        return FLOAT32
    wide_enough = ("int32", "int64", "float32") if dtype.itemsize < 4 else ("int64", "float64", "float32")
    return next(BY_NAME[name] for name in wide_enough if name in names)


def is_exact(op: str, dtype: DType) -> bool:
    """Whether the type to compute in has as many digits as the given one."""
    working = working_type(op, dtype)
    if dtype.name == "uint64" and op in _RANKING:
        return False  # the upper half of the range would count as negative
    if dtype.kind == "int" and working.kind == "float":
        return working.itemsize > dtype.itemsize
    return working.itemsize >= dtype.itemsize


def typed_inputs(op: str, count: int) -> list[int]:
    return [slot for slot in _TYPED_INPUTS.get(op, range(count)) if slot < count]
