"""Reading a model's JSON, from any Keras, as a tree of `KerasLayer`s."""

from __future__ import annotations

from typing import Any

from tfckpt._readers.keras import keras1
from tfckpt._readers.keras.catalog import ALIASES, CLASSES, HOLDING_OPTIONS, OWN_CODE, LayerClass, Options
from tfckpt._readers.keras.entries import KERAS_PACKAGES, Entry, Ref, decode, dicts_in
from tfckpt._readers.keras.layers import load_classes
from tfckpt._readers.keras.model import ACTIVATIONS, MODELS, OPERATION, KerasLayer, Wiring, dimensions
from tfckpt._readers.keras.releases import Release
from tfckpt._readers.keras.wiring import chain, functional_wiring


def read_model(entry: dict[str, Any], release: Release) -> KerasLayer:
    """The outermost model. Its layers have the release as far as the whole config tells it."""
    model = read_layer(Entry(entry), release)
    layers = list(model.walk())
    release = _narrowed(release, [layer for layer in layers if layer.built_in])
    activations = [option for layer in layers for option in layer.options.values() if isinstance(option, KerasLayer)]
    for layer in layers + activations:
        layer.release = release
    if release.major == 1:
        _assume_data_format(model)
    return model


def _narrowed(release: Release, layers: list[KerasLayer]) -> Release:
    """Tell apart the TensorFlows that state one version, by how each of them writes a config."""
    kinds = {layer.kind for layer in layers}
    if kinds & {"TFOpLambda", "SlicingOpLambda", "MultiHeadAttention"}:
        release = release.only((2, 4))
    if any(layer.kind == "Sequential" and not layer.entry.is_bare_list for layer in layers):
        release = release.only((1, 11), (1, 12)) if release.version == (2, 1, 6) else release
    if release.version != (2, 2, 4):
        return release
    # Nearly every layer with weights names one of these initializers, which took a dtype only in TensorFlow 1.
    stated = (Entry.of(option) for layer in layers for option in layer.options.values())
    if initializers := [entry.config for entry in stated if entry and entry.kind in ("Zeros", "Ones")]:
        is_first = all("dtype" in config for config in initializers)
        release = release.only((1, 13), (1, 14), (1, 15)) if is_first else release.only((2, 0), (2, 1))
    # TensorFlow 1.13 sets this option in every Bidirectional.
    wrapped = [layer.children[0].entry.config for layer in layers if layer.kind == "Bidirectional"]
    if any("zero_output_for_mask" not in config for config in wrapped):
        release = release.only((1, 14), (1, 15), (2, 0), (2, 1))
    if inputs := [layer for layer in layers if layer.entry.kind == "InputLayer"]:
        has_ragged = "ragged" in inputs[0].options
        release = release.only((1, 15), (2, 1)) if has_ragged else release.only((1, 13), (1, 14), (2, 0))
    return release


def read_layer(entry: Entry, release: Release) -> KerasLayer:
    """A config that is not sound raises whichever exception it happens to cause."""
    load_classes(entry.kind)
    stored = {name: value if name in HOLDING_OPTIONS else decode(value) for name, value in entry.config.items()}
    kind, options, record = _identify(entry, stored, release) or (entry.kind, stored, OWN_CODE)
    name = entry.name or options.get("name") or kind.lower()
    if not isinstance(name, str):
        raise TypeError("a layer's name is not text")
    layer = KerasLayer(name, kind, Options(options, record.defaults), release, entry, record)
    if layer.built_in:
        _read_held_layers(layer)
    if layer.built_in and kind in MODELS:
        layer.wiring = functional_wiring(layer) if kind == "Functional" else _sequential_wiring(layer)
    return layer


def _identify(entry: Entry, stored: dict[str, Any], release: Release) -> tuple[str, dict[str, Any], LayerClass] | None:
    """The class and the options in Keras 2's words. None if the class is not Keras's own."""
    kind, options = ALIASES.get(entry.kind, entry.kind), dict(stored)
    if kind == "Sequential" or (kind == "Functional" and entry.inputs is not None):
        return kind, options, CLASSES[kind]
    if entry.module.partition(".")[0] not in KERAS_PACKAGES:
        return None
    if entry.module.startswith(("keras.src.ops", "keras.ops")) or _is_unmarked_operation(entry, release):
        load_classes(OPERATION)
        return OPERATION, {**options, "function": kind}, CLASSES[OPERATION]
    if kind == "Merge":
        kind, options = keras1.upgrade_merge(options)
    elif release.major == 1:
        kind, options = keras1.upgrade(kind, options)
    if kind not in CLASSES or kind in (*MODELS, OPERATION):
        return None
    record = CLASSES[kind]
    if release.major == 3:
        older = {"batch_shape": "batch_input_shape"} | {new: old for old, new in record.renamed.items()}
        options = {older.get(name, name): value for name, value in options.items()}
    if record.amend:
        record.amend(options, release)
    return (kind, options, record) if record.fits(options, release) else None


