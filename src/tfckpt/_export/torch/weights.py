"""The model's layers, parameters and buffers: the lines of `__init__`, and what goes into the weights file.

A weight is stored once, in the layout of its first user. Any other user is tied to it, or turns it as it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

from tfckpt._export.torch.literals import as_tuple, call, listed, torch_type
from tfckpt._export.torch.names import Names, scopes_of
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._storage.tensors.data import Converted, Data, Reshaped
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt._translate.onnx.tensor import inverse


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
        origin = self.node.origin
        return isinstance(origin, Node) and origin.op == "Const" and FOLDED not in origin.attrs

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
    return (
        f"{text}.to({torch_type(step.dtype)})"
        if isinstance(step, Converted)
        else f"{text}.reshape({listed(step.shape) or '()'})"
    )


def _undone(text: str, step: Data, before: Data) -> str:
    if isinstance(step, Transposed):
        return _applied(text, Transposed(step, inverse(step.order)))
    return _applied(
        text, Converted(step, before.dtype) if isinstance(step, Converted) else Reshaped(step, before.shape)
    )


class Parameters:
    def __init__(self, names: Names, trains: Callable[[Node], bool]) -> None:
        """`trains` says whether a constant of the ONNX graph that no layer holds is a parameter."""
        self.names, self.trains = names, trains
        self.lines: list[str] = []
        self.tensors: dict[str, Data] = {}
        self._homes: dict[Hashable, tuple[str, Parameter]] = {}
        self._layers: dict[Hashable, str] = {}

    def _home_of(self, weight: Parameter) -> tuple[str, Parameter] | None:
        return self._homes.get(weight.identity)

    def _store(self, path: str, weight: Parameter) -> None:
        self._homes[weight.identity] = path, weight
        self.tensors[path] = weight.data

    def layer(
        self, scopes: list[str], constructor: str, parts: Mapping[str, Parameter], others: Mapping[str, Data] = {}
    ) -> str | None:
        """The attribute that holds a layer with these weights. None if one is already stored in another layout."""
        key = (constructor, *((part, weight.identity, weight.layout) for part, weight in parts.items()))
        if parts and key in self._layers:
            return self._layers[key]
        homes = {part: self._home_of(weight) if weight.is_models_own else None for part, weight in parts.items()}
        if any(home and home[1].layout != parts[part].layout for part, home in homes.items()):
            return None
        name = self.names.new(scopes, "layer")
        self.lines.append(f"self.{name} = {constructor}")
        for part, weight in parts.items():
            if (home := homes[part]) and (".running_" in home[0]) == part.startswith("running_"):
                self.lines.append(f"self.{name}.{part} = self.{home[0]}")
            else:
                self._store(f"{name}.{part}", weight)
                if not weight.is_models_own and not part.startswith("running"):  # such as a scale that is all ones
                    self.lines.append(f"self.{name}.{part}.requires_grad_(False)")
        self.tensors.update({f"{name}.{part}": data for part, data in others.items()})
        self._layers[key] = f"self.{name}"
        return f"self.{name}"

    def text_of(self, weight: Parameter) -> str:
        """An expression for the weight, which is stored by itself if no layer holds it."""
        if (home := self._home_of(weight)) is None:
            return f"self.{self._declared(weight)}"
        path, stored = home
        text, own, wanted = f"self.{path}", stored.steps, weight.steps
        shared = next((n for n in range(len(own), 0, -1) if stored.layout[:n] == weight.layout[:n]), 1)
        for step, before in zip(own[: shared - 1 : -1], own[-2::-1], strict=False):
            text = _undone(text, step, before)
        for step in wanted[shared:]:
            text = _applied(text, step)
        return text

    def _declared(self, weight: Parameter) -> str:
        source, data = weight.node.origin if isinstance(weight.node.origin, Node) else weight.node, weight.data
        name = self.names.new(scopes_of(source.name, keep_last=source.op == "Const"), "constant")
        dtype = None if data.dtype.name == "float32" else torch_type(data.dtype)
        empty = call("torch.zeros", listed(data.shape) or as_tuple(()), dtype=dtype)
        if data.dtype.kind == "float" and self.trains(weight.node):
            self.lines.append(f"self.{name} = nn.Parameter({empty})")
        else:
            self.lines.append(f"self.register_buffer({name!r}, {empty})")
        self._store(name, weight)
        return name
