"""The names under which TensorFlow 2.4 to 2.21 save the functions that are translated.

Only a whole name tells a function: `image.transpose` is not `transpose`.
"""

from __future__ import annotations

#: For each module, its functions. Those of compat.v1 differ only in their arguments' names, but for `where`.
_MODULES = {
    "": "broadcast_to cast clip_by_value concat convert_to_tensor expand_dims fill gather identity norm one_hot ones "
    "ones_like pad range realdiv repeat reshape reverse roll shape slice split squeeze stack stop_gradient tile "
    "transpose unstack where zeros zeros_like",
    "math.": "abs acos acosh add add_n argmax argmin asin asinh atan atan2 atanh ceil cos cosh cumsum divide "
    "divide_no_nan equal erf erfc exp expm1 floor floordiv floormod greater greater_equal is_finite is_inf is_nan "
    "l2_normalize less less_equal log log1p log_sigmoid logical_and logical_not logical_or maximum minimum multiply "
    "negative not_equal pow reciprocal reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean reduce_min "
    "reduce_prod reduce_std reduce_sum reduce_variance rint round rsqrt sigmoid sign sin sinh softplus sqrt square "
    "squared_difference subtract tan tanh top_k truediv",
    "nn.": "bias_add depth_to_space elu gelu leaky_relu log_softmax moments relu relu6 selu silu softmax softsign "
    "space_to_depth",
    "linalg.": "matmul matrix_transpose",
    "image.": "resize",
    "__operators__.": "add eq getitem ne",
    "compat.v1.": "convert_to_tensor expand_dims floor_div gather norm ones_like pad shape squeeze transpose where "
    "zeros_like",
    "compat.v1.math.": "argmax argmin l2_normalize reduce_all reduce_any reduce_logsumexp reduce_max reduce_mean "
    "reduce_min reduce_prod reduce_sum",
    "compat.v1.nn.": "depth_to_space log_softmax moments softmax space_to_depth",
}
#: For each saved name, the one in the table of functions.
SHORT_NAMES = {module + name: name for module, names in _MODULES.items() for name in names.split()}
SHORT_NAMES["image.transpose"] = "image_transpose"
