"""Python names from the scopes of a graph. Whatever a file calls something, only letters, digits and `_` come out."""

from __future__ import annotations

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable

#: The last part of a node's name says nothing if it is only the name that TensorFlow gives such an op by default.
_SAYS_NOTHING = re.compile(
    r"(conv\dd|conv\dd_transpose|convolution|depthwise|separable_conv2d|mat_mul|bias_add|fused_batch_norm|batchnorm|"
    r"batch_norm|layer_norm|tensordot|einsum|embedding_lookup|gather|resource_gather|read|read_variable_op|cond|while|"
    r"depthwise_conv2d_native|conv\dd_backprop_input|lstm|gru|rnn|dilated|identity|const|dropout|stateful_partitioned_call|partitioned_call)(_v\d)?(_\d+)?"
)
_OWN_WORDS = "self torch nn F load_model load x device dtype"


def snake_case(text: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", "_", text)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")


def scopes_of(name: str, keep_last: bool = False) -> list[str]:
    """The parts of a node's name, in snake case, without those that repeat or say nothing."""
    parts = [part for part in map(snake_case, name.split("/")) if part]
    if not keep_last and len(parts) > 1 and _SAYS_NOTHING.fullmatch(parts[-1]):
        parts.pop()
        while len(parts) > 1 and parts[-1] in ("batchnorm", "cond", "while", "conv1d", "tensordot", "einsum"):
            parts.pop()
    following = [*parts[1:], ""]
    return [part for part, after in zip(parts, following, strict=False) if not f"{after}_".startswith(f"{part}_")]


def common_scope(names: Iterable[list[str]]) -> list[str]:
    """The outer scopes that nearly all lie in, such as the model's own name."""
    remaining, shared = list(names), list[str]()
    while len(remaining) > 1:
        firsts = Counter(parts[0] for parts in remaining if len(parts) > 1).most_common(1)
        if not firsts or firsts[0][1] < 0.9 * len(remaining):
            break
        shared.append(firsts[0][0])
        remaining = [parts[1:] for parts in remaining if parts[:1] == shared[-1:]]
    return shared


class Names:
    """Hands out each name once."""

    def __init__(self, longest: int, reserved: Iterable[str] = (), outer: Iterable[str] = ()) -> None:
        self.longest, self.outer = longest, list(outer)
        self.taken = {*reserved, *keyword.kwlist, *_OWN_WORDS.split(), "l"}
        self._numbers: Counter[str] = Counter()

    def stem(self, parts: list[str]) -> str:
        """A name that is too long loses its outer scopes first."""
        parts = [word for part in parts for word in map(snake_case, re.split(r"[.[]", part)) if word] or ["value"]
        for scope in self.outer:
            parts = parts[1:] if len(parts) > 1 and parts[0] == scope else parts
        while len(parts) > 1 and len("_".join(parts)) > self.longest:
            parts = parts[1:]
        words = "_".join(parts).split("_")
        while len(words) > 1 and len("_".join(words)) > self.longest:
            words = words[1:]
        if words[0].isdigit():  # what is left of `layer_3/query` becomes `query_3`
            words = [*words[1:], words[0]]
        stem = "_".join(words)[: self.longest] or "value"
        return f"value_{stem}" if stem[0].isdigit() else stem

    def new(self, parts: list[str]) -> str:
        name = stem = self.stem(parts)
        while name in self.taken:
            self._numbers[stem] += 1
            name = f"{stem}_{self._numbers[stem] + 1}"
        self.taken.add(name)
        return name


BUILTINS = frozenset(dir(builtins)) - {"input"}
#: What `nn.Module` has, and a layer must not hide.
MODULE_ATTRIBUTES = (
    "add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr "
    "float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia "
    "named_buffers named_children named_modules named_parameters parameters register_backward_hook "
    "register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook "
    "register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook "
    "register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook set_extra_state "
    "set_submodule share_memory state_dict T_destination to to_empty train training type xpu zero_grad"
)
