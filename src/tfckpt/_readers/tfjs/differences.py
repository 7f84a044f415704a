"""Where a model that TensorFlow.js has saved computes something else than Keras would.

For the most part its layers are those of Keras 2.2, which is what `Release` takes them for.
"""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._readers.keras.catalog import Is, Masks
from tfckpt._readers.keras.entries import Ref
from tfckpt._readers.keras.model import KerasLayer, refs
from tfckpt._storage.tensors.regions import Shape

_RUN_THERE = "run the model in TensorFlow.js, or save it without this layer"
_UNLIKE_KERAS = {
    "Resizing": "samples other pixels",
    "CenterCrop": "samples other pixels",
    "RandomHeight": "gives other sizes in `predict`",
    "RandomWidth": "gives other sizes in `predict`",
}
#: These hand on the mask of their input, as in Keras. So does a recurrent layer that gives a sequence.
_KEEP_MASKS = frozenset(
    [
        "Activation",
        "AlphaDropout",
        "BatchNormalization",
        "Dense",
        "Dropout",
        "ELU",
        "GaussianDropout",
        "GaussianNoise",
        "LayerNormalization",
        "LeakyReLU",
        "PReLU",
        "ReLU",
        "SpatialDropout1D",
        "ThresholdedReLU",
        "TimeDistributed",
    ]
)


def _makes_mask(layer: KerasLayer) -> bool:
    return layer.kind == "Masking" or bool(layer.options.get("mask_zero"))


def _reads_mask(layer: KerasLayer) -> bool:
    return layer.has(Masks.OBEYS) and (layer.has(Is.RECURRENT) or layer.kind == "Softmax")


def _plainly_masked(model: KerasLayer) -> set[KerasLayer]:
    """The recurrent layers of the outermost model whose mask comes straight from the layer that made it."""
    masked: set[Ref] = set()
    sure, unsure = set[KerasLayer](), set[KerasLayer]()
    for call in model.wiring.calls if model.wiring else ():
        layer, has_mask = call.layer, not masked.isdisjoint(refs(call.args)[:1])
        gives_sequence = False
        if layer.has(Is.RECURRENT):
            (sure if has_mask else unsure).update(layer.walk())
            gives_sequence = any(part.options.get("return_sequences") for part in layer.walk())
        if _makes_mask(layer) or (has_mask and (gives_sequence or layer.kind in _KEEP_MASKS)):
            masked.add(Ref(layer.name, call.number))
    return sure - unsure


def _refuse_stray_masks(model: KerasLayer) -> None:
    """TensorFlow.js gives a layer whose input has no mask the last mask that any other layer had."""
    if not any(map(_makes_mask, model.walk())):
        return
    sure = _plainly_masked(model)
    for layer in model.walk():
        if _reads_mask(layer) and layer not in sure:
            layer.problem = f"may be given the mask of another layer's input by TensorFlow.js; {_RUN_THERE}"


def follow_javascript(model: KerasLayer, shapes: Mapping[str, Shape]) -> None:
    """Change the options to those that say the same in Keras, and give a layer a problem where none do."""
    for layer in model.walk():
        if not layer.built_in:
            continue
        how = _UNLIKE_KERAS.get(layer.kind)
        if layer.kind == "DepthwiseConv2D":
            layer.options["dilation_rate"] = [1, 1]  # it is saved, but never applied
        elif layer.kind == "Reshape":
            layer.options["target_shape"] = [-1 if size is None else size for size in layer.options["target_shape"]]
        elif layer.kind == "SeparableConv2D":
            if key := layer.weights.get("depthwise_kernel"):
                layer.options["depth_multiplier"] = shapes[key][-1]  # it is applied, but never saved
            if layer.options.get("data_format") == "channels_first" and layer.options["use_bias"]:
                how = "adds its bias along another axis"
        if how:
            layer.problem = f"is a {layer.kind} layer of TensorFlow.js, which {how} than Keras's; {_RUN_THERE}"
    _refuse_stray_masks(model)
