"""A layer as pairing sees it: its weights, and all that its file tells of its place in the model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tfckpt._edit.pairing.items import Item


class ListEntry(NamedTuple):
    """One entry of a list of layers. Only the numbers of one series can be compared."""

    series: str
    number: int


#: From the outermost model inwards.
Place = tuple[ListEntry, ...]


@dataclass(eq=False)
class Group:
    items: list[Item]
    #: A model's inputs and outputs have no weights, but they tell the layers next to them apart.
    kind: Literal["layer", "input", "output"] = "layer"
    #: The groups that feed it, in the order of its inputs, each with the telling ops on the way.
    sources: dict[Group, frozenset[Hashable]] = field(default_factory=dict)
    #: What else is known of it, such as its strides.
    traits: set[Hashable] = field(default_factory=set)
    #: Where it is in Keras's lists of layers.
    place: Place = ()
    #: For an input or an output, its name, and its position in a Keras model.
    label: str = ""
    position: int | None = None

    @cached_property
    def shapes(self) -> Hashable:
        """Groups with the same shapes look alike."""
        return (self.kind, *sorted(repr(item.shape) for item in self.items))

    def take(self, routes: Mapping[Group, frozenset[Hashable]]) -> None:
        for source, marks in routes.items():
            if source is not self:
                self.sources[source] = self.sources.get(source, frozenset()) | marks
