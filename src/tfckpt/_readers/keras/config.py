"""Reading a model's JSON, from any Keras, as a tree of `KerasLayer`s."""

from __future__ import annotations

from typing import Any

from tfckpt._readers.keras import keras1
from tfckpt._readers.keras.catalog import is_built_in
from tfckpt._readers.keras.model import MODELS, JsonPath, KerasLayer, Ref, Wiring, family
from tfckpt._readers.keras.releases import BIDIRECTIONAL_GIVES_ZEROS, SEPARABLE_DILATES, TRANSPOSED_DILATES, Release
from tfckpt._readers.keras.wiring import chain, decode, functional_wiring

_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
_ALIASES = {
    "Model": "Functional",
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "Custom>CustomScaleLayer": "CustomScaleLayer",
    "UnifiedLSTM": "LSTM",
    "UnifiedGRU": "GRU",
    "GroupQueryAttention": "GroupedQueryAttention",
}
#: The options that hold other layers. They are read as children, and are not decoded.
_NESTED = ("layers", "layer", "backward_layer", "cell", "cells")
#: The class that stands for all of Keras 3's operations. The option `function` says which it is.
OPERATION = "Operation"


#: The first releases of these layers saved a dilation, but did not apply it.
_DILATES = {"SeparableConvND": SEPARABLE_DILATES, "ConvNDTranspose": TRANSPOSED_DILATES}


def read_model(entry: dict[str, Any], release: Release) -> KerasLayer:
    """The outermost model. Its layers have the release as far as the whole config tells it."""
    model = read_layer(entry, (), release)
    layers = list(model.walk())
    release = _narrowed(release, [layer for layer in layers if layer.built_in])
    for layer in layers:
        layer.release = release
    if release.major == 1:
        _assume_data_format(model)
    return model


def _narrowed(release: Release, layers: list[KerasLayer]) -> Release:
    """Tell apart the TensorFlows that state one version, by how each of them writes a config."""
    kinds = {layer.stored["class_name"] for layer in layers}
    if kinds & {"TFOpLambda", "SlicingOpLambda", "MultiHeadAttention"}:
        release = release.only((2, 4))
    if any(layer.kind == "Sequential" and isinstance(layer.stored["config"], dict) for layer in layers):
        release = release.only((1, 11), (1, 12)) if release.version == (2, 1, 6) else release
    if release.version != (2, 2, 4):
        return release
    # Nearly every layer with weights names one of these initializers, which took a dtype only in TensorFlow 1.
    stated = (option for layer in layers for option in layer.options.values() if isinstance(option, dict))
    initializers = [option["config"] for option in stated if option.get("class_name") in ("Zeros", "Ones")]
    if initializers:
        is_first = all("dtype" in config for config in initializers)
        release = release.only((1, 13), (1, 14), (1, 15)) if is_first else release.only((2, 0), (2, 1))
    # TensorFlow 1.13 sets this option in every Bidirectional.
    wrapped = [layer.options["layer"]["config"] for layer in layers if layer.kind == "Bidirectional"]
    if any("zero_output_for_mask" not in config for config in wrapped):
        release = release.only((1, 14), (1, 15), (2, 0), (2, 1))
    if inputs := [layer for layer in layers if layer.stored["class_name"] == "InputLayer"]:
        has_ragged = "ragged" in inputs[0].options
        release = release.only((1, 15), (2, 1)) if has_ragged else release.only((1, 13), (1, 14), (2, 0))
    return release


def read_layer(entry: dict[str, Any], path: JsonPath, release: Release) -> KerasLayer:
    """`path` leads to the entry. A config that is not sound raises whichever exception it happens to cause."""
    config = entry["config"]
    if isinstance(config, list):  # a Sequential, before Keras 2.2.3
        config = {"layers": config}
    options = {name: value if name in _NESTED else decode(value) for name, value in config.items()}
    kind, options, built_in = _identify(entry, options, release)
    name = decode(entry.get("name")) or options.get("name") or kind.lower()
    if not isinstance(name, str):
        raise TypeError("a layer's name is not text")
    layer = KerasLayer(name, kind, options, release, entry, (*path, "config"), built_in)
    if built_in:
        layer.children = _children(layer)
    if built_in and kind in MODELS:
        layer.wiring = functional_wiring(layer) if kind == "Functional" else _sequential_wiring(layer)
    return layer


