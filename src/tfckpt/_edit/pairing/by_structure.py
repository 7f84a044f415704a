"""Pairing whole layers by their place in the two models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import pairwise

from tfckpt._analysis.weight_names import is_counted
from tfckpt._edit.pairing.groups import Classes, Group, LookAlikes, Place
from tfckpt._edit.pairing.side import Side
from tfckpt._graph.walks import grouped_by, reach, sources_first
from tfckpt._readers.keras.wiring import keras_order


class Structure:
    """`same` and `named` have keys, the model's to the checkpoint's: those that are beyond doubt, and those whose
    authors named them alike.
    """

    def __init__(self, ours: Side, theirs: Side, same: Mapping[str, str], named: Mapping[str, str]) -> None:
        self.ours, self.theirs = ours, theirs
        self.both_wired = ours.is_wired and theirs.is_wired
        self.classes = classes = Classes([*ours.layers, *ours.ends], [*theirs.layers, *theirs.ends])
        #: The layers that have no look-alike, which says less than a place does.
        self.alone = {group for group in theirs.layers if classes.partner(group)}
        #: The layers whose places leave a doubt, which the numbers in their names must not decide.
        self.doubted: set[Group] = set()
        #: The model's layer to the checkpoint's, where only the numbers in the checkpoint's names speak for it.
        self.guesses: dict[Group, Group] = {}
        has_same_layers = all(classes.of[group].is_even for group in (*ours.layers, *theirs.layers))
        self._accept(same)
        if has_same_layers and self.both_wired:
            classes.refine(_traits)
        self._accept(named)
        classes.refine(_traits, _label, _position)
        if self.both_wired:
            self._break_symmetry()
        else:
            self._count_off()

    def pairs(self) -> Iterator[tuple[Group, Group]]:
        """The checkpoint's layer, and the model's."""
        partners = ((self.classes.partner(group), group) for group in self.theirs.layers)
        return ((partner, group) for partner, group in partners if partner)

    def class_of(self, side: Side, key: str) -> LookAlikes | None:
        return self.classes.of[side.group_of[key]] if key in side.group_of else None

    def _accept(self, keys: Mapping[str, str]) -> None:
        for target, source in keys.items():
            pair = self.ours.group_of.get(source), self.theirs.group_of.get(target)
            groups = [group for group in pair if group is not None and not self.classes.partner(group)]
            if len(groups) == 2:
                self.classes.set_apart(groups)

    def _open(self) -> list[LookAlikes]:
        return [own for own in self.classes.all if own.is_open and next(iter(own.ours)).kind == "layer"]

    def _break_symmetry(self) -> None:
        """Twin branches go in the order in which they were made, if all the other layers were made in one order."""
        made: dict[Group, int] = {}
        for side in (self.ours, self.theirs):
            for groups in grouped_by(side.layers, lambda group: group.shapes).values():
                made |= {group: rank for rank, group in enumerate(_as_made(side, groups) or ())}
        if all(made.get(ours) == made.get(theirs) for ours, theirs in self.pairs() if ours in made and theirs in made):
            self.classes.refine(lambda group: [made[group]] if group in made else [], _traits)
        self.doubted.update(group for own in self._open() for group in (*own.ours, *own.theirs))

    def _count_off(self) -> None:
        """At least one side has no graph."""
        if self.ours.places or self.theirs.places:
            uneven = (own for own in self.classes.all if not own.is_even and own.ours and own.theirs)
            self.doubted.update(group for own in uneven for group in (*own.ours, *own.theirs))
        for own in self._open():
            ours, theirs = list(own.ours), list(own.theirs)
            if _is_listed_otherwise(self.ours, ours, self.theirs) or _is_listed_otherwise(
                self.theirs, theirs, self.ours
            ):
                self.doubted.update((*ours, *theirs))
                continue
            if (chain := self._along_a_chain(ours, theirs)) is not None:
                pairs = chain
            else:
                pairs = self._by_keras_order(ours, theirs)
                made = _as_made(self.ours, ours), _as_made(self.theirs, theirs)
                if pairs and made[0] and made[1] and pairs.items() - zip(made[0], made[1], strict=True):
                    self.doubted.update((*ours, *theirs))
                    continue
            for pair in pairs.items():
                self.classes.set_apart(pair)
            if any(group.place for group in (*ours, *theirs)):
                self.doubted.update((*ours, *theirs))
            if not pairs and not self.ours.is_wired:
                self._guess(ours, theirs)

    def _along_a_chain(self, ours: list[Group], theirs: list[Group]) -> dict[Group, Group] | None:
        """Layers that come one after another in one side's graph do so in any list of the other's."""
        first = _as_chained(ours) if self.ours.is_wired else _as_listed(ours)
        second = _as_chained(theirs) if self.theirs.is_wired else _as_listed(theirs)
        is_known = first and second and (self.ours.is_wired or self.theirs.is_wired)
        return dict(zip(first or (), second or (), strict=True)) if is_known else None

    def _by_keras_order(self, ours: list[Group], theirs: list[Group]) -> dict[Group, Group]:
        if not all(group.place for group in (*ours, *theirs)):
            first, second = self._listed(self.ours, ours), self._listed(self.theirs, theirs)
            is_checked = _as_made(self.ours, ours) and _as_made(self.theirs, theirs)
            return dict(zip(first, second, strict=True)) if first and second and is_checked else {}
        pairs: dict[Group, Group] = {}
        nested = _by_nesting(ours), _by_nesting(theirs)
        if nested[0].keys() != nested[1].keys():
            return {}
        for key, groups in nested[0].items():
            first, second = _as_listed(groups), _as_listed(nested[1][key])
            if first and second and len(first) == len(second):
                pairs.update(zip(first, second, strict=True))
        return pairs

    def _listed(self, side: Side, groups: list[Group]) -> list[Group] | None:
        if all(group.place for group in groups):
            return _as_listed(groups)
        return _as_keras_would_list(side, groups) if side.is_wired else None

    def _guess(self, ours: list[Group], theirs: list[Group]) -> None:
        numbered, listed, made = _as_numbered(ours), _as_listed(theirs), _as_made(self.theirs, theirs)
        target = listed or (None if self.theirs.places else made)
        if numbered and target and made in (None, target) and not self.ours.places:
            self.guesses.update(zip(target, numbered, strict=True))


def _is_listed_otherwise(side: Side, groups: list[Group], other: Side) -> bool:
    """A subclassed model lists its layers as they were made. Any other lists them as they are used."""
    if not side.is_subclassed:
        return False
    if side.is_wired:  # the other file may have this model's own list
        chain = _as_chained(groups)
        return other.is_subclassed is not False and chain is not None and chain != _as_made(side, groups)
    return other.is_subclassed is False or (other.is_wired and not other.is_subclassed)


def _traits(group: Group) -> set[Hashable]:
    return group.traits


def _label(group: Group) -> list[Hashable]:
    """An input's or an output's name, if its author chose it."""
    return [group.label] if group.label and not is_counted(group.label) else []


def _position(group: Group) -> list[Hashable]:
    return [] if group.position is None else [group.position]


def _by_nesting(groups: list[Group]) -> dict[tuple[int, ...], list[Group]]:
    """Sort layers by how deeply they are nested, and by how many of them each model around them holds."""
    held = Counter(outer for group in groups for outer in _models_around(group))
    return grouped_by(groups, lambda group: tuple(held[outer] for outer in _models_around(group)))


def _models_around(group: Group) -> list[Place]:
    return [group.place[:depth] for depth in range(1, len(group.place))]


# The orders in which look-alike layers can be counted off, where a file has no graph


def _as_listed(groups: Collection[Group]) -> list[Group] | None:
    """In the order of Keras's list of layers, if the file tells it."""
    ordered = sorted(groups, key=lambda group: group.place)
    for earlier, later in pairwise(ordered):
        fork = next(((a, b) for a, b in zip(earlier.place, later.place, strict=False) if a != b), None)
        if fork is None or fork[0].series != fork[1].series:
            return None
    return ordered


