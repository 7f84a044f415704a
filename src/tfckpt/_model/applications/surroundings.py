"""The layers without weights around a network, as far as its file lists them."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

from tfckpt._model.applications.recognise import Recognised
from tfckpt._model.applications.saved import Order, SavedLayer

#: These change nothing at inference.
_IDLE = re.compile(r"drop|^gaussian_noise|^random_(?!crop)|^activity_regularization|^identity$")
_INPUT = re.compile(r"input|^(images?|img)$")
#: Where the order is unknown, these are taken to follow the network, and any other layer to come before it.
_IN_HEADS = re.compile(r"pooling|flatten|reshape|activation|re_lu|elu|softmax")
#: No network without its top ends in one of these.
_NEVER_LAST = re.compile("global_|average_pooling|avg_pool|flatten|dropout$")


@dataclass
class Surroundings:
    #: The layers between the model's input and the network.
    front: list[SavedLayer] = field(default_factory=list)
    #: A layer before the network that has no name, and is taken for the model's input.
    has_unsure_input: bool = False
    #: Whether the network begins with the layers that the table has for it. None if the file does not tell.
    has_lead: bool | None = None
    #: Whether a MobileNet pads its input, or an EfficientNet scales it twice. None if the file does not tell.
    has_extra_lead: bool | None = None
    #: Whether the model goes on from a layer before the network's last.
    is_cut_short: bool = False
    #: The layers between the network and the head's first weights. For a ConvNeXt, on both sides of its last norm.
    gap: list[SavedLayer] = field(default_factory=list)
    #: Whether a ConvNeXt's last norm comes before all of those. None if the file does not tell.
    is_norm_first: bool | None = None
    #: The layers after the head's last weights.
    end: list[SavedLayer] = field(default_factory=list)


def is_idle(layer: SavedLayer) -> bool:
    return bool(_IDLE.search(layer.kind))


def surroundings_of(found: Recognised) -> Surroundings:
    around = Surroundings()
    if found.listing.order is Order.WHOLE:
        _look_before(found, around)
        _look_after(found, around)
    elif found.listing.order is Order.BY_CLASS and found.model not in found.listing.hidden:
        _count_classes(found, around)
    around.front = [layer for layer in around.front if not is_idle(layer)]
    return around


def _lead(found: Recognised) -> list[str]:
    """Only a picture in colour is normalised."""
    return [kind for kind in found.application.lead if found.variant.channels == 3 or kind != "normalization"]


def _look_before(found: Recognised, around: Surroundings) -> None:
    layers = found.listing.layers
    start = layers.index(found.base[0])
    own_models = (found.model, found.base[0].model)  # ConvNeXt's stem is a model
    outer = [layer for layer in layers[:start] if layer.model not in own_models]
    if outer and not outer[0].kind:  # a Sequential of Keras 2 lists no input, and looks like any other model
        around.has_unsure_input, outer = not found.listing.is_keras_3, outer[1:]
    around.front = [layer for layer in outer if layer.kernel or not _INPUT.search(layer.kind)]
    if found.model in found.listing.hidden:
        return
    # A functional model lists its input first.
    inner = [layer for layer in layers[:start] if layer.model == found.model][1:]
    around.has_extra_lead = False
    if found.application.is_kind_of("EfficientNetB"):  # its first weights are the picture's statistics
        around.has_extra_lead = layers.index(found.base[1]) - start > 2
    elif found.application.name in ("MobileNet", "MobileNetV2") and inner:
        around.has_extra_lead = inner[-1].kind == "conv1_pad" or (not inner[-1].kind and found.is_nested)
        inner = inner[:-1] if around.has_extra_lead else inner
    lead = _lead(found)
    pairs = zip(reversed(inner), reversed(lead), strict=False)
    is_alike = all(not own.kind or own.kind.endswith((kind, "_pad")) for own, kind in pairs)
    around.has_lead = is_alike and len(inner) >= len(lead)
    count = len(lead) if around.has_lead else lead.count("zero_padding2d")
    around.front += inner[: max(0, len(inner) - count)]


def _weightless_start(layers: list[SavedLayer]) -> list[SavedLayer]:
    return list(takewhile(lambda layer: not layer.kernel, layers))


def _look_after(found: Recognised, around: Surroundings) -> None:
    layers, is_hidden = found.listing.layers, found.model in found.listing.hidden
    following = layers[layers.index(found.base[-1]) + 1 :]
    if not is_hidden:
        tail = found.application.tail[found.listing.is_keras_3]
        listed = _weightless_start(following)[:tail]
        own = [layer for layer in listed if layer.model == found.model and not _NEVER_LAST.match(layer.kind)]
        around.is_cut_short = len(own) < tail
        following = following[len(own) :]
    around.gap = _weightless_start(following)
    if found.application.is_kind_of("ConvNeXt"):
        after_norm = _weightless_start(following[len(around.gap) + 1 :])
        around.is_norm_first = any(not is_idle(layer) for layer in after_norm) if is_hidden else not around.gap
        around.gap += after_norm
    if found.rest and found.rest[-1] in following:
        around.end = following[following.index(found.rest[-1]) + 1 :]


def _count_classes(found: Recognised, around: Surroundings) -> None:
    """What the file has more of than the network does is not the network's."""
    own = Counter(found.application.weightless)
    if found.application.is_kind_of("MobileNetV3") and any(len(layer.kernel) == 4 for layer in found.rest):
        own.update(tf_op_lambda=2, multiply=1)  # the hard swish of its top, in Keras 2
    extra = []
    for layer in (layer for layer in found.listing.layers if not layer.kernel):
        if layer.model == found.model and own[layer.kind]:
            own[layer.kind] -= 1
        elif layer.kind != "input_layer" and (layer.kind, layer.model) != ("add", found.model):
            extra.append(layer)  # a MobileNet has more additions or fewer, according to its widths
    around.has_lead = not any(own[kind] for kind in _lead(found))
    scalings = [layer for layer in extra if layer.model == found.model and layer.kind in ("rescaling", "tf_op_lambda")]
    around.has_extra_lead = False
    if found.application.is_kind_of("EfficientNetB") and scalings:
        around.has_extra_lead = True
        extra.remove(scalings[-1])
    for layer in extra:
        if layer.kind == "softmax":
            around.end.append(layer)
        else:
            (around.gap if _IN_HEADS.search(layer.kind) else around.front).append(layer)
    if found.is_nested:
        around.is_norm_first = not any(layer.model == found.model for layer in around.gap)
