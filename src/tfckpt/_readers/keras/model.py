"""A Keras model in one form, whichever release saved it. Classes and options have their Keras 2 names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tfckpt._readers.keras.catalog import OWN_CODE, Is, LayerClass, Masks, Options, WeightSpec
from tfckpt._readers.keras.entries import Entry, Ref
from tfckpt._readers.keras.releases import Release

if TYPE_CHECKING:
    from tfckpt._readers.keras.functions.stored import LayerFunction
    from tfckpt._readers.keras.traces import LayerTrace

MODELS = ("Functional", "Sequential")
#: The class that stands for all of Keras 3's operations. The option `function` says which it is.
OPERATION = "Operation"
#: The options that hold a function's name, or a `KerasLayer`.
ACTIVATIONS = ("activation", "recurrent_activation")


@dataclass(eq=False)
class Call:
    """One use of a layer. The arguments are JSON values, slices and ellipses, with a `Ref` for each tensor."""

    layer: KerasLayer
    number: int
    args: list[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def reads(self) -> list[Ref]:
        return refs([self.args, self.kwargs])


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
    options: Options
    release: Release
    #: As the file has it.
    entry: Entry
    record: LayerClass
    #: A model's layers, a wrapper's layer, both directions of a Bidirectional, or an RNN's cells.
    children: list[KerasLayer] = field(default_factory=list)
    wiring: Wiring | None = None
    #: The key of each of the layer's own weights, by a name such as `kernel`, in Keras's order.
    weights: dict[str, str] = field(default_factory=dict)
    #: Why the weights could not be found, if they could not.
    problem: str | None = None
    #: In a .keras file, the path of the layer's group.
    group: str | None = None
    #: Where the layer around it holds it, such as `("cell",)` or `("cells", "0")`.
    attribute: tuple[str, ...] = ()
    #: In a SavedModel, the function that stands for its calls.
    trace: LayerTrace | None = None
    #: For a Lambda whose function can be read, or that the user supplied.
    function: LayerFunction | None = None
    #: The name that --function takes for it.
    key: str = ""
    #: For each option that holds a function which cannot be read, why not.
    unread: dict[str, str] = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        """Whether this is one of Keras's own layers, which tfckpt knows."""
        return self.record is not OWN_CODE

    @property
    def is_implied(self) -> bool:
        """Whether this is a Sequential's input that the config has no entry for."""
        return self.kind == "InputLayer" and self.entry.kind != "InputLayer"

    @property
    def has_feature_columns(self) -> bool:
        return self.kind.rpartition(">")[2] == "DenseFeatures" and "feature_columns" in self.options

    @property
    def weight_specs(self) -> list[WeightSpec]:
        """The weights that a built-in layer should have, in the order that they are saved."""
        return self.record.weights_for(self.options)

    def has(self, *traits: Masks | Is) -> bool:
        """Whether its class has any of these."""
        return any(trait in self.record.traits for trait in traits)

    @property
    def trainable(self) -> bool:
        return bool(self.options.get("trainable", True))

    @cached_property
    def by_name(self) -> dict[str, KerasLayer]:
        return {child.name: child for child in self.children}

    @property
    def activations(self) -> dict[str, KerasLayer]:
        """Those that are layers, by their option."""
        return {name: own for name in ACTIVATIONS if isinstance(own := self.options.get(name), KerasLayer)}

    @property
    def held(self) -> list[KerasLayer]:
        """Its children, and an activation that has weights."""
        return [*self.children, *(own for own in self.activations.values() if own.all_keys())]

    def all_keys(self) -> list[str]:
        """The weights of this layer and of all those within it."""
        return [key for part in self.walk() for key in part.weights.values()]

    def walk(self) -> Iterator[KerasLayer]:
        """This layer and all those within it."""
        yield self
        for child in self.held:
            yield from child.walk()

    def scoped(self, scope: tuple[str, ...] = ()) -> Iterator[tuple[KerasLayer, tuple[str, ...]]]:
        """As `walk`, each with the names of the layers that lead to it from this one."""
        yield self, scope
        for child in self.held:
            yield from child.scoped((*scope, child.name))

    def weight_names(self) -> dict[str, str]:
        """A name such as `encoder/dense/kernel` for each key. A shared weight takes its first."""
        names: dict[str, str] = {}
        for layer, scope in self.scoped():
            for name, key in layer.weights.items():
                names.setdefault(key, "/".join([*scope, name]))
        return names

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


def dimensions(kind: str) -> int:
    """The 2 of `Conv2D`. Other layers have 0."""
    found = re.search(r"([123])D", kind)
    return int(found[1]) if found else 0
