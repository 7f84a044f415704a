"""A built-in layer's options, as Keras 3 takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._export.keras.parts import NotExportedError
from tfckpt._readers.keras.builder import dtype_named
from tfckpt._readers.keras.entries import Entry, policy_in
from tfckpt._readers.keras.model import KerasLayer

Note = Callable[[str], None]

_SET_APART = ("dtype", "trainable", "batch_input_shape")
_INITIALIZERS = (
    "Zeros Ones Constant RandomNormal RandomUniform TruncatedNormal VarianceScaling Orthogonal Identity GlorotNormal "
    "GlorotUniform HeNormal HeUniform LecunNormal LecunUniform"
)
_TRAINING_CLASSES = {
    "regularizer": ("L1", "L2", "L1L2", "OrthogonalRegularizer"),
    "constraint": ("MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm"),
}


def common_options(layer: KerasLayer) -> dict[str, Any]:
    """Those that any layer takes."""
    options: dict[str, Any] = {"name": layer.name}
    if not layer.trainable and any(part.weights for part in layer.walk()):  # some of the others refuse the option
        options["trainable"] = False
    policy = layer.options.get("dtype")
    if layer.built_in and isinstance(policy, dict) and dtype_named(policy) is None:
        raise NotExportedError("is quantized, or has a dtype policy that tfckpt does not know")
    if (dtype := dtype_named(policy)) is not None and dtype.kind == "float":
        options["dtype"] = policy_in(policy)
    return options


def options_for(layer: KerasLayer, note: Note) -> dict[str, Any]:
    """All but the activations and the layers within it."""
    record, options = layer.record, common_options(layer)
    for name, stated in record.kept_in_keras_3(layer.options).items():
        role = name.rpartition("_")[2]
        if _is_recent_and_unset(layer, name):
            continue
        if role == "initializer":
            options |= {name: own} if (own := _initializer(stated)) else {}
        elif role in _TRAINING_CLASSES and stated:
            options[name] = _for_training(role, stated)
            if options[name] is None:
                note(f"The {name} of {layer.name!r} is not one of Keras's own, and was left out.")
        elif name in (*record.option_names, "seed") or (layer.release.major == 3 and name not in _SET_APART):
            options[record.renamed.get(name, name)] = stated
    return options


def _is_recent_and_unset(layer: KerasLayer, name: str) -> bool:
    """Early releases of Keras 3 lack some options, so those are left out where they change nothing."""
    switches = [layer.options.get(own) for own in ("seed", *layer.record.recent.split()) if name.startswith(own)]
    return any(switch is None or switch is False for switch in switches)


def _initializer(stated: Any) -> dict[str, Any] | None:
    """It matters only to someone who builds the model afresh, so one that Keras 3 lacks can go."""
    entry = Entry.of(stated)
    if entry is None or entry.kind not in _INITIALIZERS.split():
        return None
    config = {name: item for name, item in entry.config.items() if name != "dtype"}
    if any(isinstance(item, (list, dict)) for item in config.values()):
        return None  # a whole table, which the weights hold already
    if config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    return Entry.new(entry.kind, config, "keras.initializers").json


def _for_training(role: str, stated: Any) -> dict[str, Any] | None:
    """A regularizer or a constraint."""
    if entry := Entry.of(stated):
        kind, config = entry.kind, entry.config
    elif isinstance(stated, dict) and "name" in stated:
        # Keras 1 has the class's name among its options, and `m` for the most that a norm may be.
        config = {"max_value" if key == "m" else key: item for key, item in stated.items() if key != "name"}
        kind = "L1L2" if config.keys() == {"l1", "l2"} else stated["name"]
    else:
        return None
    return Entry.new(kind, config, f"keras.{role}s").json if kind in _TRAINING_CLASSES[role] else None
