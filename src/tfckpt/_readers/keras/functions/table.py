"""The functions that are not op layers: those of Python, NumPy, Keras's backend and `keras.applications`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._readers.keras.catalog import FunctionT

#: By their dotted names. Each takes the builder, and then the arguments as they were written.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def stands_for(module: str, names: str) -> Callable[[FunctionT], FunctionT]:
    def register(function: FunctionT) -> FunctionT:
        FUNCTIONS.update({f"{module}.{name}": function for name in names.split()})
        return function

    return register
