"""Late imports: listing a checkpoint takes less time than importing NumPy."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from tfckpt.errors import UnsupportedError

__all__ = ["Array", "extra", "np", "on_demand"]


#: What to install for each module of an extra. tfckpt is not on PyPI, so `tfckpt[extra]` could fetch anything.
_PACKAGES = {"PIL": "pillow", "dask.array": "'dask[array]'", "fsspec": "'fsspec[http]'"}


class _LateNumpy:
    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module("numpy"), name)
        setattr(self, name, value)
        return value


class _OnDemand:
    """functools.cached_property without the lock that it has in Python 3.11, which triples its cost."""

    def __init__(self, function: Any) -> None:
        self.function, self.name = function, function.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.name] = self.function(instance)
        return value


if TYPE_CHECKING:
    from functools import cached_property as on_demand

    import numpy as np

    Array: TypeAlias = np.ndarray[Any, Any]
else:
    np, on_demand = _LateNumpy(), _OnDemand
    Array = Any


def extra(module: str, name: str, purpose: str) -> ModuleType:
    """Import a module that comes with the optional extra `name`, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        top = module.partition(".")[0]
        package = _PACKAGES.get(module) or _PACKAGES.get(top, top.replace("_", "-"))
        advice = f"Run `pip install {package}`, or `pip install '.[{name}]'` in tfckpt's source folder"
        raise UnsupportedError(f"{purpose} needs {module}. {advice}") from error
