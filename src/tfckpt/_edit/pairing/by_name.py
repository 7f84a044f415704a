"""Pairing tensors whose names end alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from functools import partial

from tfckpt._analysis.weight_names import is_counted
from tfckpt._edit.pairing.items import Item, Marks, Unpaired, without_counts

Name = tuple[str, ...]
_LONGEST = 32  # parts of a name


def pair_by_name(left: Unpaired, doubted: Collection[Item] = ()) -> None:
    """In the names of the `doubted` items, the numbers that a library counted out are ignored."""

    def names(item: Item) -> Collection[Name]:
        return item.uncounted_names if item in doubted else item.names

    def within(scope: Name) -> Marks:
        """Marks an item by the rest of its name."""
        return lambda item: [(name[len(scope) :], item.family) for name in names(item) if name[: len(scope)] == scope]

    def tails(item: Item) -> list[Hashable]:
        return [(name[start:], item.family) for name in names(item) for start in range(1, min(len(name), _LONGEST))]

    def endings(item: Item, length: int) -> list[Hashable]:
        # Every layer has a `kernel` and every variable an `Adam`, so those words alone are no evidence.
        least = 3 if item.binding.owner else 2 if item.kind and item.shape else 1
        long = [name for name in names(item) if len(name) >= length and (length >= least or len(name) == length)]
        return [(_with_plain_leaf(name)[-length:], item.shape, item.family) for name in long]

    longest = max((len(name) for item in left.items() for name in item.names), default=0)
    for length in range(min(_LONGEST, longest), 1, -1):
        left.pair("name", partial(_authors_name, length=length))
    for length in range(min(_LONGEST, longest), 0, -1):
        left.pair("name", partial(endings, length=length))
    # A change of shape as well is believed where the names differ as those of other pairs do, or by a scope.
    swaps = {_scopes(a, b) for source, target, _ in left.paired for a in names(source) for b in names(target)}
    for ours, theirs in [((), ()), *sorted(swaps)[:_LONGEST]]:
        left.pair("name", within(ours), within(theirs))
    left.pair("name", within(()), tails)
    left.pair("name", tails, within(()))


def _authors_name(item: Item, length: int) -> list[Hashable]:
    """The end of a weight's own name, if its key only counts layers. Equal keys must not outrank that name."""
    if not item.counts or item.own_name == item.path or item.binding.by_position or item.binding.role != "weight":
        return []
    parts = item.own_name.split("/")[-length:]
    if len(parts) < length or all(map(is_counted, parts[:-1])):
        return []
    return [(_with_plain_leaf(without_counts(parts)), item.shape)]


def _with_plain_leaf(name: Name) -> Name:
    """Keras 3 calls a depthwise kernel `kernel`, so with equal shapes the two words mean the same."""
    return (*name[:-1], "kernel") if name[-1] == "depthwise_kernel" else name


def _scopes(a: Name, b: Name) -> tuple[Name, Name]:
    """The names without the ending that they share."""
    while a and b and a[-1] == b[-1]:
        a, b = a[:-1], b[:-1]
    return a, b


def counted(items: Collection[Item]) -> set[Item]:
    """Those whose names have a number that only says how many such layers were made before."""
    series = {stem for item in items for stem, number in item.counts if number}
    return {item for item in items if any(stem in series for stem, _ in item.counts)}


def counted_differently(ours: Iterable[Item], theirs: Iterable[Item]) -> set[str]:
    """The stems whose numbers start elsewhere on the two sides. Keras counts on from one model to the next."""
    first, second = _first_numbers(ours), _first_numbers(theirs)
    return {stem for stem in first.keys() & second.keys() if first[stem] != second[stem]}


def _first_numbers(items: Iterable[Item]) -> dict[str, int]:
    numbers = defaultdict(list)
    for item in items:
        for stem, number in item.numbered_scopes:
            numbers[stem].append(number)
    return {stem: min(found) for stem, found in numbers.items()}
