"""Where a Keras model's config comes from. What reads the config is imported when the model is asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tfckpt._graph.network import Network
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.source import ModelSource
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import EditError

if TYPE_CHECKING:
    from tfckpt._readers.keras.model import KerasLayer

#: The group of an .h5 file that holds a group for each layer.
LAYERS_GROUP = "model_weights"


class SavedConfig(NamedTuple):
    """What a file says about its model."""

    config: str | bytes
    version: str
    backend: str = ""
    #: For an .h5 file, the keys of each layer of the outermost model, in the file's order.
    groups: Mapping[str, Sequence[str]] | None = None
    #: The JSON of the loss, the metrics and the optimizer, for an .h5 file that has them.
    training: str | None = None
    #: For an .h5 file, the keys of the optimizer's state, in the file's order.
    state: Sequence[str] = ()
    #: For a .keras file, a way to read each vocabulary, by the path of its layer.
    vocabularies: Mapping[str, Callable[[], bytes]] = {}


class Edits(NamedTuple):
    """How the paths of an edited model differ from those of the file that it was read from."""

    #: The path in that file of each tensor that has been given another key.
    origins: Mapping[str, str] = {}
    #: For a .keras file, the new name of each renamed layer, by the path that its group has now.
    names: Mapping[str, str] = {}
    #: Applied in turn. Each gives some paths, with all that is below them, a new path, or None to leave them out.
    moves: tuple[Mapping[str, str | None], ...] = ()

    def moved(self, path: str) -> str | None:
        """Where a group, a dataset or an asset of the file that was read belongs now."""
        for moves in self.moves:
            ends = (end for end in range(len(path), 0, -1) if path[end : end + 1] in ("", "/", "\\"))
            end = next((end for end in ends if path[:end] in moves), None)
            if end is not None:
                if (new := moves[path[:end]]) is None:
                    return None
                path = new + path[end:]
        return path


@dataclass(frozen=True, eq=False)
class KerasSource(ModelSource):
    """The config of a Keras file, or of an edited model that started as that file."""

    file: File
    load: Callable[[File], SavedConfig]
    #: After an edit, the config that replaces the file's.
    edited: SavedConfig | None = None
    edits: Edits = field(default_factory=Edits)
    #: Why the config does not describe the tensors any more, after an edit that it could not follow.
    outdated: str | None = None
    #: The expression that the user gave for a layer or a function, by its name.
    functions: Mapping[str, str] = field(default_factory=dict)
    follows_edits = True

    def with_functions(self, functions: Mapping[str, str]) -> KerasSource:
        from tfckpt._readers.keras.functions.attach import check_supplied

        with reading_config(self.file):
            check_supplied(self.read(()), functions, self.file)
        return replace(self, functions={**self.functions, **functions})

    def network_for(self, data: Mapping[str, Data]) -> Network | None:
        from tfckpt._readers.keras.network import KerasNetwork

        return None if self.outdated else KerasNetwork(self, data)

    def weight_names(self, data: Mapping[str, Data]) -> Mapping[str, str]:
        model = self.read(data)
        names = model.weight_names()
        return {key: names[key] for layer in model.walk() if layer.built_in for key in layer.weights.values()}

    @cached_property
    def saved(self) -> SavedConfig:
        return self.edited or self.load(self.file)

    def json(self) -> Any:
        """A new copy of the config as it is stored."""
        if self.outdated:
            raise EditError(self.outdated, file=self.file)
        with reading_config(self.file):
            return json.loads(self.saved.config)

    def place(self, key: str) -> str:
        """The path of a tensor in the Keras file that this model is written to."""
        return self.edits.moved(self.edits.origins.get(key, key)) or key

    def read(self, keys: Collection[str]) -> KerasLayer:
        """The model, with each layer's weights looked for among these keys."""
        from tfckpt._readers.keras.config import read_model
        from tfckpt._readers.keras.releases import Release
        from tfckpt._readers.keras.weights import PathBinder, bind_listed, bind_vocabularies

        saved, placed = self.saved, {self.place(key): key for key in keys}
        release = Release.parse(saved.version, saved.backend)
        with reading_config(self.file):
            model = read_model(self.json(), release)
            if saved.groups is None:
                PathBinder(model, placed).bind(model, "")
                vocabularies = {self.edits.moved(path): read for path, read in saved.vocabularies.items()}
                bind_vocabularies(model, vocabularies, placed)
            else:
                present = {name: [path for path in group if path in placed] for name, group in saved.groups.items()}
                bind_listed(model, present)
            for layer in model.walk():
                layer.weights = {name: placed[path] for name, path in layer.weights.items()}
        return model
