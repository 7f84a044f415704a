"""A Keras model as a graph of TensorFlow ops, as `predict` runs it.

The ops of a layer are in a scope of its name, and the node that has just the layer's name gives its outputs. Each
node's `origin` is its `KerasLayer`. Dropout is an Identity with the attribute `_dropout_rate`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfckpt._graph.graph import OPAQUE, Graph, Value, ancestors
from tfckpt._graph.network import Network, Saved, Signature
from tfckpt._graph.ops import source_of
from tfckpt._readers.keras import operations  # noqa: F401 - importing a family registers its functions
from tfckpt._readers.keras.builder import LayerBuilder, LayerCall, Shared, dtype_named, integers, values_in
from tfckpt._readers.keras.calls import call_model
from tfckpt._readers.keras.catalog import Is, Masks
from tfckpt._readers.keras.entries import Ref, reading_config
from tfckpt._readers.keras.layers.activations import has_own_function
from tfckpt._readers.keras.model import KerasLayer, dimensions, flatten, mapped, refs
from tfckpt._readers.keras.weights import trained_keys
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import FLOAT32
from tfckpt.errors import UnsupportedError

if TYPE_CHECKING:
    from tfckpt._readers.keras.source import KerasSource


class KerasNetwork(Network):
    def __init__(self, source: KerasSource, data: Mapping[str, Data], *, inference: bool = False) -> None:
        """`data` has the file's tensors. `inference` switches off the calls that have `training=True`."""
        super().__init__("keras", Graph("", source.file))
        self._source, self._data = source, data
        self.model = model = source.read(data)
        if model.wiring is None:
            raise UnsupportedError(
                f"holds a model of the class {model.kind}, whose layers are joined by Python code that is not in the "
                "file; export a SavedModel from that code, and give tfckpt the SavedModel",
                file=source.file,
            )
        shared = Shared(self.graph, data, model.weight_names(), inference, data_formats=_data_formats(model))
        build = LayerBuilder(self.graph, "", model, shared)
        with reading_config(source.file):
            if source.functions or any(map(has_own_function, model.walk())):
                from tfckpt._readers.keras.functions.attach import attach_functions

                attach_functions(model, source.functions, source.file)
            inputs = mapped(model.wiring.inputs, Ref, lambda ref: _placeholder(build, model.by_name[ref.layer]))
            shared.has_fixed_batch = any(value.shape and value.shape[0] for value in values_in(inputs))
            outputs = build.trace.outputs = call_model(build, inputs)
            _refuse_doubtful_steps(build.trace)
            signature = Signature(_keyed(model.wiring.inputs, inputs), _keyed(model.wiring.outputs, outputs))
        for layer in model.walk():  # a few are not needed for inference
            for key in layer.weights.values():
                LayerBuilder(self.graph, "", layer, shared).variable_for(key)
        handles = {key: value.node.inputs[0] for key, value in shared.variables.items()}
        trained = set(trained_keys(model))
        for key, handle in handles.items():
            handle.node.attrs = {**handle.node.attrs, "_trainable": key in trained}
        # Drop the masks that no layer reads, and what was built for a layer before it turned out to be opaque.
        wanted = ancestors(value.node for value in (*values_in([inputs, outputs]), *handles.values()))
        self.graph.nodes = {name: node for name, node in self.graph.nodes.items() if node in wanted}
        self.signatures, self.layer_classes = {"serving_default": signature}, shared.classes
        self.layer_functions = shared.functions
        self.trace, self.masks = build.trace, shared.masks
        self.saved = [Saved(key, None, handle.node, handle, None) for key, handle in handles.items()]

    def for_inference(self) -> Network:
        if not any(call.training or call.by_batch for call in self.trace.walk()):
            return self
        return KerasNetwork(self._source, self._data, inference=True)


def _data_formats(model: KerasLayer) -> frozenset[str]:
    layers = (layer for layer in model.walk() if layer.built_in and dimensions(layer.kind) > 1)
    return frozenset(own for layer in layers if isinstance(own := layer.options.get("data_format"), str))


def _placeholder(build: LayerBuilder, layer: KerasLayer) -> Value:
    stated = layer.options.get("batch_input_shape")
    shape = None if stated is None else tuple(None if size is None else integers([size])[0] for size in stated)
    if shape is not None and (len(shape) > limits.RANK or any(size < 0 for size in shape if size)):
        raise ValueError(f"the input {layer.name!r} has an impossible shape")
    if shape and shape[0] != 1 and _has_its_first_batch(build.layer, layer):
        shape = (None, *shape[1:])
    own = LayerBuilder(build.graph, "", layer, build.shared)
    return own.placeholder(layer.name, dtype_named(layer.options.get("dtype")) or FLOAT32, shape)


def _has_its_first_batch(model: KerasLayer, source: KerasLayer) -> bool:
    """A Sequential without an input makes one from the first batch that it sees, and still takes any other size."""
    first = model.children[1:2]
    if model.kind != "Sequential" or not first or any(part.options.get("stateful") for part in model.walk()):
        return False
    is_unnamed = source.name == f"{first[0].name}_input" or bool(re.fullmatch(r"input_layer(_\d+)?", source.name))
    return is_unnamed and "batch_input_shape" not in first[0].options


def _keyed(places: Any, values: Any) -> dict[str, str]:
    """Each value under its Keras name: its key if the model has a dict, and otherwise its layer's name."""
    found = values_in(values)
    names = [ref.layer for ref in refs(places)]
    if isinstance(values, dict) and len(values) == len(flatten(values)):
        names = sorted(values)
    keyed: dict[str, str] = {}
    for name, value in zip(names * len(found) if len(names) == 1 else names, found, strict=False):
        key, number = name, 0
        while key in keyed or (number and key in names):
            number += 1
            key = f"{name}_{number}"
        keyed[key] = value.name
    return keyed


def _refuse_doubtful_steps(model: LayerCall) -> None:
    """Make each call opaque that has a doubt about its masked steps, unless they make no difference."""
    for call in model.leaves():
        doubt = next((inner.doubt for inner in call.walk() if inner.doubt), None)
        if doubt and (not call.layer.has(Masks.SKIPS_STEPS) or _steps_matter(call, model)):
            node = values_in(call.outputs)[0].node
            node.op, node.attrs = OPAQUE + call.layer.kind, {"_reason": doubt, "_ambiguous": True}


def _steps_matter(first: LayerCall, model: LayerCall) -> bool:
    """Whether the values that a recurrent layer gives at masked steps can reach the model's outputs."""
    doubtful = {source_of(value) for value in values_in(first.outputs) if value in first.masks}
    for call in model.leaves():
        inputs = [value for value in values_in([call.args, call.kwargs]) if source_of(value) in doubtful]
        if not inputs:
            continue
        is_stepwise = call.layer.has(Is.STEPWISE, Is.LAST_AXIS_ONLY)
        has_own_mask = "mask" not in call.kwargs and all(x in call.masks for x in inputs)
        if call.by_batch or not has_own_mask or not (is_stepwise or call.layer.has(Masks.SKIPS_STEPS)):
            return True
        if is_stepwise:
            doubtful.update(map(source_of, values_in(call.outputs)))
    return any(source_of(value) in doubtful for value in values_in(model.outputs))
