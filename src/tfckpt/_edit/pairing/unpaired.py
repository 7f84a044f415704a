"""The tensors that still lack a partner. A pair is made only where neither side has a rival."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from tfckpt._edit.pairing.items import Item

Marks = Callable[[Item], Iterable[Hashable]]


class Paired(NamedTuple):
    source: Item
    target: Item
    reason: str


def grouped(items: Iterable[Item], marks: Marks) -> dict[Hashable, list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        for mark in set(marks(item)):
            groups.setdefault(mark, []).append(item)
    return groups


class Unpaired:
    def __init__(self, extra: Mapping[str, Item], missing: Mapping[str, Item]) -> None:
        #: The checkpoint's, and the model's.
        self.extra, self.missing = dict(extra), dict(missing)
        self.paired: list[Paired] = []

    def items(self) -> list[Item]:
        return [*self.extra.values(), *self.missing.values()]

    @property
    def sources(self) -> dict[str, str]:
        """The model's key to the checkpoint's."""
        return {target.key: source.key for source, target, _ in self.paired}

    def take(self, source: str, target: str, reason: str) -> None:
        if source in self.extra and target in self.missing:
            self.paired.append(Paired(self.extra.pop(source), self.missing.pop(target), reason))

    def pair(self, reason: str, marks: Marks, model_marks: Marks | None = None) -> bool:
        """Pair the items that alone share a mark. Says whether there were any."""
        ours, theirs = grouped(self.extra.values(), marks), grouped(self.missing.values(), model_marks or marks)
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
            self.take(source_key, target_key, reason)
        return bool(sure)
