"""Which tensor of a checkpoint is which of a model. The evidence is used from the strongest down."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from tfckpt._analysis.record import Record
from tfckpt._edit.pairing.by_name import counted, counted_differently, pair_by_name
from tfckpt._edit.pairing.by_structure import Structure
from tfckpt._edit.pairing.groups import Group
from tfckpt._edit.pairing.items import Item, Marks, Unpaired
from tfckpt._edit.pairing.side import GraphAndLayers, Side
from tfckpt._graph.walks import grouped, grouped_by
from tfckpt._model.checkpoint import Contents

_CANDIDATES = 8
_SideArguments = tuple[Contents, Mapping[str, Item]] | tuple[Contents, Mapping[str, Item], GraphAndLayers]


@dataclass(frozen=True)
class Pair(Record):
    #: The key in the checkpoint, and in the model.
    source: str
    target: str
    #: name, structure, owner (a slot follows its variable), layer (a bias follows its kernel) or shape.
    reason: str


@dataclass(frozen=True)
class Ambiguity(Record):
    #: The model's key, and the first few of the `count` keys of the checkpoint that fit it equally well.
    target: str
    candidates: tuple[str, ...]
    count: int
    #: The candidate that the numbers in the checkpoint's names point to, where nothing else tells an order.
    #: It is a hint for the user, and never enters a map.
    guess: str | None


def _weights_of(ours: Group, theirs: Group) -> dict[str, str]:
    """For two layers that are the same, the model's keys to the checkpoint's."""
    left = Unpaired({item.key: item for item in ours.items}, {item.key: item for item in theirs.items})
    left.pair("", lambda item: [(item.shape, item.kind)] if item.kind else [])
    left.pair("", lambda item: [(item.shape, item.leaf)])
    left.pair("", lambda item: [item.shape])
    return left.sources


class Pairing:
    def __init__(self, ours: _SideArguments, theirs: _SideArguments, same: Mapping[str, str]) -> None:
        """`same` has the keys that need no pairing, the model's to the checkpoint's."""
        used, self._same = set(same.values()), same
        extra = {key: item for key, item in ours[1].items() if key not in used}
        self._left = left = Unpaired(extra, {key: item for key, item in theirs[1].items() if key not in same})
        self._structure: Structure | None = None
        if left.extra and left.missing:
            # A state dict that has every one of the model's own names was made from that model.
            aliases = [{item.alias for item in items.values()} for items in (ours[1], theirs[1])]
            is_its_own = None not in aliases[1] and aliases[1] <= aliases[0]
            numbered = set() if is_its_own else counted([*ours[1].values(), *theirs[1].values()])
            doubted = self._by_structure(Side(*ours), Side(*theirs), numbered)
            for key in [key for key, item in left.missing.items() if not {item, left.extra.get(key)} & doubted]:
                left.take(key, key, "name")
            pair_by_name(left, doubted)
            self._by_owner()
            while self._by_layer() or self._by_shape():
                pass
            self._by_owner()
            self._counts_by_layer(ours[1], theirs[1])
        self.pairs = [Pair(source.key, target.key, reason) for source, target, reason in left.paired]

    def _by_structure(self, ours: Side, theirs: Side, numbered: set[Item]) -> set[Item]:
        """Gives those of the `numbered` items whose names are no evidence."""
        left = self._left
        by_name = Unpaired(left.extra, left.missing)
        pair_by_name(by_name, numbered)
        named = by_name.sources
        self._structure = structure = Structure(ours, theirs, self._same, named)
        pair_by_name(by_name)
        alike, is_misleading = by_name.sources, False
        for source_group, group in structure.pairs():
            by_shape = group in structure.alone and not structure.both_wired
            for target, source in _weights_of(source_group, group).items():
                if alike.get(target) == source:
                    left.take(source, target, "name")
                elif not by_shape or (len(group.items) > 1 and target not in named):
                    is_misleading |= target in alike
                    left.take(source, target, "shape" if by_shape else "structure")
        for target, source in named.items():
            left.take(source, target, "name")
        shifted = counted_differently(*([item for g in side.layers for item in g.items] for side in (ours, theirs)))

        def is_doubted(item: Item, side: Side) -> bool:
            is_shifted = any(stem in shifted for stem, _ in item.counts) and "vars/" not in item.key
            return is_misleading or is_shifted or side.group_of.get(item.binding.owner or item.key) in structure.doubted

        sides = ((left.extra, ours), (left.missing, theirs))
        return {item for items, side in sides for item in items.values() if item in numbered and is_doubted(item, side)}

    def _by_owner(self) -> None:
        sources = {**self._same, **self._left.sources}

        def ours(item: Item) -> list[Hashable]:
            return [(item.binding.owner, item.slot)] if item.binding.owner else []

        def theirs(item: Item) -> list[Hashable]:
            return [(sources.get(item.binding.owner or ""), item.slot)]

        self._left.pair("owner", ours, theirs)

    def _by_layer(self) -> bool:
        layers: dict[Hashable, set[Hashable]] = {}
        for source, target, _ in self._left.paired:
            if source.layer and target.layer:
                layers.setdefault(target.layer, set()).add(source.layer)

        def ours(item: Item) -> list[Hashable]:
            return [(item.layer, item.kind, item.shape, item.family)]

        def theirs(item: Item) -> list[Hashable]:
            return [(layer, item.kind, item.shape, item.family) for layer in layers.get(item.layer, ())]

        return self._left.pair("layer", ours, theirs)

    def _counts_by_layer(self, offered: Mapping[str, Item], wanted: Mapping[str, Item]) -> None:
        sources = {**self._same, **self._left.sources}
        means = (key for key, item in wanted.items() if item.kind == "mean" and sources.get(key) in offered)
        scopes = {wanted[key].scope: offered[sources[key]].scope for key in means}

        def ours(item: Item) -> list[Hashable]:
            return [item.scope] if item.is_count else []

        def theirs(item: Item) -> list[Hashable]:
            return [scopes.get(item.scope)] if item.is_count else []

        self._left.pair("layer", ours, theirs)

    def _look_alikes(self) -> Marks:
        """By shape, and by kind too unless a tensor of that shape has a name that does not tell its kind."""
        extra, missing = self._left.extra, self._left.missing
        items = set(filter(_plain, self._left.items())) - _stranded(extra, missing) - _stranded(missing, extra)
        vague = {item.shape for item in items if not item.kind}
        return lambda item: [(item.shape, item.shape in vague or item.kind, item.family)] if item in items else []

    def _by_shape(self) -> bool:
        marks = self._look_alikes()
        # Any two scalars have the same shape, which says nothing about them.
        return self._left.pair("shape", lambda item: marks(item) if item.shape else [])

    def ambiguous(self) -> Iterator[Ambiguity]:
        if (structure := self._structure) is None:  # one side had nothing to pair
            return
        marks, left = self._look_alikes(), self._left
        guesses: dict[str, str] = {}
        for group, guessed in structure.guesses.items():
            guesses |= _weights_of(guessed, group)
        ours = grouped(sorted(left.extra.values(), key=lambda item: item.order), marks)
        for mark, targets in grouped(sorted(left.missing.values(), key=lambda item: item.order), marks).items():
            alike = [item.key for item in ours.get(mark, ())]
            # The candidates are those in the layers that the structure leaves open, if there are any.
            by_class = grouped_by(alike, partial(structure.class_of, structure.ours))
            for place, target in enumerate(targets if alike else ()):
                own = structure.class_of(structure.theirs, target.key)
                keys = by_class.get(own, alike) if own else alike
                first, guess = max(0, min(place, len(keys) - _CANDIDATES)), guesses.get(target.key)
                guess = guess if guess in left.extra else None
                yield Ambiguity(target.key, tuple(keys[first : first + _CANDIDATES]), len(keys), guess)


def _plain(item: Item) -> bool:
    return item.binding.role in ("weight", "other") and item.shape is not None


def _stranded(items: Mapping[str, Item], others: Mapping[str, Item]) -> set[Item]:
    """The tensors of layers whose kernel has no look-alike. A bias alone is too common a shape to go by."""
    shapes = {item.shape for item in others.values()}
    layers = {item.layer for item in items.values() if item.kind == "kernel" and item.shape not in shapes}
    return {item for item in items.values() if item.layer and item.layer in layers}
