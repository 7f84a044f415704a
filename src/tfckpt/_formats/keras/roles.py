"""The roles and own names of the tensors in a Keras file.

Keras 3 stores a layer's variables by position alone. Their names are recovered from the layer's class,
which is in the path, and their ranks. Where that leaves a doubt, the position stays as the name.
"""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._graph.roles_by_object import owner_by_variable_name
from tfckpt._tensors.data import Data
from tfckpt._tensors.regions import Shape
from tfckpt._tensors.tensor import Binding, Role

_POSITIONAL = re.compile(r"(?:(.*)/)?vars/([^/]+)", re.DOTALL)
_OPTIMIZER_PATH = re.compile(r"(?:^|/)\w*optimi[sz]ers?(?:_\w+)?(?:/|$)", re.IGNORECASE)
#: An optimizer's default name, for one that is kept in an attribute such as `d_opt`.
_OPTIMIZER_NAME = re.compile(
    r"(?:adam[wx]?|adamax|nadam|sgd|rmsprop|adagrad|adadelta|adafactor|ftrl|lion|lamb|muon)(?:_\d+)?", re.IGNORECASE
)
_BOOKKEEPING = re.compile(r"(?:^|/)(?:_?metrics|_compile_metrics|\w*_tracker|\w*seed_generator)(?:/|$)")
_STATISTICS = ("gamma", "beta", "moving_mean", "moving_variance")
_LISTS = ("layers", "_layers", "_layer_checkpoint_dependencies")


def is_positional(keys: Mapping[str, object]) -> bool:
    """Whether this is Keras 3's layout."""
    return all(map(_POSITIONAL.fullmatch, keys))


def bind_keras(data: Mapping[str, Data], names: Mapping[str, str]) -> dict[str, Binding]:
    """`names` holds the `name` attribute of each group."""
    return _bind_positional(data, names) if is_positional(data) else _bind_named(data)


def _bind_named(data: Mapping[str, Data]) -> dict[str, Binding]:
    bindings, state = {}, {}
    weights: dict[str, list[str]] = {}
    for key in data:
        path = key.removesuffix(":0")
        if path.startswith("optimizer_weights/"):
            state[key] = path.removeprefix("optimizer_weights/")
            continue
        path = path.removeprefix("model_weights/")
        inner = path.partition("/")[2]
        name = inner if "/" in inner else path
        bindings[key] = Binding("other" if "seed_generator" in name else "weight", name)
        weights.setdefault(name.replace("/", "_"), []).append(key)
    for key, name in state.items():
        alike = [k for k in owner_by_variable_name(name, weights) if data[k].shape == data[key].shape]
        bindings[key] = Binding("optimizer", name, alike[0] if len(alike) == 1 else None)
    return bindings


def _bind_positional(data: Mapping[str, Data], names: Mapping[str, str]) -> dict[str, Binding]:
    layers: dict[str, dict[str, str]] = {}
    for key in data:
        found = _POSITIONAL.fullmatch(key)
        assert found is not None
        layers.setdefault(found[1] or "", {})[found[2]] = key
    bindings = {}
    for path, keys in layers.items():
        positions = [str(number) for number in range(len(keys))]
        tensors = [data[keys[position]] for position in positions] if keys.keys() == set(positions) else []
        role, scope = _role(path, names, tensors), _scope(path, names)
        leaves: tuple[str, ...] = ()
        if role == "weight":
            hint = f"{path.rpartition('/')[2]} {names.get(f'{path}/vars', '')}".lower()
            leaves = _leaves(hint, [tensor.shape for tensor in tensors])
        named = dict(zip(positions, leaves, strict=False))
        for position, key in keys.items():
            bindings[key] = Binding(role, "/".join([*scope, named.get(position, position)]))
    return bindings


def _role(path: str, names: Mapping[str, str], tensors: list[Data]) -> Role:
    counts_steps = bool(tensors) and tensors[0].shape == () and tensors[0].dtype.kind == "int"
    if _OPTIMIZER_PATH.search(path) or (counts_steps and _OPTIMIZER_NAME.fullmatch(names.get(f"{path}/vars", ""))):
        return "optimizer"
    return "other" if _BOOKKEEPING.search(path) else "weight"


def _scope(path: str, names: Mapping[str, str]) -> list[str]:
    """The names of the layers along the path. Older files have only the path."""
    parts = path.split("/") if path else []
    own = [names.get("/".join([*parts[:end], "vars"])) for end in range(1, len(parts) + 1)]
    return [name for name in own if name] if own and own[-1] else [part for part in parts if part not in _LISTS]


def _leaves(hint: str, shapes: list[Shape]) -> tuple[str, ...]:
    """The names of a layer's variables, in order, or none."""
    ranks = [len(shape) for shape in shapes]
    if not ranks:
        return ()
    if len(set(shapes)) == 1 and ranks[0] == 1:
        if len(ranks) == 4:
            return _STATISTICS if re.search("batch_?norm|bn|norm", hint) else ()
        # Two variables of a batch norm are its statistics; with three, either gamma or beta is absent.
        if re.search("batch_?norm", hint):
            return {2: _STATISTICS[2:], 3: ("0", *_STATISTICS[2:])}.get(len(ranks), ())
        return _STATISTICS[:2] if len(ranks) == 2 and re.search(r"norm|\bln", hint) else ()
    if ranks == [2] and re.search("emb", hint) and not hint.startswith(("dense", "einsum_dense")):
        return ("embeddings",)
    if len(ranks) in (2, 3) and ranks[0] == ranks[1] > 1:
        if "cell" in hint:
            return "kernel", "recurrent_kernel", "bias"
        return ("depthwise_kernel", "pointwise_kernel", "bias") if ranks[0] > 2 and shapes[1][0] == 1 else ()
    if len(ranks) == 2 and ranks[0] > ranks[1] > 0:
        return "kernel", "bias"
    return ("kernel",) if len(ranks) == 1 and ranks[0] > 1 and re.search("dense|conv", hint) else ()
