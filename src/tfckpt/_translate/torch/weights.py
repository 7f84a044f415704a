"""The model's layers, parameters and buffers: the lines of `__init__`, and what goes into the weights file.

A weight is stored once, in the layout of its first user. Any other user is tied to it, or turns it as it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.layers import LayerTag
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._graph.shapes import inverse
from tfckpt._storage.tensors.data import Converted, Data, Reshaped
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt._translate.torch.names import AttributeTree, Path, expression, scopes_of
from tfckpt._translate.torch.printing import as_tuple, call, listed, torch_type
from tfckpt._translate.training import key_of

#: Marks a constant that was made from several weights, as a recurrent cell's are, with their keys.
MADE_FROM = "_made_from"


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
        steps = [self.data]
        while isinstance(steps[0], (Transposed, Reshaped, Converted)):
            steps.insert(0, steps[0].source)
        return steps

    @property
    def layout(self) -> tuple[Hashable, ...]:
        return tuple((step.shape, step.dtype, getattr(step, "order", None)) for step in self.steps)


def _applied(text: str, step: Data) -> str:
    if isinstance(step, Transposed):
        return f"{text}.T" if step.order == (1, 0) else f"{text}.permute({listed(step.order)})"
    if isinstance(step, Converted):
        return f"{text}.to({torch_type(step.dtype)})"
    return f"{text}.reshape({listed(step.shape) or '()'})"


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
    def __init__(self, names: Mapping[str, str], trains: Callable[[Node], bool]) -> None:
        """Both are for the constants that no layer holds: each key's dotted name, and whether one is a parameter."""
        self.names, self.trains = names, trains
        self.tensors: dict[str, Data] = {}
        self.keys: dict[str, tuple[str, ...]] = {}
        self.tied: dict[str, str] = {}
        self._attributes = AttributeTree()
        #: The lines that follow those which make the attributes.
        self._ties: list[str] = []
        self._homes: dict[Hashable, tuple[Path, Parameter]] = {}
        self._layers: dict[Hashable, str] = {}

    @property
    def lines(self) -> list[str]:
        return [*self._attributes.lines(), *self._ties]

    def _store(self, path: Path, weight: Parameter) -> None:
        self._homes[weight.identity] = path, weight
        self.tensors[".".join(path)] = weight.data
        self.keys[".".join(path)] = weight.keys

    def layer(self, tag: LayerTag, module: Module, holds_others: bool) -> str | None:
        """The attribute that holds a layer with these weights. None if one is already stored in another layout."""
        constructor, parts, others = module
        key = (constructor, *((part, weight.identity, weight.layout) for part, weight in parts.items()))
        if parts and key in self._layers:
            return self._layers[key]
        homes = {part: self._homes.get(weight.identity) for part, weight in parts.items() if weight.is_models_own}
        if any(home and home[1].layout != parts[part].layout for part, home in homes.items()):
            return None
        frozen = "" if tag.trainable else ".requires_grad_(False)"
        path = self._attributes.add_layer(tag.name, constructor + frozen, holds_others)
        for part, weight in parts.items():
            is_statistic, home = part.startswith("running_"), homes.get(part)
            if home and home[0][-1].startswith("running_") == is_statistic:
                self._ties.append(f"{expression((*path, part))} = {expression(home[0])}")
                self.tied[".".join((*path, part))] = ".".join(home[0])
                continue
            self._store((*path, part), weight)
            if not (weight.is_models_own or is_statistic or frozen):  # such as a scale that is all ones
                self._ties.append(f"{expression((*path, part))}.requires_grad_(False)")
        self.tensors.update({".".join((*path, part)): data for part, data in others.items()})
        self._layers[key] = expression(path)
        return expression(path)

    def text_of(self, weight: Parameter) -> str:
        """An expression for the weight, which is stored by itself if no layer holds it."""
        if weight.identity not in self._homes:
            # A vector is kept as the model has it, though it may be given axes to broadcast along.
            self._declare(weight._replace(data=weight.steps[0]) if len(weight.steps[0].shape) == 1 else weight)
        path, stored = self._homes[weight.identity]
        text, own, wanted = expression(path), stored.steps, weight.steps
        shared = next((n for n in range(len(own), 0, -1) if stored.layout[:n] == weight.layout[:n]), 1)
        for step, before in zip(own[: shared - 1 : -1], own[-2::-1], strict=False):
            text = _applied(text, _undoing(step, before))
        for step in wanted[shared:]:
            text = _applied(text, step)
        return text

    def empty_buffer(self) -> str:
        """It is not saved. It tells a model without weights which float type it has been given."""
        self._ties.append("self.register_buffer('_floats', torch.zeros(0), persistent=False)")
        return "self._floats"

    def _declare(self, weight: Parameter) -> None:
        node, data = weight.node, weight.data
        dtype = None if data.dtype.name == "float32" else torch_type(data.dtype)
        empty = call("torch.zeros", listed(data.shape) or as_tuple(()), dtype=dtype)
        if dotted := self.names.get(key_of(node)):
            name = dotted.split(".")
        else:
            own = node.attrs.get("_name") or node.attrs.get("_source", "")
            scopes = scopes_of(own, keep_last="_name" in node.attrs)
            name = ["_".join(scopes[-2:]) or "constant"]
        self._store(self._attributes.add_tensor(name, empty, data.dtype.kind == "float" and self.trains(node)), weight)