def _is_unmarked_operation(entry: Entry, release: Release) -> bool:
    """An .h5 file and TensorFlow.js's converter leave the module out. But only a layer's config has `trainable`."""
    if release.major < 3 or entry.states_module or not entry.calls or "trainable" in entry.config:
        return False
    from tfckpt._readers.keras import operations  # noqa: F401 - importing a family registers its functions
    from tfckpt._readers.keras.functions.signatures import signatures
    from tfckpt._readers.keras.layers.operations import is_operation

    if is_operation(entry.kind, entry.config):
        return True
    # One that tfckpt does not translate is still Keras's own.
    return "name" in entry.config and any(own.saved_name == entry.kind for own in signatures().values())


def _read_held_layers(layer: KerasLayer) -> None:
    def add_child(stored: Any, *attribute: str) -> None:
        layer.children.append(read_layer(Entry(stored), layer.release))
        layer.children[-1].attribute = attribute

    for option in layer.record.holds.split():
        if isinstance(layer.options[option], list):
            for number, stored in enumerate(layer.options[option]):
                add_child(stored, option, str(number))
        else:
            add_child(layer.options[option], option)
    if layer.record.amend_held:
        layer.record.amend_held(layer)
    for option in ACTIVATIONS:
        if entry := Entry.of(layer.options.get(option)):
            layer.options[option] = read_layer(entry, layer.release)


def _sequential_wiring(model: KerasLayer) -> Wiring:
    """A Sequential's `children` always begin with its input, even if the config has no such layer."""
    first = model.children[0]
    if first.entry.kind == "Merge" and first.entry.layers:
        return _merged_wiring(model, first)
    if first.has_feature_columns and isinstance(shapes := _built_shape(model), dict):
        return _wiring_by_keys(model, shapes)
    if first.kind != "InputLayer":
        model.children.insert(0, _implied_input(model))
    source = Ref(model.children[0].name)
    calls, output = chain(model.children[1:], source)
    return Wiring(calls, source, output)


def _built_shape(model: KerasLayer) -> Any:
    return model.options.get("build_input_shape") or decode(model.entry.built).get("input_shape")


def _wiring_by_keys(model: KerasLayer, shapes: dict[str, Any]) -> Wiring:
    """A Sequential that begins with feature columns takes a dict. Only a SavedModel states the inputs' dtypes."""
    first, dtypes = model.children[0], {}
    for column in filter(None, map(Entry.of, dicts_in(first.options["feature_columns"]))):
        if "key" in column.config:
            dtypes[column.config["key"]] = column.config.get("dtype", "int64")
    dtypes |= model.entry.input_dtypes
    sources = []
    for key in sorted(shapes.keys() & dtypes.keys()):
        options = Options({"batch_input_shape": shapes[key], "dtype": dtypes[key]}, {})
        sources.append(KerasLayer(key, "InputLayer", options, model.release, first.entry, CLASSES["InputLayer"]))
    inputs = {source.name: Ref(source.name) for source in sources}
    calls, output = chain(model.children, inputs)
    model.children[:0] = sources
    return Wiring(calls, inputs, output)


def _implied_input(model: KerasLayer) -> KerasLayer:
    """It shares the entry of the layer that states its shape."""
    first = model.children[0]
    stating = first
    while stating.wiring and "batch_input_shape" not in stating.options:
        stating = stating.children[0]
    shape = stating.options.get("batch_input_shape") or _built_shape(model)
    dtype = stating.options.get("dtype")
    options = Options({"batch_input_shape": shape, "dtype": dtype if isinstance(dtype, str) else "float32"}, {})
    return KerasLayer(f"{first.name}_input", "InputLayer", options, model.release, stating.entry, CLASSES["InputLayer"])


def _merged_wiring(model: KerasLayer, merge: KerasLayer) -> Wiring:
    """In Keras 1, a Sequential can begin by merging other Sequentials. That makes it a functional model."""
    inputs, ends, calls, layers = [], [], [], []
    for stored in merge.entry.layers:
        branch = read_layer(Entry(stored), model.release)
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
    """Keras 1 saved no `dim_ordering` for some layers, which took it from the user's settings. So did the others."""
    layers = [layer for layer in model.walk() if "data_format" in layer.record.option_names]
    stated = {layer.options["data_format"] for layer in layers if "data_format" in layer.options}
    for layer in layers:
        if dimensions(layer.kind) > 1 and "data_format" not in layer.options:
            if len(stated) == 1:
                (layer.options["data_format"],) = stated
            else:
                layer.problem = "was saved without its dim_ordering, and the other layers do not tell it"
