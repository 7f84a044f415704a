"""Which weight each of an optimizer's slots belongs to, in files that only number them.

An optimizer saves a few scalars and then one or more rounds of slots. Each round goes through the trained weights
in the model's order, and gives each weight one slot or two. So the shapes say how the slots are shared out, and
the config gives the order. Without a config, the order is worked out from the paths as far as they show it.
A slot that could belong to either of two weights gets no owner.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cmp_to_key
from itertools import pairwise
from typing import NamedTuple

from tfckpt._analysis.weight_names import stem_and_number
from tfckpt._readers.keras.weights import LAYER_LISTS
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape

#: For each trained weight in turn, the keys of its slots.
Shares = list[list[str]]

#: The slots that each round gives a weight. Averages and accumulated gradients come first, and AMSGrad's last.
_ROUNDS = [
    *((1,) * rounds for rounds in range(1, 6)),
    *((1,) * before + (2,) + (1,) * after for before in range(3) for after in range(2)),
]
#: The parts of Keras's own layers that have equal shapes, in the order in which they are made.
_PARTS = ["query_dense", "key_dense", "gate_dense", "value_dense", "output_dense", "forward_layer", "backward_layer"]


class Trained(NamedTuple):
    """One layer's weights that an optimizer may have slots for."""

    keys: list[str]
    #: The layer's path in the file, and the recorded name of each object along it.
    path: Sequence[str] = ()
    names: Sequence[str] = ()
    #: Its place in the config. The parts of a custom layer share one place.
    place: int | None = None


class Slots(NamedTuple):
    owners: dict[str, str]
    #: The first round, with the weight of each. They are the moving averages, if the optimizer keeps any.
    first: dict[str, str]


def find_slots(state: list[str], data: Mapping[str, Data], orders: list[list[str]], layers: list[Trained]) -> Slots:
    """`state` is one optimizer's keys. `orders` are the likely lists of trained weights, the likeliest first."""
    arrays = [key for key in state if data[key].shape]
    readings = list(_readings(arrays, data))
    for order in orders:
        weights = [key for key in order if data[key].shape]
        for shares in readings:
            if [data[share[0]].shape for share in shares] == [data[key].shape for key in weights]:
                owners = {slot: key for share, key in zip(shares, weights, strict=True) for slot in share}
                start = state.index(shares[0][0]) - order.index(weights[0])  # scalar weights have slots too
                return Slots(owners, dict(zip(state[max(start, 0) :], order, strict=False)))
    found = [_by_layers(shares, data, layers) for shares in readings]
    return max(found, key=lambda slots: len(slots.owners), default=Slots({}, {}))


def _readings(slots: list[str], data: Mapping[str, Data]) -> Iterator[Shares]:
    """Each way to share out the slots that their shapes allow. A share begins with a slot of its weight's shape."""
    shapes = [data[key].shape for key in slots]
    if not slots:
        return
    yield from _in_rounds(slots, shapes)
    # Keras 2.1 to 2.3 end Adam's slots with a round of placeholders.
    real = len(slots) * 2 // 3
    if real and set(shapes[real:]) == {(1,)}:
        yield from _in_rounds(slots[:real], shapes[:real])
    yield _factored(slots, shapes)
    yield _one_or_two(slots, shapes)


def _in_rounds(slots: list[str], shapes: list[Shape]) -> Iterator[Shares]:
    for widths in _ROUNDS:
        count, left_over = divmod(len(slots), sum(widths))
        if left_over:
            continue
        weight_of = [weight for width in widths for weight in range(count) for _ in range(width)]
        if len(set(zip(weight_of, shapes, strict=True))) == count:
            shares: Shares = [[] for _ in range(count)]
            for weight, slot in zip(weight_of, slots, strict=True):
                shares[weight].append(slot)
            yield shares


def _factored(slots: list[str], shapes: list[Shape]) -> Shares:
    """Adafactor puts a matrix's row and column statistics before its full slot."""
    shares, at = [], 0
    while at < len(slots):
        full = shapes[at + 2] if at + 2 < len(slots) else ()
        has_factors = len(full) > 1 and shapes[at : at + 2] == [full[:-1], (*full[:-2], full[-1])]
        shares.append([slots[at + 2], *slots[at : at + 2]] if has_factors else [slots[at]])
        at += len(shares[-1])
    return shares


def _one_or_two(slots: list[str], shapes: list[Shape]) -> Shares:
    """Muon gives some weights one slot and others two."""
    shares, at = [], 0
    while at < len(slots):
        shares.append(slots[at : at + 2] if shapes[at + 1 : at + 2] == [shapes[at]] else [slots[at]])
        at += len(shares[-1])
    return shares


def _by_layers(shares: Shares, data: Mapping[str, Data], layers: list[Trained]) -> Slots:
    """Layers with equal shapes take their turns in order. If one of them has no turn, none of them gets any."""
    alike: dict[tuple[Shape, ...], list[Trained]] = {}
    for layer in layers:
        if keys := [key for key in layer.keys if data[key].shape]:
            alike.setdefault(tuple(data[key].shape for key in keys), []).append(layer._replace(keys=keys))
    shapes = [data[share[0]].shape for share in shares]
    lengths = sorted({len(signature) for signature in alike}, reverse=True)
    turns: dict[tuple[Shape, ...], list[int]] = {}
    at = 0
    while at < len(shapes):
        signature = next((run for length in lengths if (run := tuple(shapes[at : at + length])) in alike), None)
        if signature:
            turns.setdefault(signature, []).append(at)
        at += len(signature) if signature else 1
    slots = Slots({}, {})
    for signature, starts in turns.items():
        ordered = sorted(alike[signature], key=cmp_to_key(_compare))
        if len(ordered) != len(starts) or any(_compare(*pair) >= 0 for pair in pairwise(ordered)):
            continue
        for layer, start in zip(ordered, starts, strict=True):
            for position, key in enumerate(layer.keys, start):
                slots.owners.update(dict.fromkeys(shares[position], key))
                slots.first[shares[position][0]] = key
    return slots


def _compare(one: Trained, other: Trained) -> int:
    """Below 0 if the first layer comes first in the model, and 0 if the file does not say."""
    if one.place is not None and other.place is not None and one.place != other.place:
        return one.place - other.place
    fork = next((n for n, (a, b) in enumerate(zip(one.path, other.path, strict=False)) if a != b), None)
    if fork is None:
        return len(one.path) - len(other.path)  # a layer's own weights come before those of its parts
    parts = one.path[fork].lstrip("_"), other.path[fork].lstrip("_")
    if set(parts) <= set(_PARTS):
        return _PARTS.index(parts[0]) - _PARTS.index(parts[1])
    if fork and one.path[fork - 1] in LAYER_LISTS:
        return _by_number(*parts)
    # Attributes are saved in alphabetical order, but Keras numbers the layers' names as it makes them.
    names = zip(filter(None, one.names[fork:]), filter(None, other.names[fork:]), strict=False)
    return next(filter(None, (_by_number(*pair) for pair in names)), 0) or _by_number(*parts)


def _by_number(one: str, other: str) -> int:
    """Compares `dense` with `dense_2`. Names that differ in more than a number give 0."""
    (stem, number), (other_stem, other_number) = stem_and_number(one), stem_and_number(other)
    return number - other_number if stem == other_stem else 0
