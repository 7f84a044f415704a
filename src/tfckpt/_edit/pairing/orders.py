"""The orders in which look-alike layers can be counted off, where a file has no graph."""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise

from tfckpt._edit.pairing.groups import Group
from tfckpt._edit.pairing.side import Side
from tfckpt._graph.walks import reach, sources_first


def as_listed(groups: Collection[Group]) -> list[Group] | None:
    """In the order of Keras's list of layers, if the file tells it."""
    ordered = sorted(groups, key=lambda group: group.place)
    for earlier, later in pairwise(ordered):
        fork = next(((a, b) for a, b in zip(earlier.place, later.place, strict=False) if a != b), None)
        if fork is None or fork[0].series != fork[1].series:
            return None
    return ordered


def as_numbered(groups: Collection[Group]) -> list[Group] | None:
    """By the number in names such as `dense_3` or `fc2`, if they are one series. Keras counts as it makes layers."""
    names = {group: group.items[0].numbered_scopes for group in groups}
    for back in range(1, min(map(len, names.values())) + 1):
        parts = {group: name[-back] for group, name in names.items()}
        if len({stem for stem, _ in parts.values()}) == 1 and len(set(parts.values())) == len(parts):
            return sorted(parts, key=parts.__getitem__)
    return None


def as_made(side: Side, groups: Collection[Group]) -> list[Group] | None:
    return sorted(groups, key=lambda group: group.items[0].order) if side.knows_creation else as_numbered(groups)


def as_chained(groups: Collection[Group]) -> list[Group] | None:
    """From the input to the output, if each of them leads to the next."""
    members = set(groups)
    ordered = [group for group in sources_first(groups, lambda group: group.sources) if group in members]

    def nearest(start: Group) -> set[Group]:
        return reach(start.sources, lambda group: () if group in members else group.sources)

    before = {group: nearest(group) for group in ordered}
    is_chain = all(earlier in before[later] and later not in before[earlier] for earlier, later in pairwise(ordered))
    return ordered if is_chain else None


def as_keras_would_list(side: Side, groups: Collection[Group]) -> list[Group]:
    """The deepest first, and equally deep ones as a walk back from the outputs meets them.

    Keras counts the layers without weights too, which a graph does not show. So this is not always its order.
    """
    depths, met = _depths(side)
    return sorted(groups, key=lambda group: (-depths.get(group, 0), met.get(group, 0)))


def _depths(side: Side) -> tuple[dict[Group, int], dict[Group, int]]:
    outputs = [group for group in side.ends if group.kind == "output"]
    met: dict[Group, int] = {}

    def sources(group: Group) -> list[Group]:
        met[group] = len(met)
        return list(reversed(group.sources))

    depths: dict[Group, int] = {}
    for group in reversed(list(sources_first(outputs, sources))):
        for source in group.sources:
            depths[source] = max(depths.get(source, 0), depths.get(group, 0) + 1)
    return depths, met
