"""A Keras model in one form, whichever release saved it. Classes and options have their Keras 2 names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tfckpt._readers.keras.releases import Release

#: The keys and indices that lead to a place in the config's JSON.
JsonPath = tuple[str | int, ...]
MODELS = ("Functional", "Sequential")


@dataclass(frozen=True)
class Ref:
    """One output of one call of a layer. Calls are counted from 0, within the model that holds the layer."""

    layer: str
    call: int = 0
    output: int = 0
    #: Keras 3 records these.
    dtype: str | None = field(default=None, compare=False)
    shape: tuple[int | None, ...] | None = field(default=None, compare=False)


@dataclass(eq=False)
class Call:
    """One use of a layer. The arguments are JSON values, slices and ellipses, with a `Ref` for each tensor."""

    layer: KerasLayer
    number: int
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Wiring:
    #: Each call comes after those that it reads. Input layers have none.
    calls: list[Call]
    #: A `Ref`, or lists and dicts of them.
    inputs: Any
    outputs: Any


@dataclass(eq=False, repr=False)
class KerasLayer:
    """A layer, a recurrent cell or a whole model."""

    name: str
    kind: str
    options: dict[str, Any]
    release: Release
    #: The entry as the file has it, with its `class_name` and `config`.
    stored: dict[str, Any]
    #: Where the stored `config` is.
    path: JsonPath
    #: Whether this is one of Keras's own layers, which tfckpt knows.
    built_in: bool = True
    #: A model's layers, a wrapper's layer, both directions of a Bidirectional, or an RNN's cells.
    children: list[KerasLayer] = field(default_factory=list)
    wiring: Wiring | None = None
    #: The key of each of the layer's own weights, by a name such as `kernel`, in Keras's order.
    weights: dict[str, str] = field(default_factory=dict)
    #: Why the weights could not be found, if they could not.
    problem: str | None = None
    #: In a .keras file, the path of the layer's group.
    group: str | None = None

    @property
    def trainable(self) -> bool:
        return bool(self.options.get("trainable", True))

    def walk(self) -> Iterator[KerasLayer]:
        """This layer and all those within it."""
        yield self
        for child in self.children:
            yield from child.walk()

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"


def flatten(nest: Any) -> list[Any]:
    """The leaves of lists and dicts, in Keras's order: a dict's by key."""
    if isinstance(nest, dict):
        return [leaf for key in sorted(nest) for leaf in flatten(nest[key])]
    if isinstance(nest, (list, tuple)):
        return [leaf for item in nest for leaf in flatten(item)]
    if isinstance(nest, slice):
        return flatten([nest.start, nest.stop, nest.step])
    return [nest]


def mapped(nest: Any, leaf_type: type, change: Callable[[Any], Any]) -> Any:
    """The same lists, dicts and slices, with each leaf of this type changed."""
    if isinstance(nest, leaf_type):
        return change(nest)
    if isinstance(nest, dict):
        return {key: mapped(item, leaf_type, change) for key, item in nest.items()}
    if isinstance(nest, list):
        return [mapped(item, leaf_type, change) for item in nest]
    if isinstance(nest, slice):
        return slice(*mapped([nest.start, nest.stop, nest.step], leaf_type, change))
    return nest


def refs(nest: Any) -> list[Ref]:
    return [leaf for leaf in flatten(nest) if isinstance(leaf, Ref)]


def family(kind: str) -> str:
    """A class's name without its number of dimensions: `Conv2DTranspose` gives `ConvNDTranspose`."""
    return re.sub(r"[123]D", "ND", kind)


def dimensions(kind: str) -> int:
    """The 2 of `Conv2D`. Other layers have 0."""
    found = re.search(r"([123])D", kind)
    return int(found[1]) if found else 0
