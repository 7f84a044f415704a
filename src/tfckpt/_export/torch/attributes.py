"""Where each layer and parameter lies in the model. Scopes become nested modules, so a tensor's path is its name."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tfckpt._export.torch.names import MODULE_ATTRIBUTES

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
