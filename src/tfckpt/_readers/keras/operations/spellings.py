"""Functions whose parameters TensorFlow has renamed. `compat.v1` takes the old names and the new."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.catalog import FunctionT, defaults_in
from tfckpt._readers.keras.layers.operations import function


def spelled(names: str, parameters: str, unused: str = "") -> Callable[[FunctionT], FunctionT]:
    """As `function`, but a parameter may have several names: `axis|dim=-1`. `unused` make no difference to values."""
    defaults = defaults_in(parameters.split())
    listed = [word.partition("=")[0] for word in parameters.split()]
    every = [*(name for spellings in listed for name in spellings.split("|")), *unused.split()]

    def chosen(spellings: str, given: dict[str, Any]) -> Any:
        for name in spellings.split("|"):
            if given[name] is not None:
                return given[name]
        if spellings not in defaults:
            raise NotTranslatedError(f"calls a function, but the file lacks its argument {name}")
        return defaults[spellings]

    def register(translate: FunctionT) -> FunctionT:
        @function(names, " ".join(f"{name}=null" for name in every))
        def renamed(build: LayerBuilder, *items: Any) -> Any:
            given = dict(zip(every, items, strict=True))
            return translate(build, *(chosen(spellings, given) for spellings in listed))

        return translate

    return register
