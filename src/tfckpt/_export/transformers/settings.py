"""The settings that shapes do not show. The graph's word counts first, then the config's, then the original code's."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._export.transformers.beside import Neighbours, StatedConfig
from tfckpt._export.transformers.graph import ACTIVATIONS, SavedGraph
from tfckpt._export.transformers.inventory import Inventory, WeightPlace
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import UnsupportedError

_GELUS = ("gelu", "gelu_new")
_OTHER_SPELLINGS = {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new", "swish": "silu", "": "linear"}


@dataclass
class Pretrained:
    """The model of one folder."""

    #: Its class in transformers.
    architecture: str
    config: dict[str, Any]
    tensors: dict[str, Data]
    #: The original name of the scale of the norm that gives the last hidden state.
    last_scale: str
    #: The token type of a text that is not one of a pair.
    token_type: int = 0
    #: Further models, by the name of the folder that each gets inside this one.
    others: dict[str, Pretrained] = field(default_factory=dict)


class Evidence(NamedTuple):
    """All that is known of a model."""

    inventory: Inventory
    neighbours: Neighbours
    stated: StatedConfig
    graph: SavedGraph

    def require_all(self, placements: list[WeightPlace], family: str, advice: str = "") -> None:
        if averages := self.inventory.require_all(placements, family, advice):
            advice = "`tfckpt strip --use-averages` swaps them in"
            note(f"left out the moving averages of the weights, such as {averages[0]!r}; {advice}")

    def layer_count(self, key: str, prefix: str) -> int:
        """The number of the scopes `prefix`0, `prefix`1 and so on, which the config has as `key`."""
        count, stated = self.inventory.count(prefix), self.stated.get(key, int)
        if stated is not None and stated > count > 0 and not self.inventory.has_scope(f"{prefix}{stated - 1}/"):
            missing = f"{prefix}{count}"
            raise self.stated.contradicts(f"gives {key} as {stated}, but the weights of {missing!r} are missing")
        if stated is not None and stated < count:
            left = _names.quoted(f"{prefix}{number}" for number in range(max(stated, 0), count))
            raise self.stated.contradicts(f"gives {key} as {stated}, so the weights of {left} are left over")
        return max(stated or count, 1) if (stated or 0) <= len(self.inventory.keys) else count

    def head_count(self, key: str, query: str, hidden_size: int) -> int | None:
        """`key` is its name in the config, and `query` the first layer's kernel."""
        shape = self.inventory.stored_shape(query)
        has_own_axis = len(shape) == 3 and shape[0] == hidden_size
        size = shape[2] if has_own_axis else self.graph.head_size(query)
        if size and hidden_size % size == 0:
            self.stated.require({key: hidden_size // size}, "the weights" if has_own_axis else "the graph")
            return hidden_size // size
        count = self.stated.get(key, int)
        if count is not None and (count < 1 or hidden_size % count):
            raise self.stated.contradicts(f"gives {key} as {count}, which does not divide the width, {hidden_size}")
        return count

    def lacks(self, key: str, config: str, vocabulary: str) -> Exception:
        """The error for a setting that nothing gives. The other two are the usual names of the family's files."""
        if self.stated.file:
            return self.stated.contradicts(f"does not give {key}, which the weights do not show")
        return self.neighbours.lacks(config, f"gives {key}", f"that and the vocabulary, {vocabulary},")

    def activation(self, key: str, kernels: tuple[str, str], own_gelu: str) -> str:
        """`own_gelu` is what the original code means by "gelu". A config for transformers means the exact one."""
        written = self.stated.get(key, str)
        if written is None and key in self.stated.values:  # the original code takes null for no activation
            written = ""
        stated = None if written is None else _OTHER_SPELLINGS.get(written.lower(), written.lower())
        if found := self.graph.activation(*kernels):
            if stated not in (None, found) and not (stated in _GELUS and found in _GELUS):
                raise self.stated.contradicts(f"gives {key} as {written!r}, but the graph computes {found}")
            return found
        if stated is None or (stated == "gelu" and "model_type" not in self.stated.values):
            return own_gelu
        if stated not in ACTIVATIONS:
            cause = f"gives {key} as {written!r}; tfckpt knows {', '.join(ACTIVATIONS)}"
            raise UnsupportedError(cause, file=self.stated.file)
        return stated

    def epsilon(self, key: str, scale: str, own: float) -> float:
        found = self.graph.epsilon(scale)
        return self.stated.number(key, own) if found is None else found


def note(text: str) -> None:
    warnings.warn(text, stacklevel=2)