def _identify(entry: dict[str, Any], options: dict[str, Any], release: Release) -> tuple[str, dict[str, Any], bool]:
    """The class and the options in Keras 2's words, and whether the class is Keras's own."""
    stored_kind, stored_options = decode(entry["class_name"]), options
    module = entry.get("module", "keras") or ""
    from_keras = module.partition(".")[0] in _KERAS_PACKAGES
    kind = _ALIASES.get(stored_kind, stored_kind)
    if kind == "Functional" and "input_layers" in options:
        return kind, options, True
    if kind == "Sequential":
        return kind, options, True
    if from_keras and module.startswith(("keras.src.ops", "keras.ops")):
        return OPERATION, {**options, "function": kind}, True
    if kind == "Merge":
        kind, options = keras1.upgrade_merge(options)
    elif release.major == 1:
        kind, options = keras1.upgrade(kind, options)
    elif release.major == 3:
        renamed = {"batch_shape": "batch_input_shape", **({"negative_slope": "alpha"} if kind == "LeakyReLU" else {})}
        options = {renamed.get(name, name): value for name, value in options.items()}
        if kind == "ELU":  # the first releases do not save it
            options.setdefault("alpha", 1.0)
    if from_keras and kind not in MODELS and is_built_in(kind, options, release):
        if family(kind) in _DILATES and release.has(_DILATES[family(kind)]) is False:
            options = {**options, "dilation_rate": 1}
        return kind, options, True
    return str(stored_kind), stored_options, False


def _children(layer: KerasLayer) -> list[KerasLayer]:
    def one(option: str) -> KerasLayer:
        return read_layer(layer.options[option], (*layer.path, option), layer.release)

    def several(option: str) -> list[KerasLayer]:
        path = layer.path if isinstance(layer.stored["config"], list) else (*layer.path, option)
        return [read_layer(entry, (*path, n), layer.release) for n, entry in enumerate(layer.options[option])]

    match layer.kind:
        case "Functional" | "Sequential" | "Pipeline":
            return several("layers")
        case "StackedRNNCells":
            return several("cells")
        case "TimeDistributed" | "SpectralNormalization":
            return [one("layer")]
        case "RNN":
            return [one("cell")]
        case "Bidirectional":
            own_backward = bool(layer.options.get("backward_layer"))
            return _directions(one("layer"), one("backward_layer" if own_backward else "layer"), own_backward)
    return []


def _directions(forward: KerasLayer, backward: KerasLayer, own_backward: bool) -> list[KerasLayer]:
    if not own_backward:
        backward.options["go_backwards"] = not forward.options.get("go_backwards")
    for prefix, layer in (("forward_", forward), ("backward_", backward)):
        layer.name = prefix + layer.name.removeprefix(prefix)
        if layer.built_in and layer.release.has(BIDIRECTIONAL_GIVES_ZEROS) is not False:
            # TensorFlow 1.13 alone gives zeros for a last output too, and says so in the config.
            always = layer.release.may_be((1, 13)) and layer.options.get("zero_output_for_mask")
            layer.options["zero_output_for_mask"] = bool(layer.options.get("return_sequences") or always)
    return [forward, backward]


def _sequential_wiring(model: KerasLayer) -> Wiring:
    """A Sequential's `children` always begin with its input, even if the config has no such layer."""
    first = model.children[0]
    if first.stored["class_name"] == "Merge" and "layers" in first.stored["config"]:
        return _merged_wiring(model, first)
    if first.kind != "InputLayer":
        model.children.insert(0, _implied_input(model))
    source = Ref(model.children[0].name)
    calls, output = chain(model.children[1:], source)
    return Wiring(calls, source, output)


def _implied_input(model: KerasLayer) -> KerasLayer:
    first = model.children[0]
    stating = first
    while stating.wiring and "batch_input_shape" not in stating.options:
        stating = stating.children[0]
    built = decode(model.stored.get("build_config") or {}).get("input_shape")
    shape = stating.options.get("batch_input_shape") or model.options.get("build_input_shape") or built
    dtype = stating.options.get("dtype")
    options = {"batch_input_shape": shape, "dtype": dtype if isinstance(dtype, str) else "float32"}
    return KerasLayer(f"{first.name}_input", "InputLayer", options, model.release, stating.stored, stating.path)


def _merged_wiring(model: KerasLayer, merge: KerasLayer) -> Wiring:
    """In Keras 1, a Sequential can begin by merging other Sequentials. That makes it a functional model."""
    inputs, ends, calls, layers = [], [], [], []
    for number, entry in enumerate(merge.stored["config"]["layers"]):
        branch = read_layer(entry, (*merge.path, "layers", number), model.release)
        if branch.wiring is None:
            raise ValueError(f"{merge.name!r} merges something other than a model")
        inputs += branch.wiring.inputs if isinstance(branch.wiring.inputs, list) else [branch.wiring.inputs]
        ends.append(branch.wiring.outputs)
        calls += branch.wiring.calls
        layers += branch.children
    rest, output = chain(model.children, ends)
    model.kind, model.children = "Functional", [*layers, *model.children]
    return Wiring([*calls, *rest], inputs, output)


def _assume_data_format(model: KerasLayer) -> None:
    """Give the Keras 1 layers that were saved without an ordering the one that the model's other layers have."""
    layers = [layer for layer in model.walk() if layer.built_in]
    stated = {layer.options["data_format"] for layer in layers if "data_format" in layer.options}
    for layer in layers:
        if keras1.omits_data_format(layer.kind, layer.options):
            if len(stated) == 1:
                (layer.options["data_format"],) = stated
            else:
                layer.problem = "was saved without its dim_ordering, and the other layers do not settle it"
