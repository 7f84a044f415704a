"""What an edit did, as plain data."""

from __future__ import annotations

from typing import NamedTuple


class Change(NamedTuple):
    """One line of an edit's report."""

    #: resize, rename, drop, cast, assign or average for a tensor; graph for a node; note for advice.
    kind: str
    #: The tensor's key before the change, or the node's name.
    name: str
    #: What changed, for people.
    detail: str
    #: Why, where it follows from something else.
    reason: str = ""
