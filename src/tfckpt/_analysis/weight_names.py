"""What a weight's name suggests. It counts only where no graph says what the weight is.

A name that a library made by counting, such as `dense_2`, tells only how many such layers were made before.
"""

from __future__ import annotations

import re

BIAS_WORDS = ("bias", "biases", "b")
#: What libraries call the same thing.
_SYNONYMS = {
    **dict.fromkeys(("weights", "weight", "w", "_kernel"), "kernel"),
    **dict.fromkeys(BIAS_WORDS, "bias"),
    **dict.fromkeys(("embedding", "_embeddings"), "embeddings"),
    "depthwise_weights": "depthwise_kernel",
    "pointwise_weights": "pointwise_kernel",
    "layer_norm_scale": "gamma",
    "layer_norm_bias": "beta",
    "running_mean": "moving_mean",
    **dict.fromkeys(("running_var", "moving_var"), "moving_variance"),
    "batchnorm": "batch_normalization",
    "layernorm": "layer_normalization",
}
#: The values with which a normalisation leaves a channel as it is.
NEUTRAL_VALUES = {"gamma": 1.0, "beta": 0.0, "moving_mean": 0.0, "moving_variance": 1.0}
#: Batch norm updates these from the data, even in a layer that no gradient reaches.
STATISTICS = ("moving_mean", "moving_variance", "running_mean", "running_var")

_KERNEL = r"(?:(?:depth|point)wise_)?(?:kernel|weights?)|filters?"
#: The word that tells what a tensor is to its layer. The rest of the name, such as the 1 of `w1`, is the layer's.
_KINDS = {
    "recurrent": r"recurrent_kernel",
    "mean": r"(?:moving_|running_)?mean",
    "variance": r"(?:moving_|running_)?var(?:iance)?(?![a-z])",
    "gamma": r"gamma",
    "beta": r"beta",
    "bias": r"bias(?:es)?|^b(?=.?$|[_\d])|(?<=_)b$",
    "kernel": rf"{_KERNEL}|^w(?=.?$|[_\d])|(?<=_)w$",
}
#: Only as a word of its own, because a kernel's axes are turned on this evidence alone.
KERNEL_WORD = re.compile(r"(?<![a-z])(?:kernels?|weights?|filters?|matrix|w|dw)(?![a-z])", re.IGNORECASE)
EMBEDDING_WORD = re.compile(r"embed|(?<![a-z])(?:emb|wte|wpe)(?![a-z])", re.IGNORECASE)
#: The part of a TF2 checkpoint's key that tells a Keras layer's position in its model.
LAYER_POSITION = re.compile(r"(?:layer_with_weights-|_operations/)\d+/")
#: The names that Keras, tf.layers and slim give to what has none, and the positions in a checkpoint's keys.
_COUNTED = re.compile(
    r"(?:(?:einsum_)?dense|fully_connected|(?:separable_?|depthwise_)?conv(?:olution)?(?:\dd)?(?:_transpose)?"
    r"|(?:batch|layer|group)_?norm(?:alization)?(?:_v[12])?|embedding|p_re_lu|multi_head_attention|time_distributed"
    r"|bidirectional|(?:forward_|backward_)?(?:lstm|gru|simple_rnn)(?:_cell)?|variable|input(?:_layer)?|output"
    r"|add|concatenate|activation|sequential|functional|model)(?:_\d+)?|layer_with_weights-\d+",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*?)[-_]?(\d{1,9})", re.DOTALL)


def usual_word(word: str) -> str:
    """Keras's word, where other libraries have their own."""
    return _SYNONYMS.get(word, word)


def kind_and_rest(leaf: str) -> tuple[str | None, str]:
    """`w1` gives ("kernel", "1")."""
    for kind, pattern in _KINDS.items():
        if re.search(pattern, leaf):
            return kind, re.sub(pattern, "", leaf).strip("_")
    return None, ""


def bias_names(kernel: str) -> list[str]:
    """What the bias of the same layer may be called: `fc_w` gives `fc_bias`, `fc_biases` and `fc_b`."""
    return [re.sub(rf"^_kernel|{_KERNEL}|(?<![a-z])w(?![a-z])", word, kernel, count=1) for word in BIAS_WORDS]


def is_counted(name: str) -> bool:
    return bool(_COUNTED.fullmatch(name))


def stem_and_number(name: str) -> tuple[str, int]:
    """`fc2` gives ("fc", 2). The first of a series often has no number, and counts as 0."""
    found = _NUMBERED.fullmatch(name)
    return (found[1].lower(), int(found[2])) if found else (name.lower(), 0)
