"""Open, explain, run and edit TensorFlow checkpoints. Only running a graph needs TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tfckpt.errors import CorruptError, EditError, Error, ExistsError, NotFoundError, UnsupportedError, UsageError

__version__ = "0.1.0"

__all__ = [
    "Change",
    "Checkpoint",
    "CorruptError",
    "Description",
    "Difference",
    "EditError",
    "Error",
    "ExistsError",
    "Exported",
    "Frozen",
    "Match",
    "Model",
    "NotFoundError",
    "Repair",
    "Stats",
    "Tensor",
    "UnsupportedError",
    "UsageError",
    "Verification",
    "assign",
    "average",
    "cast",
    "describe",
    "diff",
    "drop",
    "export",
    "freeze",
    "load",
    "match",
    "open",
    "progress",
    "rename",
    "repair",
    "resize",
    "restore",
    "save",
    "stats",
    "strip",
    "to_dask",
    "to_torch",
    "verify",
    "view",
]

# Each name is imported on first use, so that one verb does not pay for the others.
_HOMES = {
    "Change": "_model.checkpoint",
    "Checkpoint": "_model.checkpoint",
    "Description": "_run.describe.description",
    "Difference": "_diagnose.diff",
    "Exported": "_export.export",
    "Frozen": "_export.tensorflow.frozen",
    "Match": "_diagnose.match",
    "Model": "_run.restore",
    "Repair": "_diagnose.repair",
    "Stats": "_model.stats",
    "Tensor": "_storage.tensors.tensor",
    "Verification": "_diagnose.verify",
    "assign": "_edit.assign",
    "average": "_edit.average",
    "cast": "_edit.cast",
    "describe": "_run.describe.description",
    "diff": "_diagnose.diff",
    "drop": "_edit.drop",
    "export": "_export.export",
    "freeze": "_export.export",
    "load": "_model.files.read",
    "match": "_diagnose.match",
    "open": "_model.files.read",
    "progress": "_storage.io.progress",
    "rename": "_edit.rename",
    "repair": "_diagnose.repair",
    "resize": "_edit.resize.resize",
    "restore": "_run.restore",
    "save": "_model.files.write",
    "stats": "_model.stats",
    "strip": "_edit.drop",
    "to_dask": "_model.dask_arrays",
    "to_torch": "_edit.torch_layout.convert",
    "verify": "_diagnose.verify",
    "view": "_view.page",
}

if TYPE_CHECKING:
    from tfckpt._diagnose.diff import Difference, diff
    from tfckpt._diagnose.match import Match, match
    from tfckpt._diagnose.repair import Repair, repair
    from tfckpt._diagnose.verify import Verification, verify
    from tfckpt._edit.assign import assign
    from tfckpt._edit.average import average
    from tfckpt._edit.cast import cast
    from tfckpt._edit.drop import drop, strip
    from tfckpt._edit.rename import rename
    from tfckpt._edit.resize.resize import resize
    from tfckpt._edit.torch_layout.convert import to_torch
    from tfckpt._export.export import Exported, export, freeze
    from tfckpt._export.tensorflow.frozen import Frozen
    from tfckpt._model.checkpoint import Change, Checkpoint
    from tfckpt._model.dask_arrays import to_dask
    from tfckpt._model.files.read import load, open
    from tfckpt._model.files.write import save
    from tfckpt._model.stats import Stats, stats
    from tfckpt._run.describe.description import Description, describe
    from tfckpt._run.restore import Model, restore
    from tfckpt._storage.io.progress import progress
    from tfckpt._storage.tensors.tensor import Tensor
    from tfckpt._view.page import view
else:

    def __getattr__(name: str) -> Any:
        if name == "compat":
            return importlib.import_module("tfckpt.compat")
        if name not in _HOMES:
            raise AttributeError(f"module 'tfckpt' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"tfckpt.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
