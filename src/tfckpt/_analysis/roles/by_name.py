"""Roles from names alone: the fallback for keys that no graph explains.

When in doubt a tensor is a weight, because `strip` drops optimizer state and keeps weights.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding

_OPTIMIZERS = (
    "adam|adamw|adamax|nadam|radam|lazyadam|amsgrad|adamweightdecay|adagrad|adagradda|proximaladagrad|adadelta|"
    "adafactor|rmsprop|momentum|momentumw|ftrl|sgd|lamb|lars|lion|yogi|powersign|addsign|gradientdescent"
)
_NUMBER = r"(?:_\d+)*"
#: The last part of a TF1 slot's name, which is the optimizer's name.
_SLOT = re.compile(rf"(?:(?:{_OPTIMIZERS})(?:_[mv][rc]?)?|\w*optimi[sz]er|accum(?:_grad)?){_NUMBER}", re.IGNORECASE)
_AVERAGE = re.compile(rf"(?:ExponentialMovingAverage|ema|avg|average){_NUMBER}", re.IGNORECASE)
#: A scope that Keras optimizers keep their state in: `training/Adam/dense/kernel/m`. Few listings need it compiled.
_SCOPE = rf"(?i)(?:^|/)(?:{_OPTIMIZERS}){_NUMBER}/"
_KERAS_STATE = re.compile(
    r"(?:m|v|vhat|rms|mg|momentum|accumulator|linear|accum_grad|accum_var|Variable|iter|iterations?|lr|decay|rho|"
    rf"beta|epsilon|learning_rate\w*|l[12]_\w+){_NUMBER}"
)
_SCALAR = re.compile(
    rf"(?:beta_?[12]_power|learning_rate|lr|(?:current_)?loss_scale|good_steps|bad_steps){_NUMBER}", re.IGNORECASE
)
_COUNTER = re.compile(rf"(?:\w*global_step\w*|\w*step|epochs?|save_counter|iterations?){_NUMBER}", re.IGNORECASE)
_PART = re.compile(r"/part_\d+$")
_SCOPES_TRIED = 12
WEIGHT = Binding("weight")


def owner_by_name(key: str, data: Mapping[str, Data]) -> str | None:
    """The equally shaped tensor whose name the key extends, perhaps inside further scopes."""
    stem = _PART.sub("", key.rpartition("/")[0])
    shape, parts = data[key].shape, stem.split("/")
    inner = ("/".join(parts[i:]) for i in range(min(len(parts), _SCOPES_TRIED)))
    # Partitioned variables once had slots named OWNER/garbled tail of OWNER/part_0/SLOT.
    outer = ("/".join(parts[:i]) for i in range(min(len(parts) - 1, _SCOPES_TRIED), 0, -1))
    for names in (inner, outer):
        for name in names:
            if name in data and name != key and data[name].shape == shape:
                return name
    return None


@lru_cache(maxsize=1024)
def _may_be_state(last: str) -> bool:
    """Most keys end alike, so a long listing asks this only a few times."""
    return any(pattern.fullmatch(last) for pattern in (_SLOT, _AVERAGE, _KERAS_STATE))


def bind_by_name(key: str, data: Mapping[str, Data]) -> Binding:
    scope, _, last = key.rpartition("/")
    tensor = data[key]
    if tensor.dtype.kind == "opaque" or key == "_CHECKPOINTABLE_OBJECT_GRAPH":
        return Binding("other")
    if scope and _may_be_state(last):
        if _SLOT.fullmatch(last):
            owner = owner_by_name(key, data)
            # A batch-norm layer can have a `momentum` of its own; Saver's slots are capitalised.
            if owner or last[0].isupper() or re.search(_SCOPE, key):
                return Binding("optimizer", owner=owner)
        # An average of something that is not a variable, such as batch-norm moments, is needed to infer.
        if _AVERAGE.fullmatch(last) and (owner := owner_by_name(key, data)):
            return Binding("average", owner=owner)
        if _KERAS_STATE.fullmatch(last) and re.search(_SCOPE, key):
            return Binding("optimizer", owner=owner_by_name(key, data) if tensor.shape else None)
    if not tensor.shape:
        if _SCALAR.fullmatch(last):
            return Binding("optimizer")
        if _COUNTER.fullmatch(last) or tensor.dtype.kind in ("int", "string"):
            return Binding("other")
    return WEIGHT
