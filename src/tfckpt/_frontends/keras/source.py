"""Where a Keras model's config comes from. A source pickles, and costs nothing until its model is asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt._frontends.keras.config import assume_data_format, read_layer
from tfckpt._frontends.keras.model import Layer, Release
from tfckpt._frontends.keras.weights import bind_by_path, bind_listed
from tfckpt._io.files import File
from tfckpt.errors import CorruptError, Error

#: What JSON of the wrong form makes plain Python code raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, StopIteration)


class Saved(NamedTuple):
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


@contextmanager
def reading_config(file: object) -> Iterator[None]:
    """Whatever a malformed config causes inside the block becomes a CorruptError."""
    try:
        yield
    except Error:
        raise
    except MALFORMED as error:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        cause = f"has a Keras config that cannot be read ({detail[:200]}); save the model again from Keras"
        raise CorruptError(cause, file=file) from None


@dataclass(frozen=True, eq=False)
class KerasSource:
    """The config of a Keras file, or with `edited` the JSON of a changed config that started as that one."""

    file: File
    load: Callable[[File], Saved]
    edited: str | None = None

    @cached_property
    def saved(self) -> Saved:
        saved = self.load(self.file)
        return saved if self.edited is None else saved._replace(config=self.edited)

    def json(self) -> Any:
        """A new copy of the config as it is stored."""
        with reading_config(self.file):
            return json.loads(self.saved.config)

    def replaced(self, config: str) -> KerasSource:
        return replace(self, edited=config)

    def read(self, keys: Collection[str]) -> Layer:
        """The model, with each layer's weights looked for among these keys."""
        saved = self.saved
        release = Release.parse(saved.version, saved.backend)
        with reading_config(self.file):
            model = read_layer(self.json(), (), release)
            if release.major == 1:
                assume_data_format(model)
            if saved.groups is None:
                bind_by_path(model, keys)
            else:
                present = {name: [key for key in group if key in keys] for name, group in saved.groups.items()}
                bind_listed(model, present)
        return model
