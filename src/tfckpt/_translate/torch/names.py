"""Python names from the scopes of a graph. Whatever a file calls something, only letters, digits and `_` come out.

For layers and parameters, scopes become nested modules, so a tensor's path in the model is its name.
"""

from __future__ import annotations

import builtins
import itertools
import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from tfckpt._graph.ops.signatures import signature_of

#: The last part of a node's name says nothing if it is only the name that TensorFlow gives such an op by default.
_SAYS_NOTHING = re.compile(
    r"(conv\dd|conv\dd_transpose|convolution|depthwise|separable_conv2d|mat_mul|bias_add|fused_batch_norm|batchnorm|"
    r"batch_norm|layer_norm|tensordot|einsum|embedding_lookup|gather|resource_gather|read|read_variable_op|cond|while|"
    r"depthwise_conv2d_native|conv\dd_backprop_input|lstm|gru|rnn|dilated|identity|const|dropout|stateful_partitioned_call|partitioned_call)(_v\d)?(_\d+)?"
)
#: The functions of TensorFlow that name a node, and are no op.
_FUNCTIONS = ("zeros", "ones", "truediv", "stack", "tf")
_OWN_WORDS = "self torch nn F load_model load x device dtype"


def snake_case(text: str) -> str:
    text = text.replace("PReLU", "Prelu").replace("ReLU", "Relu")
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


def _is_an_ops_name(part: str) -> bool:
    """Whether TensorFlow gave it, as `strided_slice_8` or `zeros_like`."""
    words = re.sub(r"(?:_\d+)+$", "", part).split("_")
    return words[0] in _FUNCTIONS or signature_of("".join(word.capitalize() for word in words)) is not None


def constant_name(node_name: str) -> str:
    """After its node, as far as the author named that."""
    parts = scopes_of(node_name, keep_last=True)
    own = list(itertools.takewhile(lambda part: not _is_an_ops_name(part), parts))
    return "_".join(parts[-2:] if own == parts and parts else [*own[-1:], "constant"])


def common_scope(names: Iterable[list[str]]) -> list[str]:
    """The outer scopes that most lie in, such as the model's own name."""
    remaining, shared = list(names), list[str]()
    while len(remaining) > 1:
        firsts = Counter(parts[0] for parts in remaining if len(parts) > 1).most_common(1)
        if not firsts or 3 * firsts[0][1] < 2 * len(remaining):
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
#: What `nn.Module` has, and a layer must not hide. transformers adds `smart_apply` to it.
MODULE_ATTRIBUTES = (
    "add_module apply bfloat16 buffers call_super_init children compile cpu cuda double dump_patches eval extra_repr "
    "float forward get_buffer get_extra_state get_parameter get_submodule half ipu load_state_dict modules mtia "
    "named_buffers named_children named_modules named_parameters parameters register_backward_hook "
    "register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook "
    "register_full_backward_pre_hook register_load_state_dict_post_hook register_load_state_dict_pre_hook "
    "register_module register_parameter register_state_dict_post_hook register_state_dict_pre_hook set_extra_state "
    "forward_logits set_submodule share_memory smart_apply state_dict T_destination to to_empty train training type "
    "xpu zero_grad"
)


Path: TypeAlias = tuple[str, ...]

_LONGEST, _DEEPEST = 60, 12
_RESERVED = frozenset({*keyword.kwlist, *MODULE_ATTRIBUTES.split()})
_PLAIN, _NUMBERED = "nn.Module()", "nn.ModuleDict()"
#: What nn.ModuleDict has, and the layers that may have others within them.
LAYER_ATTRIBUTES = (
    "affine bias clear dilation elementwise_affine embedding_dim eps from_pretrained groups in_channels in_features "
    "items kernel_size keys max_norm momentum norm_type normalized_shape num_batches_tracked num_embeddings "
    "num_features out_channels out_features output_padding padding padding_idx padding_mode pop reset_parameters "
    "reset_running_stats running_mean running_var scale_grad_by_freq sparse stride track_running_stats transposed "
    "update values weight"
)
_RESERVED_IN_LAYERS = frozenset(LAYER_ATTRIBUTES.split())


def expression(path: Path) -> str:
    return "self" + "".join(f"[{part!r}]" if part.isdigit() else f".{part}" for part in path)


class AttributeTree:
    def __init__(self) -> None:
        #: What each attribute is set to, and the attributes within it. The model itself is ().
        self._values: dict[Path, str] = {(): _PLAIN}
        self._inner: dict[Path, list[Path]] = {(): []}
        self._buffers: set[Path] = set()
        self._numbers: dict[Path, int] = {}

    def _spelled(self, parent: Path, name: str, is_module: bool) -> str:
        """Whatever a file calls something, only letters, digits and `_` come out."""
        word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[-_LONGEST:].lstrip("_") or "layer"
        if word.isdigit() and is_module and parent and self._values[parent] == _PLAIN and not self._inner[parent]:
            self._values[parent] = _NUMBERED
        if word[0].isdigit() and not (word.isdigit() and is_module and self._values[parent] == _NUMBERED):
            return f"layer_{word}"
        is_reserved = word in _RESERVED or (word in _RESERVED_IN_LAYERS and self._values[parent] != _PLAIN)
        return f"{word}_" if is_reserved else word

    def _added(self, wanted: Path, value: str, holds_others: bool) -> Path:
        path = wanted
        while path in self._values:
            self._numbers[wanted] = self._numbers.get(wanted, 1) + 1
            stem = f"layer_{wanted[-1]}" if wanted[-1].isdigit() else wanted[-1].rstrip("_")
            path = (*wanted[:-1], f"{stem}_{self._numbers[wanted]}")
        self._values[path] = value
        self._inner[path[:-1]].append(path)
        if holds_others:
            self._inner[path] = []
        return path

    def _scope(self, scopes: Sequence[str]) -> Path:
        parent: Path = ()
        for scope in scopes[-_DEEPEST:]:
            path = (*parent, self._spelled(parent, scope, is_module=True))
            parent = path if path in self._inner else self._added(path, _PLAIN, holds_others=True)
        return parent

    def add_layer(self, name: Sequence[str], constructor: str, holds_others: bool) -> Path:
        """A layer that `holds_others` may be the scope of other layers too, as a convolution is of its batch norm."""
        parent = self._scope(name[:-1])
        path = (*parent, self._spelled(parent, name[-1], is_module=True))
        is_scope = self._values.get(path) == _PLAIN and _RESERVED_IN_LAYERS.isdisjoint(p[-1] for p in self._inner[path])
        if not (is_scope and holds_others):
            return self._added(path, constructor, holds_others)
        self._values[path] = constructor
        return path

    def add_tensor(self, name: Sequence[str], empty: str, trains: bool) -> Path:
        parent = self._scope(name[:-1])
        wanted = (*parent, self._spelled(parent, name[-1], is_module=False))
        path = self._added(wanted, f"nn.Parameter({empty})" if trains else empty, holds_others=False)
        self._buffers.update([] if trains else [path])
        return path

    def lines(self, parent: Path = ()) -> Iterator[str]:
        for path in self._inner.get(parent, ()):
            if path in self._buffers:
                yield f"{expression(parent)}.register_buffer({path[-1]!r}, {self._values[path]})"
            else:
                yield f"{expression(path)} = {self._values[path]}"
            yield from self.lines(path)
