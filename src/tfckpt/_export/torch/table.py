"""The table that says each primitive in PyTorch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from tfckpt._translate.primitives.table import RuleTable

#: A plain Python number in the code: an integer that is known now, or else an expression.
Term: TypeAlias = int | str


class Number(NamedTuple):
    """Sizes, and arithmetic on them, stay out of tensors."""

    term: Term


class Sizes(NamedTuple):
    """A vector of plain Python integers."""

    parts: Sequence[Term]


#: What stands for a value in the code. A `str` is an expression for a tensor, or for a list of tensors.
Code: TypeAlias = str | Number | Sizes

#: Each takes the forward pass, the node and its inputs, with None for one that is left out. It gives the `Code` of the
#: output. For a node with several outputs, it gives one expression that unpacks into them.
CODE_RULES = RuleTable()
writes = CODE_RULES.enter
