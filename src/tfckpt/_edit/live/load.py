"""`load_into`: a checkpoint's values, put into a Keras or PyTorch model that is in memory."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

from tfckpt._collector import collector_paused
from tfckpt._edit.live.keras_layers import LiveKeras, is_keras_layer
from tfckpt._edit.live.model import THE_MODEL, LiveModel
from tfckpt._edit.live.pairs import LivePairs
from tfckpt._edit.live.plan import FillPlan, Loaded
from tfckpt._edit.name_map import name_checker, read_name_map
from tfckpt._edit.torch_layout.state_dict import is_state_dict
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.read import Path, Source, contents_of
from tfckpt.errors import UnsupportedError, UsageError

#: Stands for a model where only its format and its keys matter.
_IN_MEMORY = Contents({}, "memory")


def _is_torch_module(model: object) -> bool:
    """Whoever has one has imported PyTorch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _fill(model: LiveModel, source: Contents, names: Mapping[str, str], partial: bool) -> Loaded:
    if not model.weights:
        raise UsageError(f"has no weights, as if it were not built yet. {model.how_to_build}", file=THE_MODEL)
    with collector_paused():
        plan = LivePairs(model, source, names).planned()
    loaded = plan.carry_out(partial)
    model.finish([weight.key for weight in plan.values])
    return loaded


def _fill_torch(module: Any, source: Contents, names: Mapping[str, str], partial: bool) -> Loaded:
    from tfckpt._edit.live import torch_state
    from tfckpt._edit.live.torch_module import LiveTorch

    plan: FillPlan | None = None
    if is_state_dict(source, _IN_MEMORY):
        plan = torch_state.plan_for_state_dict(module, source, names)
    elif not names:
        plan = torch_state.plan_for_exported_code(module, source)
    return plan.carry_out(partial) if plan else _fill(LiveTorch(module), source, names, partial)


def load_into(
    model: Any, source: Source, *, names: Mapping[str, str] | Path | None = None, partial: bool = False
) -> Loaded:
    """Fill a Keras model or a PyTorch module from a checkpoint, with the layouts that its layers need.

    It fills every weight, or it changes nothing and raises an `EditError` that says which could not be paired.
    `names` (a mapping or a file) goes from the source's names to the model's, for the pairs that cannot be proved.
    One weight of a layer is enough. With `partial`, a weight that has no pair keeps its values.
    """
    is_keras = is_keras_layer(model)  # on the PyTorch backend it is a module too
    if not (is_keras or _is_torch_module(model)):
        advice = "; the model comes first" if isinstance(model, (str, os.PathLike, Checkpoint)) else ""
        raise UsageError(f"load_into fills a Keras model or a torch.nn.Module, not a {type(model).__name__}{advice}")
    contents = contents_of(source)
    if isinstance(names, (str, os.PathLike)):
        names = read_name_map(names, name_checker(contents))
    elif names is not None and not isinstance(names, Mapping):
        raise UsageError(f"names must be a mapping or a file, not a {type(names).__name__}")
    if not is_keras:
        loaded = _fill_torch(model, contents, names or {}, partial)
    elif is_state_dict(contents, _IN_MEMORY):
        cause = "is a PyTorch state dict. Save the model as a .keras file, and fill that with `assign --layout torch`"
        raise UnsupportedError(cause, file=contents.origin)
    else:
        loaded = _fill(LiveKeras(model), contents, names or {}, partial)
    for note in loaded.notes:
        warnings.warn(note, stacklevel=2)
    return loaded
