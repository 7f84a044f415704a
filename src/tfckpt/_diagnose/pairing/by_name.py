"""Which of a checkpoint's unused tensors is which of those that a model lacks.

The evidence is used from the strongest down, and a pair is made only where neither side has a rival.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tfckpt._analysis.record import Record
from tfckpt._diagnose.pairing.items import Item

_CANDIDATES = 8
_LONGEST_NAME = 32  # parts

Marks = Callable[[Item], Iterable[Hashable]]


@dataclass(frozen=True)
class Pair(Record):
    #: The key in the checkpoint, and in the model.
    source: str
    target: str
    #: name, owner (a slot follows its variable), layer (a bias follows its kernel) or shape.
    reason: str


@dataclass(frozen=True)
class Ambiguity(Record):
    #: The model's key, and the first few of the `count` keys of the checkpoint that fit it equally well.
    target: str
    candidates: tuple[str, ...]
    count: int
    #: The candidate in the same place in its model's order, where both sides have equally many.
    guess: str | None


def _grouped(items: Iterable[Item], marks: Marks) -> dict[Hashable, list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        for mark in set(marks(item)):
            groups.setdefault(mark, []).append(item)
    return groups


def _family(item: Item) -> tuple[str, bool]:
    """Nothing is paired across roles, nor a number with a string."""
    return item.binding.role, item.dtype is None or item.dtype.itemsize > 0


class Pairing:
    def __init__(self, extra: Mapping[str, Item], missing: Mapping[str, Item], same: Mapping[str, str]) -> None:
        """`same` has the keys that need no pairing, the model's to the checkpoint's."""
        self.extra, self.missing = dict(extra), dict(missing)
        self.pairs: list[Pair] = []
        self._sources = dict(same)
        self._items: list[tuple[Item, Item]] = []
        self._by_name()
        self._by_owner()
        while self._by_layer() or self._by_shape():
            pass
        self._by_owner()

    def _pair(self, reason: str, marks: Marks, model_marks: Marks | None = None) -> bool:
        """Pair the items that alone share a mark. Says whether there were any."""
        ours, theirs = _grouped(self.extra.values(), marks), _grouped(self.missing.values(), model_marks or marks)
        sources: dict[str, set[str]] = {}
        targets: dict[str, set[str]] = {}
        for mark in ours.keys() & theirs.keys():
            # Two keys on each side are enough to show that there is a rival.
            for source in ours[mark]:
                targets.setdefault(source.key, set()).update(item.key for item in theirs[mark][:2])
            for target in theirs[mark]:
                sources.setdefault(target.key, set()).update(item.key for item in ours[mark][:2])
        sure = [(min(keys), key) for key, keys in sources.items() if len(keys) == 1 and targets[min(keys)] == {key}]
        for source_key, target_key in sure:
            self._items.append((self.extra.pop(source_key), self.missing.pop(target_key)))
            self._sources[target_key] = source_key
            self.pairs.append(Pair(source_key, target_key, reason))
        return bool(sure)

    def _by_name(self) -> None:
        names = (name for item in (*self.extra.values(), *self.missing.values()) for name in item.names)
        longest = min(_LONGEST_NAME, max(map(len, names), default=0))
        for length in range(longest, 0, -1):
            self._pair("name", lambda item, n=length: _endings(item, n))  # type: ignore[misc]
        # A change of shape as well is believed where the names differ as those of other pairs do, or by a scope.
        swaps = {_scopes(a, b) for source, target in self._items for a in source.names for b in target.names}
        for ours, theirs in [((), ()), *sorted(swaps)[:_LONGEST_NAME]]:
            self._pair("name", _within(ours), _within(theirs))
        self._pair("name", _within(()), _tails)
        self._pair("name", _tails, _within(()))

    def _by_owner(self) -> None:
        def ours(item: Item) -> list[Hashable]:
            return [(item.binding.owner, item.slot)] if item.binding.owner else []

        def theirs(item: Item) -> list[Hashable]:
            return [(self._sources.get(item.binding.owner or ""), item.slot)]

        self._pair("owner", ours, theirs)

    def _by_layer(self) -> bool:
        layers: dict[Hashable, set[Hashable]] = {}
        for source, target in self._items:
            if source.layer and target.layer:
                layers.setdefault(target.layer, set()).add(source.layer)

        def ours(item: Item) -> list[Hashable]:
            return [(item.layer, item.kind, item.shape, _family(item))]

        def theirs(item: Item) -> list[Hashable]:
            return [(layer, item.kind, item.shape, _family(item)) for layer in layers.get(item.layer, ())]

        return self._pair("layer", ours, theirs)

    def _look_alikes(self) -> Marks:
        """By shape, and by kind too unless a tensor of that shape has a name that does not tell its kind."""
        stranded = _stranded(self.extra, self.missing) | _stranded(self.missing, self.extra)
        items = {key: item for key, item in (self.extra | self.missing).items() if _plain(item) and key not in stranded}
        vague = {item.shape for item in items.values() if not item.kind}
        return lambda item: [(item.shape, item.shape in vague or item.kind, _family(item))] if item.key in items else []

    def _by_shape(self) -> bool:
        marks = self._look_alikes()
        # Any two scalars have the same shape, which says nothing about them.
        return self._pair("shape", lambda item: marks(item) if item.shape else [])

    def ambiguous(self) -> Iterator[Ambiguity]:
        marks = self._look_alikes()
        ours = _grouped(sorted(self.extra.values(), key=lambda item: item.order), marks)
        for mark, targets in _grouped(sorted(self.missing.values(), key=lambda item: item.order), marks).items():
            keys = [item.key for item in ours.get(mark, ())]
            for place, target in enumerate(targets if keys else ()):
                guess = keys[place] if len(keys) == len(targets) and target.shape else None
                first = max(0, min(place, len(keys) - _CANDIDATES))
                yield Ambiguity(target.key, tuple(keys[first : first + _CANDIDATES]), len(keys), guess)


def _plain(item: Item) -> bool:
    return item.binding.role in ("weight", "other") and item.shape is not None


def _stranded(items: Mapping[str, Item], others: Mapping[str, Item]) -> set[str]:
    """The tensors of layers whose kernel has no look-alike. A bias alone is too common a shape to go by."""
    shapes = {item.shape for item in others.values()}
    layers = {item.layer for item in items.values() if item.kind == "kernel" and item.shape not in shapes}
    return {key for key, item in items.items() if item.layer and item.layer in layers}


def _endings(item: Item, length: int) -> list[Hashable]:
    # Every layer has a `kernel` and every variable an `Adam`, so those words alone are no evidence.
    least = 3 if item.binding.owner else 2 if item.kind and item.shape else 1
    names = [name for name in item.names if len(name) >= length and (length >= least or len(name) == length)]
    return [(name[-length:], item.shape, _family(item)) for name in names]


def _scopes(a: tuple[str, ...], b: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names without the ending that they share."""
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    return a, b


def _within(scope: tuple[str, ...]) -> Marks:
    """Marks an item by the rest of its name."""
    size = len(scope)
    return lambda item: [(name[size:], _family(item)) for name in item.names if name[:size] == scope]


def _tails(item: Item) -> list[Hashable]:
    starts = ((name, start) for name in item.names for start in range(1, min(len(name), _LONGEST_NAME)))
    return [(name[start:], _family(item)) for name, start in starts]
