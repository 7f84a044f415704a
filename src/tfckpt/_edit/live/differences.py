"""Where a layer would compute something else than the source's, though its weights have the same shapes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from tfckpt._edit.live.flattening import FIRST, LAST, UNKNOWN, FeatureOrder, FeatureOrders
from tfckpt._edit.live.model import THE_MODEL, LiveWeight
from tfckpt._edit.live.terms import KerasTerms
from tfckpt._graph.ops import source_of
from tfckpt._graph.patterns import scalar_of
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.layer import Activation
from tfckpt._storage.tensors.data import Data, Reshaped
from tfckpt._storage.tensors.transposed import Transposed
from tfckpt.errors import EditError

_EXPORT = "`tfckpt export` writes code that computes what the source does"
_PERMUTE = {
    0: "Flatten the picture with its channels last, as `x.permute(0, 2, 3, 1).flatten(1)` does",
    -1: "Make the picture with its channels last, as `x.view(-1, h, w, c).permute(0, 3, 1, 2)` does",
}


def _differ(ours: Activation | None, theirs: Activation | None) -> bool:
    if ours is None or theirs is None:
        return False
    return ours.name != theirs.name or not math.isclose(ours.alpha, theirs.alpha, rel_tol=1e-4)


def _shown(activation: Activation) -> str:
    return f"{activation.name} with a slope of {activation.alpha:.3g}" if activation.alpha else activation.name


def _of_cell(weight: LiveWeight, layer: Layer) -> str | None:
    cell, settings = layer.cell, weight.settings
    if cell is None or settings.kind != layer.kind:
        return None
    if layer.kind == "GRU" and settings.reset_after != cell.reset_after:
        return f"the source's GRU has reset_after={cell.reset_after}, and the model's has the opposite"
    if cell.clip:
        return f"the source's LSTM clips its cell state at {cell.clip:g}, and the model's does not"
    candidate = cell.gates["c" if layer.kind == "LSTM" else "h"].activation
    gate = next((gate.activation for name, gate in cell.gates.items() if name not in "ch"), None)
    for what, ours, theirs in zip(("activation", "gates"), settings.activations, (candidate, gate), strict=True):
        if ours and theirs and _differ(ours, theirs):
            return f"the source's {layer.kind} has {_shown(theirs)} for its {what}, and the model's {_shown(ours)}"
    return None


def obstacle(terms: KerasTerms, key: str, weight: LiveWeight) -> str | None:
    """Why no values would make the model's layer the source's."""
    layer, settings, stored = terms.layer_of.get(key), weight.settings, terms.data[key].shape
    if layer and (difference := _of_cell(weight, layer)):
        return f"{difference}. {_EXPORT}"
    if settings.kind == "GRU" and weight.leaf == "bias" and {stored, weight.shape} == {stored[-1:], (2, stored[-1])}:
        return f"the source's GRU has reset_after={len(stored) == 2}, and the model's has the opposite. {_EXPORT}"
    if settings.heads and weight.leaf == "kernel" and len(stored) == 3 and stored[1] != settings.heads:
        return f"the source's attention has {stored[1]} heads, and the model's has {settings.heads}"
    kinds = {layer and layer.kind, settings.kind}
    if kinds == {"convolution", "transposed convolution"}:
        return "one is a convolution, and the other a transposed one"
    has_own_layout = bool(terms.contents.source and terms.contents.source.has_own_layout)
    is_square = len(weight.shape) == 2 and weight.shape[0] == weight.shape[1] > 1
    is_unknown = weight.layout == "unknown" or (weight.layout == "stored" and has_own_layout)
    if is_square and is_unknown and not weight.is_optional:
        return (
            "it is a square matrix that your own code reads, so it may or may not be transposed. "
            "Use it as `x @ weight` or `F.linear(x, weight)`, or keep it in a standard layer"
        )
    return None


def _epsilon_of(layer: Layer) -> float | None:
    stated = layer.node.attrs.get("epsilon", layer.node.attrs.get("variance_epsilon"))
    if stated is not None or "norm" not in layer.kind:
        return None if stated is None else float(stated)
    shifted = source_of(layer.node.inputs[0]).node
    return next((number for value in shifted.inputs if (number := scalar_of(source_of(value))) is not None), None)


def other_epsilons(terms: KerasTerms, pairs: Mapping[LiveWeight, str]) -> Iterator[str]:
    """A note for each way in which norms differ."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for weight, key in pairs.items():
        ours, layer = weight.settings.epsilon, terms.layer_of.get(key)
        # TensorFlow raises an epsilon of 1e-5 to 1.001e-5.
        if ours and layer and (theirs := _epsilon_of(layer)) and not math.isclose(ours, theirs, rel_tol=0.01):
            found.setdefault((f"{ours:g}", f"{theirs:g}"), {}).setdefault(weight.layer, weight.name)
    for (own, other), layers in found.items():
        first, *rest = layers.values()
        also = f" and of {len(rest):,} more" if rest else ""
        yield (
            f"the layer of {first!r}{also} has an epsilon of {own}, and the source's has {other}. "
            f"The outputs will differ until you build it with {other}"
        )


def _regrouped(data: Data, axis: int, channels: int, to_first: bool) -> Data:
    """Along the axis, from the pixels of channels to the channels of pixels, or back."""
    axis %= len(data.shape)
    pixels = data.shape[axis] // channels
    split = (*data.shape[:axis], *((pixels, channels) if to_first else (channels, pixels)), *data.shape[axis + 1 :])
    order = list(range(len(split)))
    order[axis : axis + 2] = axis + 1, axis
    return Reshaped(Transposed(Reshaped(data, split), order), data.shape)


def _takes_features(weight: LiveWeight) -> bool:
    return len(weight.shape) > 1 and weight.leaf not in ("bias", "recurrent_kernel")


def in_feature_order(data: Data, key: str, theirs: FeatureOrders, weight: LiveWeight, ours: FeatureOrders) -> Data:
    """The values, with the features of a flattened picture in the model's order."""
    is_norm = "norm" in (weight.settings.kind or "")
    sides = {0: (ours.takes, theirs.takes)} if is_norm or _takes_features(weight) else {}
    sides[-1] = ours.gives, theirs.gives
    for axis, (own, other) in sides.items():
        if (wanted := own.get(weight.key)) is None and key not in other:
            continue
        # Keras has the channels last, unless its graph says otherwise.
        given = other.get(key, FeatureOrder(LAST, 0))
        if wanted is None and (ours.is_strict or weight.key not in ours.keys):
            continue
        wanted = wanted or FeatureOrder(LAST, 0)
        channels, width = (given if given.place == FIRST else wanted).channels, data.shape[axis]
        if channels in (1, width) or width == 1 or (wanted.place == given.place != UNKNOWN):
            continue
        if {wanted.place, given.place} == {FIRST, LAST} and channels and width % channels == 0:
            data = _regrouped(data, axis, channels, wanted.place == FIRST)
        elif ours.is_strict:
            raise EditError(_lost_order(axis, given, key), file=THE_MODEL, tensor=weight.name)
    return data


def _lost_order(axis: int, given: FeatureOrder, key: str) -> str:
    what = "takes a flattened picture" if axis == 0 else "gives features that become a picture"
    if given.place != LAST:
        return f"{what}, and the graph of {key!r} has those features in an order that is not understood. {_EXPORT}"
    return (
        f"seems to be in a layer that {what}. TensorFlow has the channels last there, and the model's order could not "
        f"be worked out. {_PERMUTE[axis]}, in a `forward` that torch.fx can trace"
    )
