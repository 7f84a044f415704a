"""Walking any graph, given each item's neighbours, and grouping its items. No recursion: graphs are thousands deep."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Key = TypeVar("Key")


def reach(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, and everything that `following` leads to from them."""
    seen = set(starts)
    queue = list(seen)
    while queue:
        for item in following(queue.pop()):
            if item not in seen:
                seen.add(item)
                queue.append(item)
    return seen


def follow(item: T, step: Callable[[T], T | None]) -> T:
    """Where the steps end. In a damaged graph they may loop, and then end at the first item that comes again."""
    seen = set()
    while item not in seen and (following := step(item)) is not None:
        seen.add(item)
        item = following
    return item


def sources_first(starts: Iterable[T], sources: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Each item after its sources, the last of them first, and otherwise in the order of the starts."""
    seen: set[T] = set()
    for start in starts:
        if start in seen:
            continue
        seen.add(start)
        stack = [(source, False) for source in sources(start) if source not in seen]
        while stack:
            item, finished = stack.pop()
            if finished:
                yield item
            elif item not in seen:
                seen.add(item)
                if waiting := [(source, False) for source in sources(item) if source not in seen]:
                    stack += [(item, True), *waiting]
                else:
                    yield item
        yield start


def grouped(items: Iterable[T], keys: Callable[[T], Iterable[Key]]) -> dict[Key, list[T]]:
    """Each item under each of its keys, once."""
    groups: dict[Key, list[T]] = {}
    for item in items:
        for key in dict.fromkeys(keys(item)):
            groups.setdefault(key, []).append(item)
    return groups


def grouped_by(items: Iterable[T], key: Callable[[T], Key]) -> dict[Key, list[T]]:
    return grouped(items, lambda item: [key(item)])
