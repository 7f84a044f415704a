"""The weights of a layer that the model's author wrote, under the paths at which Keras 3 looks for them."""

from __future__ import annotations

import re
from collections.abc import Collection

from tfckpt._export.keras.conversion import Conversion
from tfckpt._export.keras.parts import NotExportedError, Weight
from tfckpt._lazy import np
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.weights import PROJECTIONS
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX

_PRIVATE_LAYER = re.compile(r"(|.*/)_(\w+_dense/vars/\d+)")
_OLD_LAYER_LISTS = re.compile(r"(^|/)(_layer_checkpoint_dependencies|_layers)/")
#: A layer in a model's list, as in `_layer_checkpoint_dependencies/dense_2`.
_LISTED_LAYER = re.compile(r"(?<![^/])_layer_checkpoint_dependencies/([^/]+?)(?:_(\d+))?(?=/)")
#: Keras names a layer after its class, and numbers those of a class in the order that they are made.
_NUMBERED = re.compile(r"(?:forward_|(backward_))?(.*?)(?:_(\d+))?", re.DOTALL)


def own_weights(to: Conversion, old: KerasLayer) -> dict[str, Weight]:
    if old.weights and all(name.isdigit() for name in old.weights):
        return _in_order(to, old)
    # A SavedModel names the classes within a layer, so its paths are already those of Keras 3.
    return {
        path if key.endswith(VALUE_SUFFIX) else _new_path(old, path): to.data[key] for path, key in old.weights.items()
    }


# .keras


def _new_path(old: KerasLayer, path: str) -> str:
    """A layer that has all four projections is taken for Keras's own attention."""
    found = _PRIVATE_LAYER.fullmatch(path)
    if found and all(f"{found[1]}{name}/vars/0" in old.weights for name in PROJECTIONS):
        path = found[1] + found[2]
    if old.release.version < (2, 14):
        path = _counted_once(path, old.weights)
    return _OLD_LAYER_LISTS.sub(r"\1layers/", path)


def _counted_once(path: str, paths: Collection[str]) -> str:
    """Keras 2.12 and 2.13 take two numbers for each layer that has weights: dense, dense_2, dense_4."""

    def closed_up(own: re.Match[str]) -> str:
        holder, number = path[: own.start()], int(own[2] or 0)
        siblings = (_LISTED_LAYER.match(other, len(holder)) for other in paths if other.startswith(holder))
        earlier = {found[2] for found in siblings if found and found[1] == own[1] and int(found[2] or 0) < number}
        return f"layers/{own[1]}_{number - len(earlier)}" if number else f"layers/{own[1]}"

    return _LISTED_LAYER.sub(closed_up, path)


# .h5


def _in_order(to: Conversion, old: KerasLayer) -> dict[str, Weight]:
    """An .h5 file has the order and the names of the weights, but not the attributes that hold inner layers.

    The method in docs/keras.md loads them in order, and compares their names without the layers' numbers. So what is
    left to prove here is that weights of one name and shape are in the order that their layers were made.
    """
    weights: dict[str, Weight] = {f"vars/{number}": to.data[key] for number, key in old.weights.items()}
    if len({key.rpartition("/")[0] for key in old.weights.values()}) == 1:
        return weights
    names, latest = [], dict[object, str]()
    for key in old.weights.values():
        names.append(re.sub(r"_\d+\b|:\d+$", "", "/".join(key.split("/")[-2:])))
        look = names[-1], to.data[key].shape
        if look in latest and not _was_made_before(latest[look], key):
            raise NotExportedError(
                f"holds layers, and an .h5 file does not say which of them have {latest[look]!r} and {key!r}; load "
                "the model in Keras 2, and export a SavedModel or a .keras file of it, which do say"
            )
        latest[look] = key
    to.report.note(
        f"{old.name!r} holds layers, and an .h5 file does not say in which attributes. Keras loads it only if its "
        'class has the method `load_own_variables` from "Your own layers" in docs/keras.md.'
    )
    return {**weights, "vars/names": lambda: np.frombuffer("\n".join(names).encode(errors="replace"), "uint8")}


def _was_made_before(first: str, second: str) -> bool:
    """By the innermost layer in which the two keys differ."""
    for scopes in zip(first.split("/")[-2::-1], second.split("/")[-2::-1], strict=False):
        if scopes[0] != scopes[1]:
            (kind, place), (other_kind, other_place) = map(_kind_and_place, scopes)
            return kind == other_kind and place < other_place
    return False


def _kind_and_place(name: str) -> tuple[str, tuple[int, bool]]:
    found = _NUMBERED.fullmatch(name)
    assert found is not None
    return found[2], (int(found[3] or 0), bool(found[1]))
