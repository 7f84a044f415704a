"""The model's layers, parameters and buffers: the lines of `__init__`, and what goes into the weights file.

A weight is stored once, in the layout of its first user. Any other user is tied to it, or turns it as it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.layers import LayerTag
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._graph.shapes import inverse, without_ones
from tfckpt._storage.tensors.data import Converted, Data, Reshaped
from tfckpt._storage.tensors.transposed import Transposed, views_behind
from tfckpt._translate.torch.attributes import TENSOR, Attribute, Constructor
from tfckpt._translate.torch.names import constant_name
from tfckpt._translate.torch.printing import listed, torch_type
from tfckpt._translate.training import key_of

#: Marks a constant that was made from several weights, as a recurrent cell's are, with their keys.
MADE_FROM = "_made_from"
#: An attribute, and the name of one of its tensors.
Part: TypeAlias = tuple[Attribute, str]


class Parameter(NamedTuple):
    """A constant of the ONNX graph, perhaps in yet another layout."""

    node: Node
    data: Data
    #: For values that were worked out from the constant: what they are, so that equal ones are stored once.
    source: Hashable = None

    @property
    def identity(self) -> Hashable:
        return self.source or id(self.steps[0])

    @staticmethod
    def of(value: Value) -> Parameter:
        return Parameter(value.node, value.node.attrs["value"])

    def transposed(self) -> Parameter:
        if isinstance(self.data, Transposed) and self.data.order == (1, 0):
            return self._replace(data=self.data.source)
        return self._replace(data=Transposed(self.data, (1, 0)))

    @property
    def is_models_own(self) -> bool:
        """Whether the model holds it, as opposed to its having been made up for the translation."""
        return "_name" in self.node.attrs and FOLDED not in self.node.attrs

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(self.node.attrs.get(MADE_FROM, [key_of(self.node)] if self.is_models_own else []))

    @property
    def steps(self) -> list[Data]:
        """From the values as the model holds them to these."""
        return views_behind(self.data)

    @property
    def layout(self) -> tuple[Hashable, ...]:
        return tuple((step.shape, step.dtype, getattr(step, "order", None)) for step in self.steps)


def _applied(text: str, step: Data) -> str:
    if isinstance(step, Transposed):
        return f"{text}.T" if step.order == (1, 0) else f"{text}.permute({listed(step.order)})"
    if isinstance(step, Converted):
        return f"{text}.to({torch_type(step.dtype)})"
    is_a_vector = len(without_ones(step.shape)) == 1 and step.size > 1
    sizes = [-1 if is_a_vector and size > 1 else size for size in step.shape]
    return f"{text}.reshape({listed(sizes) or '()'})"


def _undoing(step: Data, before: Data) -> Data:
    if isinstance(step, Transposed):
        return Transposed(step, inverse(step.order))
    return Converted(step, before.dtype) if isinstance(step, Converted) else Reshaped(step, before.shape)


class Module(NamedTuple):
    """An `nn` layer. `others` is state that is no weight."""

    constructor: str
    parts: Mapping[str, Parameter] = {}
    others: Mapping[str, Data] = {}


class Parameters:
    def __init__(self, names: Mapping[str, tuple[str, str]], trains: Callable[[Node], bool]) -> None:
        """Both are for the constants that no layer holds: each key's two names, and whether one is a parameter.

        The names are PyTorch's, with dots, and the model's own.
        """
        self.names, self.trains = names, trains
        #: By what the code calls them.
        self.attributes: dict[str, Attribute] = {}
        #: What is saved, and each part that is another's. A tensor that no layer holds is its own part "".
        self.stored: dict[Part, Parameter] = {}
        self.others: dict[Part, Data] = {}
        self.ties: dict[Part, Part] = {}
        self._homes: dict[Hashable, tuple[str, str]] = {}
        self._layers: dict[Hashable, str] = {}

    def _add(self, attribute: Attribute) -> str:
        text = f"_m{len(self.attributes)}"
        self.attributes[text] = attribute
        return text

    def _store(self, text: str, part: str, weight: Parameter) -> None:
        self._homes[weight.identity] = text, part
        self.stored[self.attributes[text], part] = weight

    def _home(self, weight: Parameter) -> Part | None:
        text, part = self._homes.get(weight.identity, ("", ""))
        return (self.attributes[text], part) if text else None

    def _is_fixed(self, weight: Parameter, tag: LayerTag) -> bool:
        """Whether it was made up, as a scale that is all ones, or is frozen in a layer that trains."""
        return not weight.is_models_own or (tag.trainable and bool(weight.node.stored) and not self.trains(weight.node))

    def layer(self, tag: LayerTag, module: Module) -> str | None:
        """What the code calls a layer with these weights. None if one is already stored in another layout."""
        constructor, parts, others = module
        key = (constructor, *((part, weight.identity, weight.layout) for part, weight in parts.items()))
        if parts and key in self._layers:
            return self._layers[key]
        homes = {part: self._home(weight) for part, weight in parts.items() if weight.is_models_own}
        if any(home and self.stored[home].layout != parts[part].layout for part, home in homes.items()):
            return None
        own = [part for part in parts if not part.startswith("running_")]
        fixed = tuple(part for part in own if self._is_fixed(parts[part], tag))
        trains = tag.trainable if own else None
        attribute = Attribute(Constructor.of_layer(constructor), tag.name, trains, tag.switches, fixed)
        text = self._layers[key] = self._add(attribute)
        for part, weight in parts.items():
            if (home := homes.get(part)) and home[1].startswith("running_") == part.startswith("running_"):
                self.ties[attribute, part] = home
                if home[0].function == "nn.Embedding" != attribute.function and home[0].name == attribute.name:
                    attribute.name = ("head",)
            else:
                self._store(text, part, weight)
        self.others.update({(attribute, part): data for part, data in others.items()})
        return text

    def text_of(self, weight: Parameter) -> str:
        """An expression for the weight, which is stored by itself if no layer holds it."""
        if weight.identity not in self._homes:
            # A vector is kept as the model has it, though it may be given axes to broadcast along.
            self._declare(weight._replace(data=weight.steps[0]) if len(weight.steps[0].shape) == 1 else weight)
        holder, part = self._homes[weight.identity]
        text, stored = f"{holder}.{part}".rstrip("."), self.stored[self.attributes[holder], part]
        own, wanted = stored.steps, weight.steps
        shared = next((n for n in range(len(own), 0, -1) if stored.layout[:n] == weight.layout[:n]), 1)
        for step, before in zip(own[: shared - 1 : -1], own[-2::-1], strict=False):
            text = _applied(text, _undoing(step, before))
        for step in wanted[shared:]:
            text = _applied(text, step)
        return text

    def _declare(self, weight: Parameter) -> None:
        node, data = weight.node, weight.data
        dotted, own = self.names.get(key_of(node), ("", ""))
        if dotted:
            name = dotted.split(".")
        else:
            name = [constant_name(node.attrs.get("_name") or node.attrs.get("_source", ""))]
        sizes = {f"axis_{axis}_width": str(size) for axis, size in enumerate(data.shape)}
        dtype = {} if data.dtype.name == "float32" else {"dtype": torch_type(data.dtype)}
        trains = (data.dtype.kind == "float" and self.trains(node)) or None
        self._store(
            self._add(Attribute(Constructor(TENSOR, sizes, dtype), tuple(name), trains, word=own.rpartition("/")[2])),
            "",
            weight,
        )
