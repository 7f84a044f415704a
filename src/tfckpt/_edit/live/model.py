"""What `load_into` needs to know of a model in memory, whichever framework it is from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from tfckpt._analysis.weight_names import is_counted, stem_and_number
from tfckpt._edit.live.flattening import FeatureOrders
from tfckpt._edit.pairing.items import Item
from tfckpt._edit.pairing.side import GraphAndLayers
from tfckpt._graph.walks import grouped_by
from tfckpt._layers.recognise import LayerKind
from tfckpt._layers.recognise.layer import Activation
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.tensors.data import Data, WithoutValues
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Shape

#: What an error calls the model, where it would name a file.
THE_MODEL = "the model"
#: Begins a part of a name that is to equal no part of another.
HIDDEN = "#"


@dataclass(frozen=True)
class LayerSettings:
    """What a layer is, as far as it bears on the meaning of its weights. None is unknown, or does not apply."""

    kind: LayerKind | None = None
    epsilon: float | None = None
    #: For a projection of an attention layer.
    heads: int | None = None
    #: For a recurrent layer: the activations of its candidate and of its gates, as `Cell` has them.
    activations: tuple[Activation | None, Activation | None] = (None, None)
    reset_after: bool | None = None


@dataclass(eq=False)
class LiveWeight:
    """A weight as Keras would hold it. In PyTorch that may be a part of a parameter, or two parameters."""

    key: str
    #: As the framework shows it, and the other names that a user may give.
    name: str
    spellings: Sequence[str]
    shape: Shape
    dtype: DType
    #: Takes values of that shape and dtype.
    write: Callable[[Data], None]
    #: Keras's word for it, and the name of its layer.
    leaf: str
    layer: str
    settings: LayerSettings = LayerSettings()
    #: The axes of a weight that the author's own code reads are as that code stored them, or else unknown.
    layout: Literal["keras", "stored", "unknown"] = "keras"
    #: Such as a buffer with a mask, which the code makes for itself.
    is_optional: bool = False

    @property
    def as_data(self) -> Data:
        return WithoutValues(self.dtype, self.shape)


class LiveModel(ABC):
    #: By key.
    weights: dict[str, LiveWeight]
    #: The layers that will have weights once they are built.
    unbuilt: Sequence[str] = ()
    #: What to do about those.
    how_to_build: str
    #: The keys of the weights that lie within a Keras class of the author's, which no graph shows.
    in_own_code: Collection[str] = ()
    is_subclassed = False
    #: Whether every release of Keras lists the layers of its class in the same order.
    has_one_order = True
    is_torch = False

    @abstractmethod
    def items(self) -> dict[str, Item]:
        """With the framework's own names."""

    @abstractmethod
    def side(self, offered: Mapping[str, Item]) -> tuple[Contents, dict[str, Item], GraphAndLayers]:
        """For `Pairing`. The source's items show which of the model's names mean something there."""

    @abstractmethod
    def feature_orders(self, source: FeatureOrders) -> FeatureOrders:
        """The source's show whether there is anything to work out."""

    def objects(self, by_position: bool) -> ObjectGraph | None:
        """The attributes that lead to each weight, and with `by_position` the places in lists of layers too."""
        return None

    def look_inside(self) -> bool:
        """Have `side` show the calls within the author's own classes too. Says whether that is new, and worked."""
        return False

    def finish(self, filled: Collection[str]) -> None:  # noqa: B027 - PyTorch derives nothing from its weights
        """Called when these keys have their values."""


def _series(names: Iterable[str]) -> dict[str, set[int]]:
    parts = {stem_and_number(part) for name in names for part in name.split("/")[:-1]}
    return {stem: {number for _, number in own} for stem, own in grouped_by(parts, lambda part: part[0]).items()}


def without_misleading_numbers(paths: Mapping[str, str], offered: Mapping[str, Item]) -> dict[str, str]:
    """Attribute paths, with the parts hidden that may equal the name of another layer of the source.

    An author's `conv1` is the source's `conv0` if that counts from 0, and `dense_1` may be anything there.
    """
    ours = _series(paths.values())
    theirs = _series(name for item in offered.values() for name in (item.path, item.own_name))

    def shown(part: str) -> str:
        stem = stem_and_number(part)[0]
        own, other = ours[stem], theirs.get(stem, ours[stem])
        misleads = own != other and (is_counted(part) or len(own) == len(other))
        return HIDDEN + part if misleads else part

    split = {key: path.split("/") for key, path in paths.items()}
    return {key: "/".join([*map(shown, parts[:-1]), parts[-1]]) for key, parts in split.items()}
