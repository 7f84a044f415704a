"""The command lines that `match` proposes, with regular expressions where a few do the work of a map of names.

Each command reads what the one before it wrote.
"""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from tfckpt._model.checkpoint import Contents

_RULES = 4
_EXCEPTIONS = 8
_FOLDER = "matched"
_KERAS_ENDINGS = (".weights.h5", ".keras", ".hdf5", ".h5")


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


def ending_of(model: Contents) -> str:
    """The ending under which a filled copy of the model is still what its library loads."""
    name = model.origin.name.lower() if model.origin else ""
    if model.format.startswith("keras"):
        return next((ending for ending in _KERAS_ENDINGS if name.endswith(ending)), _KERAS_ENDINGS[0])
    return f".{model.format}" if model.format in ("npz", "safetensors") else ""


class Script:
    """Its files go in a new folder in the working directory. No name from a checkpoint chooses a path."""

    def __init__(self, source: str, has_graph: bool) -> None:
        numbered = (f"{_FOLDER}-{number}" for number in itertools.count(2))
        self.folder = os.path.abspath(next(n for n in itertools.chain([_FOLDER], numbered) if not os.path.lexists(n)))
        self.current = source
        self.lines: list[str] = []
        self._has_graph = has_graph

    def add(self, verb: str, arguments: Sequence[str], options: Sequence[str]) -> None:
        dashed = any(argument.startswith("-") for argument in arguments)
        words = [*options, "--", *arguments] if dashed else [*arguments, *options]
        self.lines.append(shlex.join(["tfckpt", verb, *words]))

    def write(self, verb: str, arguments: Sequence[str], options: Sequence[str], ending: str = "") -> None:
        """Add a command that writes a new checkpoint, which the next command reads."""
        self.current = os.path.join(self.folder, f"step{len(self.lines) + 1}_{verb}{ending}")
        self.add(verb, arguments, [*options, "--save" if verb == "run" else "-o", self.current])

    def edit(self, verb: str, *arguments: str, options: Sequence[str] = (), with_graph: bool = False) -> None:
        # It is the model's graph that will restore the result, so the checkpoint's own need not follow.
        if self._has_graph and not with_graph:
            options = [*options, "--no-graph"]
        self.write(verb, [self.current, *arguments], options)
        self._has_graph = self._has_graph and with_graph


def path_of(contents: Contents, typed: object, placeholder: str) -> str:
    """A path that opens the same checkpoint from any directory. One that was edited in memory has none."""
    if isinstance(typed, (str, os.PathLike)):
        text = os.fsdecode(typed)
        return text if re.match(r"[A-Za-z][\w+.-]+://", text) else os.path.abspath(os.path.expanduser(text))
    return contents.origin.path if contents.origin and not contents.changes else placeholder
