"""TFLite's builtin operators: their numbers, their options and which of their inputs are weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfckpt._readers.tflite.tables import FlatTable

#: In the order of their numbers.
_BUILTINS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC
    LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH
    SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL
    FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL
    REVERSE_V2 ADD_N GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND
    HARD_SWISH IF WHILE NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS
    HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG
    STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT
    STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT
    STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE
    STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
"""
BUILTINS = _BUILTINS.split()

_STEPS = "padding:b stride_w:i stride_h:i"
_DILATIONS = "dilation_w:i=1 dilation_h:i=1"
#: The fields of each table of options, in order, with their letters in `struct`. `*` is a vector and `s` is text.
_FIELDS = {
    "CONV_2D": f"{_STEPS} activation:b {_DILATIONS}",
    "DEPTHWISE_CONV_2D": f"{_STEPS} multiplier:i activation:b {_DILATIONS}",
    "TRANSPOSE_CONV": f"{_STEPS} activation:b",
    "CONV_3D CONV_3D_TRANSPOSE": f"padding:b stride_d:i stride_w:i stride_h:i activation:b dilation_d:i=1 {_DILATIONS}",
    "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D": f"{_STEPS} window_w:i window_h:i activation:b",
    "FULLY_CONNECTED": "activation:b shuffled:b keep_dims:?",
    "ADD SUB MUL DIV L2_NORMALIZATION RNN": "activation:b",
    "CONCATENATION": "axis:i activation:b",
    "SOFTMAX": "beta:f",
    "LOCAL_RESPONSE_NORMALIZATION": "depth_radius:i bias:f alpha:f beta:f",
    "LSTM": "activation:b cell_clip:f projection_clip:f is_basic:b",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "activation:b cell_clip:f projection_clip:f time_major:? - is_diagonal:?",
    "BIDIRECTIONAL_SEQUENCE_LSTM": "activation:b cell_clip:f projection_clip:f merge:? time_major:?=1",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "time_major:? activation:b",
    "RESIZE_BILINEAR": "- - align_corners:? half_pixel_centers:?",
    "RESIZE_NEAREST_NEIGHBOR": "align_corners:? half_pixel_centers:?",
    "RESHAPE": "new_shape:*i",
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": "block_size:i",
    "GATHER": "axis:i batch_dims:i",
    "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL": "keep_dims:?",
    "SQUEEZE": "squeeze_dims:*i",
    "STRIDED_SLICE": "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?",
    "FAKE_QUANT": "min:f max:f num_bits:i narrow_range:?",
    "PACK UNPACK": "- axis:i",
    "ONE_HOT": "axis:i",
    "LEAKY_RELU": "alpha:f",
    "MIRROR_PAD": "mode:b",
    "REVERSE_SEQUENCE": "seq_dim:i batch_dim:i",
    "IF": "then_branch:i else_branch:i",
    "WHILE": "cond:i body:i",
    "CALL_ONCE": "body:i",
    "STABLEHLO_COMPOSITE": "- body:i",
    "BATCH_MATMUL": "adj_x:? adj_y:?",
    "CUMSUM": "exclusive:? reverse:?",
    "HASHTABLE": "table:i key_type:b value_type:b",
    "VAR_HANDLE": "container:s name:s",
    "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL": "seed:q seed2:q",
    "BUCKETIZE": "boundaries:*f",
    "GELU": "approximate:?",
}
_OPTIONS = {kind: fields.split() for kinds, fields in _FIELDS.items() for kind in kinds.split()}


def options_of(kind: str, table: FlatTable | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for field, text in enumerate(_OPTIONS.get(kind, ())):
        name, _, stated = text.partition(":")
        letter, _, default = stated.partition("=")
        if letter == "s":
            options[name] = table.text(field) if table else ""
        elif letter.startswith("*"):
            options[name] = table.numbers(field, letter[1]) if table else ()
        elif letter:
            usual = {"?": bool, "f": float}.get(letter, int)(int(default or 0))
            options[name] = table.number(field, letter, usual) if table else usual
    return options


def _lstm_parts(first: int, prefix: str = "") -> dict[int, str]:
    gated = {"kernel": "ifco", "recurrent_kernel": "ifco", "peephole": "ifo", "bias": "ifco"}
    names = [*(f"{part}_{gate}" for part, gates in gated.items() for gate in gates), "projection", "projection_bias"]
    return {slot: prefix + name for slot, name in enumerate(names, first)}


_KERNEL_AND_BIAS = {1: "kernel", 2: "bias"}
_LSTM = _lstm_parts(1) | {slot: f"norm_{gate}" for slot, gate in enumerate("ifco", 20)}
_RNN = {1: "kernel", 2: "recurrent_kernel", 3: "bias"}
#: For each operator that is a layer: a word for it, and what its inputs are to it if they are constants.
LAYERS: dict[str, tuple[str, dict[int, str]]] = {
    "CONV_2D": ("conv", _KERNEL_AND_BIAS),
    "CONV_3D": ("conv", _KERNEL_AND_BIAS),
    "DEPTHWISE_CONV_2D": ("depthwise", _KERNEL_AND_BIAS),
    "TRANSPOSE_CONV": ("conv_transpose", {1: "kernel", 3: "bias"}),
    "Convolution2DTransposeBias": ("conv_transpose", _KERNEL_AND_BIAS),
    "CONV_3D_TRANSPOSE": ("conv_transpose", {1: "kernel", 3: "bias"}),
    "FULLY_CONNECTED": ("dense", _KERNEL_AND_BIAS),
    "BATCH_MATMUL": ("dense", {1: "kernel"}),
    "GATHER": ("embedding", {0: "embeddings"}),
    "EMBEDDING_LOOKUP": ("embedding", {1: "embeddings"}),
    "PRELU": ("prelu", {1: "alpha"}),
    "LSTM": ("lstm", _LSTM),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": ("lstm", _LSTM),
    "BIDIRECTIONAL_SEQUENCE_LSTM": ("lstm", _lstm_parts(1, "forward/") | _lstm_parts(18, "backward/")),
    "RNN": ("rnn", _RNN),
    "UNIDIRECTIONAL_SEQUENCE_RNN": ("rnn", _RNN),
}
