"""The table of lowerings: for each TensorFlow op, the function that says the same in primitives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

RuleT = TypeVar("RuleT", bound=Callable[..., Any])


class Untranslatable(Exception):
    """Raised by a lowering. The message completes the op's name, as in `Conv2D (with a free kernel size)`."""


class RuleTable(dict[str, Any]):
    """A function for each op."""

    def enter(self, ops: str, entry: Callable[[Any], object] = lambda rule: rule) -> Callable[[RuleT], RuleT]:
        """A decorator for the ops that are named, with spaces between them. The table holds `entry(function)`."""

        def decorate(rule: RuleT) -> RuleT:
            for op in ops.split():
                assert op not in self, f"{op} has two rules"
                self[op] = entry(rule)
            return rule

        return decorate


class Lowering(NamedTuple):
    #: Takes the builder, the TensorFlow node, and one argument for each input. Gives the output, or a list of them.
    rule: Callable[..., Any]
    #: Whether it is given tensor lists, tables and complex numbers too, and not only plain tensors.
    takes_anything: bool
    #: Whether it only moves or adds elements, so that it can work on a real and an imaginary part in turn.
    linear: bool


LOWERINGS = RuleTable()
#: For each writer, the layer ops that it lowers itself, because its own layer does more than the primitive.
OWN_LOWERINGS: defaultdict[str, RuleTable] = defaultdict(RuleTable)


def lowers(
    ops: str, *, takes_anything: bool = False, linear: bool = False, only_for: str = ""
) -> Callable[[RuleT], RuleT]:
    """Enter the decorated function for the ops that are named, with spaces between them."""
    table = OWN_LOWERINGS[only_for] if only_for else LOWERINGS
    return table.enter(ops, lambda rule: Lowering(rule, takes_anything, linear))
