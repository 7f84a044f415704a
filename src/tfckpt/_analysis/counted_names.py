"""Names that a library makes by counting, such as `dense_2`. They tell only how many such layers were made before."""

from __future__ import annotations

import re

#: The names that Keras, tf.layers and slim give to what has none, and the positions in a checkpoint's keys.
_COUNTED = re.compile(
    r"(?:(?:einsum_)?dense|fully_connected|(?:separable_?|depthwise_)?conv(?:olution)?(?:\dd)?(?:_transpose)?"
    r"|(?:batch|layer|group)_?norm(?:alization)?(?:_v[12])?|embedding|p_re_lu|multi_head_attention|time_distributed"
    r"|bidirectional|(?:forward_|backward_)?(?:lstm|gru|simple_rnn)(?:_cell)?|variable|input(?:_layer)?|output"
    r"|add|concatenate|activation|sequential|functional|model)(?:_\d+)?|layer_with_weights-\d+",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.*?)[-_]?(\d{1,9})", re.DOTALL)


def is_counted(name: str) -> bool:
    return bool(_COUNTED.fullmatch(name))


def uncounted(name: str) -> str:
    """`encoder/dense_2/kernel` gives `encoder/dense/kernel`."""
    return "/".join(re.sub(r"_\d+$", "", part) for part in name.split("/"))


def stem_and_number(name: str) -> tuple[str, int]:
    """`fc2` gives ("fc", 2). The first of a series often has no number, and counts as 0."""
    found = _NUMBERED.fullmatch(name)
    return (found[1].lower(), int(found[2])) if found else (name.lower(), 0)
