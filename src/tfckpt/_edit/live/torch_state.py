"""A PyTorch module that has a state dict's own names: the code of `export --to torch`, or the one that saved it."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain
from typing import Any

from tfckpt._edit.live.plan import FillPlan
from tfckpt._edit.live.torch_layers import TorchWeight
from tfckpt._edit.live.torch_module import live_weight, tensors_of
from tfckpt._edit.pairing import Pair
from tfckpt._edit.torch_weights.naming import STEP_COUNT, Naming
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors.data import Data

#: In the docstring of every exported model.py.
_EXPORTED = "in PyTorch, written by tfckpt."


def _as_it_is(plan: FillPlan, name: str, tensor: Any, data: Data, pair: Pair, origins: list[str]) -> None:
    plan.offer(live_weight(name, name, TorchWeight("kernel", name, tensor)), data, pair, origins)


def _prefix_of_the_export(module: Any) -> str | None:
    for name, own in module.named_modules():
        for kind in type(own).__mro__:
            if _EXPORTED in (getattr(vars(kind).get("forward"), "__globals__", {}).get("__doc__") or ""):
                return f"{name}.".removeprefix(".")
    return None


def plan_for_exported_code(module: Any, source: Contents) -> FillPlan | None:
    """None unless the module is what one of the source's usual exports gives."""
    if source.source is None or (prefix := _prefix_of_the_export(module)) is None:
        return None
    from tfckpt._edit.torch_weights.code import ModelCode, code_of, other_codes

    tensors = tensors_of(module)
    shapes = {name.removeprefix(prefix): tuple(own.shape) for name, own in tensors.items() if name.startswith(prefix)}
    usual = code_of(source, Naming())
    for code in chain([usual], other_codes(source)):
        if not isinstance(code, ModelCode) or code.tensors.keys() != shapes.keys():
            continue
        if code is usual or all(data.shape == shapes[name] for name, data in code.tensors.items()):
            plan = FillPlan(source)
            for name, data in code.tensors.items():
                keys = list(code.keys[name])
                pair = Pair(keys[0] if keys else name, prefix + name, "code")
                _as_it_is(plan, prefix + name, tensors[prefix + name], data, pair, keys)
            others = (name for name, _ in module.named_parameters() if not name.startswith(prefix))
            plan.unfilled |= dict.fromkeys(others, "is no part of the exported code")
            return plan
    return None


def plan_for_state_dict(module: Any, source: Contents, names: Mapping[str, str]) -> FillPlan:
    """As `load_state_dict` goes, by equal names. A shared tensor needs only one of its names."""
    plan, tensors = FillPlan(source), tensors_of(module)
    given = {ours: source.resolve(theirs) for theirs, ours in names.items()}
    for name in given.keys() - tensors.keys():
        raise plan.no_such_weight(name, tensors)
    sources = {name: name for name in tensors if name in source.data and name not in given.values()} | given
    filled = {id(tensors[name]) for name in sources}
    for name, tensor in tensors.items():
        if key := sources.get(name):
            _as_it_is(
                plan, name, tensor, source.data[key], Pair(key, name, "given" if name in given else "name"), [key]
            )
        elif id(tensor) not in filled and not name.endswith(STEP_COUNT):
            plan.unfilled[name] = "is not in the source, which is a PyTorch state dict"
    return plan
