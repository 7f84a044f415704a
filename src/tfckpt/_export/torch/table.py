"""The table that says each ONNX op in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

RuleT = TypeVar("RuleT", bound=Callable[..., Any])


class Number(NamedTuple):
    """An expression for a plain Python number. Sizes, and arithmetic on them, stay out of tensors."""

    text: str


class Sizes(NamedTuple):
    """A vector of plain Python integers, as an expression for each."""

    parts: Sequence[str]


#: What stands for an ONNX value in the code. A `str` is an expression for a tensor, or for a list of tensors.
Code: TypeAlias = str | Number | Sizes

#: Each takes the forward pass, the node and its inputs, with None for one that is left out. It gives the `Code` of the
#: output. For a node with several outputs, it gives one expression that unpacks into them.
CODE_RULES: dict[str, Callable[..., Code]] = {}


def writes(ops: str) -> Callable[[RuleT], RuleT]:
    def enter(rule: RuleT) -> RuleT:
        for op in ops.split():
            assert op not in CODE_RULES, f"{op} has two rules"
            CODE_RULES[op] = rule
        return rule

    return enter
