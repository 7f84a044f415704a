"""The tensors that still lack a partner. A pair is made only where neither side has a rival."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from tfckpt._edit.pairing.items import Item

Marks = Callable[[Item], Iterable[Hashable]]
_T = TypeVar("_T")
_Key = TypeVar("_Key", bound=Hashable)


def grouped(items: Iterable[_T], marks: Callable[[_T], Iterable[_Key]]) -> dict[_Key, list[_T]]:
    """Each item under each of its marks."""
    groups: dict[_Key, list[_T]] = {}
    for item in items:
        for mark in set(marks(item)):
            groups.setdefault(mark, []).append(item)
    return groups


def grouped_by(items: Iterable[_T], key: Callable[[_T], _Key]) -> dict[_Key, list[_T]]:
    groups: dict[_Key, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Unpaired:
    def __init__(self, extra: Mapping[str, Item], missing: Mapping[str, Item]) -> None:
        #: The checkpoint's, and the model's.
        self.extra, self.missing = dict(extra), dict(missing)
        #: The checkpoint's item, the model's, and the reason.
        self.paired: list[tuple[Item, Item, str]] = []

    def items(self) -> list[Item]:
        return [*self.extra.values(), *self.missing.values()]

    @property
    def sources(self) -> dict[str, str]:
        """The model's key to the checkpoint's."""
        return {target.key: source.key for source, target, _ in self.paired}

    def take(self, source: str, target: str, reason: str) -> None:
        if source in self.extra and target in self.missing:
            self.paired.append((self.extra.pop(source), self.missing.pop(target), reason))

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
