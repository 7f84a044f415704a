"""Which of a file's layers is which of the config's. Both are known to be one network, so names or order settle it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from tfckpt import _names
from tfckpt._graph.walks import grouped_by
from tfckpt._model.applications.plan import BuildPlan
from tfckpt._model.applications.saved import Order, SavedLayer, variable_name
from tfckpt._model.applications.table import plain_name
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.model import KerasLayer

Pairs = list[tuple[SavedLayer, KerasLayer]]


def places_in(model: KerasLayer, plan: BuildPlan) -> dict[str, str]:
    """Each key of the file, to the path of its weight in the model. What does not fit is left out."""
    layers = [layer for layer in model.walk() if layer.weights]
    head = plan.head.weighted
    base = layers[: len(layers) - len(head)]
    pairs = _by_name(plan.found.base, base) or _by_order(plan.found.base, base, plan.found.listing.order)
    pairs += zip(head, layers[len(base) :], strict=True)
    return {key: path for saved, layer in pairs for key, path in _weights(plan.contents, saved, layer)}


def _own_name(saved: SavedLayer, known: Collection[str]) -> str:
    """Without the scopes that the config does not have."""
    return next((name for name in saved.possible_names if plain_name(name) in known), "")


def _by_name(saved: list[SavedLayer], layers: list[KerasLayer]) -> Pairs:
    """Keras counts on from one model to the next, so only the order of the numbers in `conv2d_N` matters."""
    series = grouped_by(sorted(layers, key=lambda layer: _names.natural(layer.name)), lambda own: plain_name(own.name))
    names = {layer: _own_name(layer, series) for layer in saved}
    counted = sorted(saved, key=lambda layer: _names.natural(names[layer]))
    ours = grouped_by(counted, lambda layer: plain_name(names[layer]))
    has_twins = len(set(names.values())) < len(saved)
    if has_twins or any(len(ours.get(name, ())) != len(own) for name, own in series.items()):
        return []
    return [pair for name, own in series.items() for pair in zip(ours[name], own, strict=True)]


def _by_order(saved: list[SavedLayer], layers: list[KerasLayer], order: Order) -> Pairs:
    """As Keras loads its files. Two branches that other code lists the other way round will not fit in shape."""
    if order is Order.BY_CLASS:
        layers = sorted(layers, key=lambda layer: _names.natural(layer.group or ""))
    return [] if order is Order.UNKNOWN else list(zip(saved, layers, strict=False))


def _weights(contents: Contents, saved: SavedLayer, layer: KerasLayer) -> Iterator[tuple[str, str]]:
    """By their own names where those are the config's. The others are in Keras's order."""
    leaves = {key: _names.uncounted(variable_name(contents, key).rpartition("/")[2]) for key in saved.weights}
    named = {key: leaf for key, leaf in leaves.items() if leaf in layer.weights}
    others = [name for name in layer.weights if name not in named.values()]
    named |= zip([key for key in saved.weights if key not in named], others, strict=False)
    return ((key, layer.weights[name]) for key, name in named.items())
