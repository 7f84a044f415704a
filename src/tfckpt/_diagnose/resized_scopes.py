"""A scope that has its size in its name, such as `vocab_70`, changes its name and its shapes at once."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable

from tfckpt._edit.pairing.items import Item

_MOST_HINTS = 3


def _scopes(items: Iterable[Item]) -> dict[object, list[str]]:
    """The scopes of the weights, by their names without the numbers, and by their weights' names and ranks."""
    members: dict[str, set[tuple[str, int]]] = {}
    for item in (item for item in items if item.binding.role == "weight"):
        scope, _, leaf = item.key.rpartition("/")
        members.setdefault(scope, set()).add((leaf, len(item.shape or ())))
    alike: dict[object, list[str]] = {}
    for scope, own in members.items():
        alike.setdefault((re.sub(r"\d+", "0", scope), frozenset(own)), []).append(scope)
    return alike


def resized_scopes(unused: Iterable[Item], unfilled: Iterable[Item], path: str) -> list[str]:
    """Notes alone, since with another name and another shape nothing shows that two layers are the same."""
    theirs, notes = _scopes(unfilled), []
    for likeness, scopes in _scopes(unused).items():
        if len(scopes) == len(theirs.get(likeness, ())) == 1 and scopes != theirs[likeness]:
            (old,), (new,) = scopes, theirs[likeness]
            command = shlex.join(["tfckpt", "rename", path, f"^{re.escape(old)}/", new.replace("\\", r"\\") + "/"])
            notes.append(f"{new!r} may be {old!r} at another size. If so, run `{command} -o OUT`, and match OUT")
    return notes[:_MOST_HINTS]
