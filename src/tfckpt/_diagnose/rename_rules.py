"""Finding a few regular expressions that do the work of a map of names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

_RULES = 4
_EXCEPTIONS = 8


class Rule(NamedTuple):
    pattern: str
    replacement: str


@lru_cache(maxsize=1 << 12)
def _differing_runs(ours: tuple[int, ...], theirs: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
    """Where each run that differs starts and stops, in ours and in theirs."""
    # From the end, since it is the scopes in front that come and go.
    steps = SequenceMatcher(None, ours[::-1], theirs[::-1], autojunk=False).get_opcodes()
    n, m = len(ours), len(theirs)
    return [(n - b, n - a, m - d, m - c) for step, a, b, c, d in reversed(steps) if step != "equal"]


def _edits(name: str, goal: str) -> list[tuple[list[str], int, int, list[str]]]:
    """Each run of the name's parts that must change: all the parts, where the run is, and what it becomes."""
    ours, theirs = name.split("/"), goal.split("/")
    # Only which parts are equal matters, and thousands of names have that in common.
    number_of = (ours + theirs).index
    runs = _differing_runs(tuple(map(number_of, ours)), tuple(map(number_of, theirs)))
    return [(ours, start, stop, theirs[first:last]) for start, stop, first, last in runs]


def _distance(name: str, goal: str) -> int:
    return sum(stop - start + len(new) for _, start, stop, new in _edits(name, goal))


def _proposals(name: str, goal: str) -> Iterator[Rule]:
    """Rules for the name's first difference, the most general first."""
    parts, start, stop, new = _edits(name, goal)[0]
    old, text = re.escape("/".join(parts[start:stop])), "/".join(new).replace("\\", r"\\")
    if start and start < stop and new:
        yield Rule(f"/{old}(?=/|$)", f"/{text}")
    if stop < len(parts):
        scope = "".join(f"{part}/" for part in [*parts[:start], *new]).replace("\\", r"\\")
        yield Rule("^" + "".join(f"{re.escape(part)}/" for part in parts[:stop]), scope)
    yield Rule(f"^{re.escape(name)}$", goal.replace("\\", r"\\"))


def _sparing(rule: Rule, names: Mapping[str, str], goals: Mapping[str, str]) -> Rule | None:
    """The rule, made to leave alone the names that it would not bring closer to their goals."""
    changed = {key: new for key, name in names.items() if key in goals and (new := re.sub(*rule, name)) != name}
    harmed = [
        names[key] for key, new in changed.items() if _distance(new, goals[key]) >= _distance(names[key], goals[key])
    ]
    if len(harmed) == len(changed) or len(harmed) > _EXCEPTIONS or (harmed and not rule.pattern.startswith("^")):
        return None
    exceptions = f"^(?!(?:{'|'.join(map(re.escape, harmed))})$)"
    return rule._replace(pattern=exceptions + rule.pattern[1:]) if harmed else rule


def rules_for(keys: Iterable[str], goals: Mapping[str, str], wanted: Iterable[str]) -> list[Rule] | None:
    """Rules that, applied in turn, bring each key to its goal; None where a map is needed.

    Keys without a goal may end up anywhere, except on another key or on one that the model wants.
    """
    names, rules = {key: key for key in keys}, list[Rule]()
    while key := next((key for key, goal in goals.items() if names[key] != goal), None):
        rule = next(filter(None, (_sparing(r, names, goals) for r in _proposals(names[key], goals[key]))), None)
        if rule is None or len(rules) == _RULES:
            return None
        rules.append(rule)
        names = {key: re.sub(*rule, name) for key, name in names.items()}
        if len(set(names.values())) < len(names):
            return None
    strays = {name for key, name in names.items() if key not in goals}
    return rules if strays.isdisjoint(wanted) else None
