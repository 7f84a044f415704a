"""Matching, suggesting and listing names. They come from files, so they may hold any bytes."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable

_SHORTLIST = 200


def decode(raw: bytes) -> str:
    """A name as text; bytes that are not UTF-8 survive the round trip."""
    return raw.decode("utf-8", "surrogateescape")


def encode(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def is_text(name: str) -> bool:
    """Whether the name's bytes are UTF-8."""
    return not re.search("[\ud800-\udfff]", name)


def printable(text: str) -> str:
    """The text with control, direction and undecodable characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def scopes(name: str) -> list[str]:
    """`a` and `a/b` for `a/b/c`."""
    return [name[:at] for at, character in enumerate(name) if character == "/"]


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern is the name, one of its scopes, or a glob that covers it."""
    return name == pattern or name.startswith(pattern.rstrip("/") + "/") or fnmatch.fnmatchcase(name, pattern)


def listed(names: str | Iterable[str] | None) -> list[str]:
    """An argument that takes one name or several."""
    return [names] if isinstance(names, str) else list(names or ())


def natural(name: str) -> list[tuple[int, int, str]]:
    """A sort key under which layer_2 comes before layer_10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [(0, int(part), "") if i % 2 else (1, 0, part) for i, part in enumerate(parts)]


def nearest(wanted: str, names: Iterable[str], count: int = 3) -> list[str]:
    """The names most like `wanted`, best first."""
    import difflib
    import heapq

    low = wanted.lower()
    pairs = {low[i : i + 2] for i in range(len(low))}

    def overlap(name: str) -> tuple[int, int]:
        lower = name.lower()
        return sum(pair in lower for pair in pairs), -len(name)

    def likeness(name: str) -> float:
        return (low in name.lower()) + difflib.SequenceMatcher(None, low[:200], name.lower()[:200]).ratio()

    # difflib alone takes many seconds on 100,000 names.
    return sorted(heapq.nlargest(_SHORTLIST, names, key=overlap), key=likeness, reverse=True)[:count]


def suggest(wanted: str, names: Iterable[str]) -> str:
    """The tail of an error message: `; nearest: 'a', 'b'`, or nothing when there are no names."""
    near = nearest(wanted, names)
    return f"; nearest: {quoted(near)}" if near else ""


def abridged(texts: Iterable[str], limit: int) -> str:
    """`a, b and 7 more`."""
    every = list(texts)
    more = f" and {len(every) - limit:,} more" if len(every) > limit else ""
    return ", ".join(every[:limit]) + more


def quoted(names: Iterable[str], limit: int = 5) -> str:
    """`'a', 'b' and 7 more`."""
    return abridged(map(repr, names), limit)


def uncounted(name: str) -> str:
    """`encoder/dense_2/kernel` gives `encoder/dense/kernel`."""
    return "/".join(re.sub(r"_\d+$", "", part) for part in name.split("/"))
