"""What a module holds: layers, tensors and other modules. Each is `_m` and a number until it has a name."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tfckpt._translate.torch.printing import as_tuple, call, listed

TENSOR, SEQUENTIAL, MODULE_LIST = "torch.zeros", "nn.Sequential", "nn.ModuleList"

_CONVOLUTION = {"stride": "1", "padding": "0", "output_padding": "0", "dilation": "1", "groups": "1", "bias": "True"}
#: By a part of the layer's class name: our words for its first arguments, and PyTorch's defaults for the others.
_SIGNATURES: dict[str, tuple[str, Mapping[str, str]]] = {
    "Conv": ("in_channels out_channels kernel_size", _CONVOLUTION),
    "Linear": ("in_width out_width", {"bias": "True"}),
    "BatchNorm": ("channels", {"eps": "1e-05", "momentum": "0.1"}),
    "LayerNorm": ("width", {"eps": "1e-05"}),
    "Embedding": ("count out_width", {}),
    "Dropout": ("dropout", {}),
    "LSTM|GRU|RNN": ("in_width out_width", {"bias": "True"}),
    "PReLU": ("channels", {}),
}


class Constructor(NamedTuple):
    """A call that makes an attribute. Its arguments are source text."""

    function: str
    #: By name, though they are passed by position.
    required: Mapping[str, str] = {}
    #: All its keywords, those that have their default too.
    optional: Mapping[str, str] = {}
    defaults: Mapping[str, str] = {}

    @staticmethod
    def of_layer(text: str) -> Constructor:
        tree = ast.parse(text, mode="eval").body
        assert isinstance(tree, ast.Call)
        function = ast.unparse(tree.func)
        words, defaults = next((found for kind, found in _SIGNATURES.items() if re.search(kind, function)), ("", {}))
        names = [*words.split(), *(f"option_{number}" for number in range(len(tree.args)))]
        required = {name: ast.unparse(argument) for name, argument in zip(names, tree.args, strict=False)}
        given = {str(keyword.arg): ast.unparse(keyword.value) for keyword in tree.keywords}
        return Constructor(function, required, {**defaults, **given}, defaults)

    @property
    def arguments(self) -> dict[str, str]:
        return {**self.required, **self.optional}

    def given(self, arguments: Mapping[str, str]) -> Constructor:
        """The same call with other values."""
        required, optional = ({name: arguments[name] for name in part} for part in (self.required, self.optional))
        return self._replace(required=required, optional=optional)

    def __str__(self) -> str:
        keywords = {name: text for name, text in self.optional.items() if text != self.defaults.get(name)}
        if self.function == TENSOR:
            return call(TENSOR, listed(self.required.values()) or as_tuple(()), **keywords)
        return call(self.function, *self.required.values(), **keywords)


@dataclass(eq=False)
class Attribute:
    constructor: Constructor
    #: The scopes and the name that it has in the model. They come from the file, and may hold any text.
    name: tuple[str, ...]
    #: None if it has no parameters of its own.
    trains: bool | None = None
    #: Whether `train()` may change what it does.
    switches: bool = True
    #: Its parameters that never train, such as the scale of a batch norm that has none in the original.
    fixed: tuple[str, ...] = ()
    #: What a block or a list holds, by name or by number.
    inner: dict[str, Attribute] = field(default_factory=dict)
    is_held: bool = False
    #: For a tensor, its own last name in the model. `name` may have PyTorch's `weight` in its place.
    word: str = ""

    @property
    def function(self) -> str:
        return self.constructor.function

    @property
    def kind(self) -> Hashable:
        """Equal for attributes that one line can make, given other numbers."""
        arguments = self.constructor.arguments
        return self.function, tuple(arguments), self.fixed, arguments.get("groups", "1") == "1"

    @property
    def is_dropout(self) -> bool:
        return self.function.startswith("nn.Dropout")

    @property
    def is_batch_norm(self) -> bool:
        return self.function.startswith("nn.BatchNorm")

    @property
    def is_list(self) -> bool:
        return self.function in (SEQUENTIAL, MODULE_LIST)

    @property
    def is_light(self) -> bool:
        """Whether it only finishes what another layer has computed."""
        return self.is_dropout or self.is_batch_norm or self.function in ("nn.LayerNorm", "nn.PReLU", TENSOR)

    @property
    def has_parameters(self) -> bool:
        return any(leaf.trains is not None for leaf in self.leaves())

    def hold(self, name: str, other: Attribute) -> None:
        self.inner[name], other.is_held = other, True

    def leaves(self) -> Iterator[Attribute]:
        """The layers and the tensors."""
        if not self.inner:
            yield self
        for attribute in self.inner.values():
            yield from attribute.leaves()

    def lines(self, name: str, constructor: Constructor) -> list[str]:
        """Those of `__init__` that make it."""
        if self.function != TENSOR:
            fixed = [f"self.{name}.{part}.requires_grad_(False)" for part in self.fixed]
            return [f"self.{name} = {constructor}", *fixed]
        if self.trains is None:
            return [f"self.register_buffer({name!r}, {constructor})"]
        return [f"self.{name} = nn.Parameter({constructor})"]
