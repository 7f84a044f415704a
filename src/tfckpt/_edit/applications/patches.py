"""Changing the config that `weights=None` builds into that of the network which the weights are from."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection
from typing import Any

from tfckpt._model.applications.plan import IMAGENET_DEVIATION, Patch
from tfckpt._readers.keras.entries import Entry, items_of, recorded_shapes, references

_RESNET_LAYER = re.compile(r"conv(\d)_block(\d)_(\d)_(conv|bn)")
_BRANCHES = ("1", "2a", "2b", "2c")


def patch(config: Any, patches: Collection[Patch]) -> None:
    """In place. Padding is taken out before any is put in."""
    for kind, apply in _PATCHES.items():
        if kind in patches:
            apply(Entry(config))


def _layers(model: Entry, *kinds: str) -> list[Entry]:
    return [layer for layer in map(Entry, model.layers) if not kinds or layer.kind in kinds]


def _redirect(model: Entry, sources: dict[str, str]) -> None:
    """Whatever reads one of these layers reads the other instead."""
    for reference in references([[layer.calls for layer in _layers(model)], model.outputs]):
        reference[0] = sources.get(reference[0], reference[0])


def _source(layer: Entry) -> str:
    return str(references(layer.calls)[0][0])


def _insert_after(model: Entry, layer: Entry, kind: str, name: str, **options: Any) -> None:
    """The new layer is made from a copy of one with a single input, which has the form of this Keras's entries."""
    template = _layers(model, "Conv2D")[0]
    config = {"name": name, "trainable": True, "dtype": template.config["dtype"], **options}
    new = Entry({**copy.deepcopy(template.json), "class_name": kind, "name": name, "config": config})
    new.forget_built()
    _redirect(model, {layer.name: name})
    references(new.calls)[0][0] = layer.name
    for _, shape in recorded_shapes(new.calls):
        shape[:] = [None] * len(shape)
    model.layers.insert(model.layers.index(layer.json) + 1, new.json)


def _pad_for_each_size(model: Entry) -> None:
    """For a size that it knows, Keras pads with a layer just as "same" would."""
    pads = {layer.name: _source(layer) for layer in _layers(model, "ZeroPadding2D")}
    for layer in _layers(model, "Conv2D", "DepthwiseConv2D"):
        if _source(layer) in pads:
            layer.config["padding"] = "same"
    _redirect(model, pads)
    model.layers[:] = [layer.json for layer in _layers(model) if layer.name not in pads]


def _free_nasnet(model: Entry) -> None:
    """Its pooling takes in the zeros of its padding, and "same" would not. So it pools a wider frame, and crops that.

    The layers that padded stay, since the order in which Keras saves weights depends on how deep each layer lies.
    """
    pads = {layer.name: layer for layer in _layers(model, "ZeroPadding2D") if "_pad_" in layer.name}
    for layer in _layers(model, "SeparableConv2D", "MaxPooling2D", "AveragePooling2D"):
        if pad := pads.get(_source(layer)):
            frame = 0 if layer.kind == "SeparableConv2D" else 2
            layer.config["padding"], pad.config["padding"] = "same", [[frame, frame]] * 2
            if frame:
                _insert_after(model, layer, "Cropping2D", f"{layer.name}_crop", cropping=[[1, 1]] * 2)
    first = _layers(model)[0].config
    shapes = [items_of(first.get("batch_shape") or first["batch_input_shape"])]
    for layer in _layers(model):
        layer.forget_built()
        shapes += [shape for _, shape in recorded_shapes(layer.calls) if len(shape) == 4]
    for shape in shapes:
        shape[1:3] = None, None


def _pad_input(model: Entry) -> None:
    stem = _layers(model, "Conv2D")[0]
    stem.config["padding"] = "valid"
    _insert_after(model, _layers(model)[0], "ZeroPadding2D", f"{stem.name}_pad", padding=[[0, 1], [0, 1]])


def _scale_twice(model: Entry) -> None:
    norm = _layers(model, "Normalization")[0]
    scale = [deviation**-0.5 for deviation in IMAGENET_DEVIATION]
    _insert_after(model, norm, "Rescaling", "imagenet_rescaling", scale=scale, offset=0.0)


def _first_resnet(model: Entry) -> None:
    """It lists a shortcut on the other side of its branch, so only the names can pair the two."""
    names = {"conv1_conv": "conv1", "conv1_bn": "bn_conv1"}
    for layer in _layers(model):
        if found := _RESNET_LAYER.fullmatch(layer.name):
            stage, block, branch, kind = found.groups()
            start = "res" if kind == "conv" else "bn"
            names[layer.name] = f"{start}{stage}{'abcdef'[int(block) - 1]}_branch{_BRANCHES[int(branch)]}"
    for layer in _layers(model, "BatchNormalization"):
        layer.config["epsilon"] = 1e-3
    _redirect(model, names)
    for layer in _layers(model):
        layer.rename(names.get(layer.name, layer.name))


_PATCHES: dict[Patch, Callable[[Entry], None]] = {
    Patch.PAD_FOR_EACH_SIZE: _pad_for_each_size,
    Patch.FREE_NASNET: _free_nasnet,
    Patch.PAD_INPUT: _pad_input,
    Patch.SCALE_TWICE: _scale_twice,
    Patch.FIRST_RESNET: _first_resnet,
}