def _as_numbered(groups: Collection[Group]) -> list[Group] | None:
    """By the number in names such as `dense_3` or `fc2`, if they are one series. Keras counts as it makes layers."""
    names = {group: group.items[0].numbered_scopes for group in groups}
    for back in range(1, min(map(len, names.values())) + 1):
        parts = {group: name[-back] for group, name in names.items()}
        if len({stem for stem, _ in parts.values()}) == 1 and len(set(parts.values())) == len(parts):
            return sorted(parts, key=parts.__getitem__)
    return None


def _as_made(side: Side, groups: Collection[Group]) -> list[Group] | None:
    return sorted(groups, key=lambda group: group.items[0].order) if side.knows_creation else _as_numbered(groups)


def _as_chained(groups: Collection[Group]) -> list[Group] | None:
    """From the input to the output, if each of them leads to the next."""
    members = set(groups)
    ordered = [group for group in sources_first(groups, lambda group: group.sources) if group in members]

    def nearest(start: Group) -> set[Group]:
        return reach(start.sources, lambda group: () if group in members else group.sources)

    before = {group: nearest(group) for group in ordered}
    is_chain = all(earlier in before[later] and later not in before[earlier] for earlier, later in pairwise(ordered))
    return ordered if is_chain else None


def _as_keras_would_list(side: Side, groups: Collection[Group]) -> list[Group]:
    """Keras counts the layers without weights too, which a graph does not show. So this is not always its order."""
    outputs = [group for group in side.ends if group.kind == "output"]
    _, listed = keras_order(outputs, lambda group: list(group.sources), lambda group: group)
    places = {group: place for place, group in enumerate(listed)}
    return sorted(groups, key=lambda group: places.get(group, len(places)))
