"""Open, explain, run and edit TensorFlow checkpoints. Only running a graph needs TensorFlow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tfckpt.errors import (
    CorruptError as CorruptError,
    EditError as EditError,
    Error as Error,
    ExistsError as ExistsError,
    NotFoundError as NotFoundError,
    UnsupportedError as UnsupportedError,
    UsageError as UsageError,
)

__version__ = "0.1.0"

#: The public names of each module. Each is imported on first use, so that one verb does not pay for the others.
_NAMES = {
    "_diagnose.diff": "Difference diff",
    "_diagnose.match": "Match match",
    "_diagnose.repair": "Repair repair",
    "_diagnose.verify": "Verification verify",
    "_edit.assign": "assign",
    "_edit.average": "average",
    "_edit.cast": "cast",
    "_edit.drop": "drop strip",
    "_edit.live.load": "load_into",
    "_edit.live.plan": "Loaded",
    "_edit.rename": "rename",
    "_edit.resize.resize": "resize",
    "_edit.torch_weights.to_torch": "to_torch",
    "_export.export": "export freeze",
    "_export.exported": "Exported",
    "_export.tensorflow.frozen": "Frozen",
    "_model.checkpoint": "Change Checkpoint",
    "_model.dask_arrays": "to_dask",
    "_model.files.read": "load",
    "_model.files.write": "save",
    "_model.stats": "Stats stats",
    "_open": "open",
    "_run.describe.description": "Description describe",
    "_run.restore": "Model restore",
    "_storage.io.progress": "progress",
    "_storage.tensors.tensor": "Tensor",
    "_view.page": "view",
    "errors": "CorruptError EditError Error ExistsError NotFoundError UnsupportedError UsageError",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:  # `as` tells a type checker that the name is public
    from tfckpt._diagnose.diff import Difference as Difference, diff as diff
    from tfckpt._diagnose.match import Match as Match, match as match
    from tfckpt._diagnose.repair import Repair as Repair, repair as repair
    from tfckpt._diagnose.verify import Verification as Verification, verify as verify
    from tfckpt._edit.assign import assign as assign
    from tfckpt._edit.average import average as average
    from tfckpt._edit.cast import cast as cast
    from tfckpt._edit.drop import drop as drop, strip as strip
    from tfckpt._edit.live.load import load_into as load_into
    from tfckpt._edit.live.plan import Loaded as Loaded
    from tfckpt._edit.rename import rename as rename
    from tfckpt._edit.resize.resize import resize as resize
    from tfckpt._edit.torch_weights.to_torch import to_torch as to_torch
    from tfckpt._export.export import export as export, freeze as freeze
    from tfckpt._export.exported import Exported as Exported
    from tfckpt._export.tensorflow.frozen import Frozen as Frozen
    from tfckpt._model.checkpoint import Change as Change, Checkpoint as Checkpoint
    from tfckpt._model.dask_arrays import to_dask as to_dask
    from tfckpt._model.files.read import load as load
    from tfckpt._model.files.write import save as save
    from tfckpt._model.stats import Stats as Stats, stats as stats
    from tfckpt._open import open as open
    from tfckpt._run.describe.description import Description as Description, describe as describe
    from tfckpt._run.restore import Model as Model, restore as restore
    from tfckpt._storage.io.progress import progress as progress
    from tfckpt._storage.tensors.tensor import Tensor as Tensor
    from tfckpt._view.page import view as view
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name == "compat":
            return importlib.import_module("tfckpt.compat")
        if name not in _HOMES:
            raise AttributeError(f"module 'tfckpt' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"tfckpt.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
