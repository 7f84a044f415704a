"""A built-in layer's options, as Keras 3 takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._export.keras.parts import NotExportedError
from tfckpt._readers.keras.builder import dtype_named
from tfckpt._readers.keras.catalog import option_names
from tfckpt._readers.keras.model import KerasLayer, family

Note = Callable[[str], None]

#: Options that Keras 3 lacks. Each either changes nothing, or is translated by the layer's own conversion.
_REMOVED = (
    "implementation enable_caching_device time_major num_constants separate_gates input_length fused causal ragged "
    "virtual_batch_size query_shape key_shape value_shape robust_masking softmax_robust_masking vocabulary_size "
    "has_input_vocabulary layer backward_layer cell cells layers"
)
_REMOVED_FROM = {
    "ConvNDTranspose": "groups output_shape",
    "DepthwiseConvND": "filters groups kernel_initializer kernel_regularizer kernel_constraint",
    "SeparableConvND": "groups kernel_initializer kernel_regularizer kernel_constraint",
    "ConvLSTMND": "groups unroll",
    "SpatialDropoutND": "noise_shape",
    "SpatialDropout1D": "data_format",
    "UpSampling3D": "interpolation",
    "Discretization": "num_bins",
    "BatchNormalization": "mode",
}
#: Early releases of Keras 3 lack these, so they are left out where they change nothing.
_ONLY_IF_SET = ("seed", "output_padding", "zero_output_for_mask", "synchronized", "renorm", "rms_scaling")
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
        options["dtype"] = policy["config"]["name"] if isinstance(policy, dict) else policy
    return options


def options_for(layer: KerasLayer, note: Note) -> dict[str, Any]:
    """All but the activations and the layers within it."""
    known = option_names(layer.kind)
    removed = " ".join([_REMOVED, *(_REMOVED_FROM.get(kind, "") for kind in (layer.kind, family(layer.kind)))]).split()
    options = common_options(layer)
    for name, stated in layer.options.items():
        role = name.rpartition("_")[2]
        if name in removed or (name.startswith(_ONLY_IF_SET) and not _is_set(layer, name)):
            continue
        if role == "initializer":
            options |= {name: own} if (own := _initializer(stated)) else {}
        elif role in _TRAINING_CLASSES and stated:
            options[name] = _for_training(role, stated)
            if options[name] is None:
                note(f"The {name} of {layer.name!r} is not one of Keras's own, and was left out.")
        elif (
            name in known
            or name == "seed"
            or (layer.release.major == 3 and name not in ("dtype", "trainable", "batch_input_shape"))
        ):
            options[name] = stated
    return options


def _is_set(layer: KerasLayer, name: str) -> bool:
    stated = layer.options.get("renorm" if name.startswith("renorm") else name)
    return stated is not None and stated is not False


def _entry(role: str, kind: str, config: dict[str, Any]) -> dict[str, Any]:
    return {"module": f"keras.{role}s", "class_name": kind, "config": config, "registered_name": None}


def _initializer(stated: Any) -> dict[str, Any] | None:
    """It matters only to someone who builds the model afresh, so one that Keras 3 lacks can go."""
    if not isinstance(stated, dict) or stated.get("class_name") not in _INITIALIZERS.split():
        return None
    config = {name: item for name, item in stated["config"].items() if name != "dtype"}
    if any(isinstance(item, (list, dict)) for item in config.values()):
        return None  # a whole table, which the weights hold already
    if config.get("distribution") == "normal":
        config["distribution"] = "truncated_normal"
    return _entry("initializer", stated["class_name"], config)


def _for_training(role: str, stated: Any) -> dict[str, Any] | None:
    """A regularizer or a constraint."""
    if not isinstance(stated, dict):
        return None
    kind, config = stated.get("class_name"), stated.get("config")
    if kind is None:  # Keras 1 has the class's name among its options, and `m` for the most that a norm may be
        kind, config = stated.get("name"), {"max_value" if key == "m" else key: item for key, item in stated.items()}
        del config["name"]
        kind = "L1L2" if config.keys() == {"l1", "l2"} else kind
    return _entry(role, kind, config) if kind in _TRAINING_CLASSES[role] and isinstance(config, dict) else None
