"""Which tensors of two checkpoints have the same name.

A number that a library counted out, as in `dense_1`, need not mean the same layer in both files. So a pair that rests
on one is checked against the structure of the two models.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tfckpt._analysis.weight_names import LAYER_POSITION, is_counted
from tfckpt._edit.pairing import Pairing
from tfckpt._edit.pairing.by_name import counted, counted_differently
from tfckpt._edit.pairing.items import Item, items_of
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX, same_objects


def _aliases(contents: Contents) -> dict[str, str]:
    """Each variable's own name and bare object path, where that is unique, to its key."""
    pairs = [
        (name, key)
        for key in contents.data
        for name in {contents.binding(key).variable or key, key.removesuffix(VALUE_SUFFIX)}
    ]
    counts = Counter(name for name, _ in pairs)
    return {name: key for name, key in pairs if counts[name] == 1}


def _spelled_alike(target: Contents, other: Contents) -> dict[str, str]:
    same = {key: key for key in target.data if key in other.data and key != OBJECT_GRAPH_KEY}
    ours_by_alias, theirs_by_alias = _aliases(target), _aliases(other)
    shared = ((ours_by_alias[name], theirs_by_alias[name]) for name in ours_by_alias.keys() & theirs_by_alias.keys())
    return {ours: theirs for ours, theirs in sorted(shared) if theirs not in same and theirs != OBJECT_GRAPH_KEY} | same


def _may_be_from_keras(contents: Contents) -> bool:
    return contents.format.startswith("keras") or OBJECT_GRAPH_KEY in contents.data


def _weights(contents: Contents) -> dict[str, tuple[object, ...]]:
    bindings = {key: contents.binding(key) for key in contents.data}
    return {key: (contents.data[key].shape, own.variable) for key, own in bindings.items() if own.role == "weight"}


def _in_one_layer(ours: Item, theirs: Item) -> bool:
    """Whether their layers have one name. Either may be nested in further models."""
    shorter, longer = sorted((item.own_name.split("/")[:-1] for item in (ours, theirs)), key=len)
    if not shorter or ours.binding.by_position or theirs.binding.by_position:
        return False
    inner = longer[-len(shorter) :]
    if all(map(is_counted, shorter)):
        return shorter == inner
    # Within a layer that its author named, numbers such as that of `lstm_cell_3` do not matter.
    return all(a == b or (is_counted(a) and is_counted(b)) for a, b in zip(shorter, inner, strict=True))


def with_their_owners(pairs: Mapping[str, str], target: Contents, other: Contents) -> dict[str, str]:
    """Without the slots whose weights are not a pair. Keras 3 only numbers its slots."""

    def follows(ours: str, theirs: str) -> bool:
        owner, their_owner = target.binding(ours).owner, other.binding(theirs).owner
        return owner is None or their_owner is None or pairs.get(owner) == their_owner

    return {ours: theirs for ours, theirs in pairs.items() if follows(ours, theirs)}


def _named_weights(contents: Contents) -> dict[str, str]:
    """The key of each weight whose layer its author named, to a name such as `head/kernel`."""
    bindings = {key: contents.binding(key) for key in contents.data}
    names = {key: (own.variable or "").split("/")[-2:] for key, own in bindings.items() if own.role == "weight"}
    named = (key for key, name in names.items() if len(name) == 2 and not is_counted(name[0]))
    return {key: "/".join(names[key]) for key in named if not bindings[key].by_position}


def displaced(pairs: Mapping[str, str], target: Contents, other: Contents) -> list[str]:
    """The target's keys that are paired with a layer of another name, though the other has their own layer too."""
    if not (_may_be_from_keras(target) and _may_be_from_keras(other)):
        return []
    ours, theirs = _named_weights(target), _named_weights(other)
    offered = set(theirs.values())
    return [key for key, source in pairs.items() if ours.get(key) in offered and ours[key] != theirs.get(source)]


def _depths(items: Mapping[str, Item]) -> set[int]:
    """In how many Keras models each layer of a TF2 checkpoint lies."""
    return {len(LAYER_POSITION.findall(key)) for key in items} - {0}


def beyond_doubt(
    ours: tuple[Contents, Mapping[str, Item]], theirs: tuple[Contents, Mapping[str, Item]], start: int = 0
) -> dict[str, str]:
    """The model's keys to the checkpoint's, for those that a restore finds and that need no pairing.

    `start` is the object of a TF2 checkpoint that is restored into the model.
    """
    (contents, offered), (model, wanted) = ours, theirs
    same = {key: key for key in wanted if key in offered}
    if OBJECT_GRAPH_KEY in model.data and model.objects and contents.objects:
        linked = same_objects(contents.objects, model.objects, start)
        same |= {key: source for key, source in linked.items() if key in wanted and source in offered}
    # `dense_1` in one Keras file need not be `dense_1` in another, and a checkpoint's positions can mislead too.
    is_keras = model.format.startswith("keras")
    if is_keras or _depths(offered) != _depths(wanted) or displaced(same, model, contents):
        weights = [item for item in wanted.values() if item.binding.role == "weight"]
        numbered = {item.key for item in counted(weights) if is_keras or LAYER_POSITION.search(item.key)}
        same = {key: source for key, source in same.items() if key not in numbered}
    return same


def namesakes(target: Contents, other: Contents) -> dict[str, str]:
    """The target's key to the other's, for `assign` without a map."""
    alike = _spelled_alike(target, other)
    if not (_may_be_from_keras(target) or _may_be_from_keras(other)) or _weights(target) == _weights(other):
        return with_their_owners(alike, target, other)
    wanted, offered = items_of(target), items_of(other)
    weights = [[item for item in items.values() if item.binding.role == "weight"] for items in (wanted, offered)]
    numbered, shifted = counted([*weights[0], *weights[1]]), counted_differently(*weights)

    def is_settled(ours: Item, theirs: Item) -> bool:
        is_an_authors_path = ours.key == theirs.key and not any(map(is_counted, ours.path.split("/")))
        return is_an_authors_path or not {ours, theirs} & numbered

    def agrees_throughout(ours: Item, theirs: Item) -> bool:
        """In the key, in the recorded name, and in where the numbers start."""
        is_shifted = any(stem in shifted for stem, _ in ours.counts)
        return ours.key == theirs.key and _in_one_layer(ours, theirs) and not is_shifted

    pairs = {ours: theirs for ours, theirs in alike.items() if is_settled(wanted[ours], offered[theirs])}
    proven = {pair.target: pair.source for pair in Pairing((other, offered), (target, wanted), dict(pairs)).pairs}
    for ours, theirs in proven.items():
        is_weight = wanted[ours].binding.role == "weight"
        if alike.get(ours) == theirs or (is_weight and _in_one_layer(wanted[ours], offered[theirs])):
            pairs[ours] = theirs
    claimed = set(proven.values())
    for ours, theirs in alike.items():
        if ours not in proven and theirs not in claimed and agrees_throughout(wanted[ours], offered[theirs]):
            pairs[ours] = theirs
    return with_their_owners(pairs, target, other)
