"""Parting a classifier's `forward` before its last softmax or sigmoid, since PyTorch's losses take logits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._graph.walks import reach
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.descriptions import ARRANGING
from tfckpt._translate.torch.structure.statements import RETURN, Statement, readers_in, writers_in

#: What may come between the probabilities and an output.
_READING = (
    *ARRANGING,
    "ArgMax",
    "Clip",
    "Gather",
    "Greater",
    "GreaterOrEqual",
    "ReduceMax",
    "Round",
    "Slice",
    "TopK",
    "_Index",
)


class Parted(NamedTuple):
    #: What the first part gives: for each output, its logits or else the output itself. None is there twice.
    results: list[str]
    #: Those of them that are logits.
    logits: list[str]
    #: The statements that are left to `forward`, without the `return`.
    rest: list[Statement]

    def for_each(self, ending: Statement) -> str | None:
        """An expression in `x`, if there are many outputs and each is just that of its logits."""
        texts = {
            statement.filled(["x"], [], statement.literals).partition(" = ")[2]
            for statement in self.rest
            if len(statement.reads) == 1
        }
        gives = {statement.writes[0]: statement.reads for statement in self.rest}
        is_alike = len(texts) == 1 and [gives.get(variable) for variable in ending.reads] == [[x] for x in self.results]
        is_plain = ending.text == f"return ({listed(f'_r{place}' for place in range(len(ending.reads)))})"
        return texts.pop() if is_alike and is_plain and len(self.results) > 2 else None


def parted(body: Sequence[Statement]) -> Parted | None:
    """None unless an output is the softmax or the sigmoid of what a layer gave, or the best class of that."""
    readers, writers = readers_in(body), writers_in(body)

    def following(statement: Statement) -> list[Statement]:
        return [each for variable in statement.writes for each in readers.get(variable, ()) if each.op != RETURN]

    def leads_to_outputs_alone(start: Statement) -> bool:
        """Those that follow it only read it out, and need nothing else."""
        later = reach([start], lambda each: following(each) if each is start or each.op in _READING else ())
        known = {*start.reads, *writers_in(later)}
        return all(
            each.op in _READING and not each.attributes and known.issuperset(each.reads) for each in later - {start}
        )

    def comes_from_a_layer(variable: str) -> bool:
        path = reach([writers[variable]], lambda each: [writers[name] for name in each.reads[:1] if name in writers])
        return any(each.attributes for each in path) and not any(
            each.op in ("Softmax", "Sigmoid") for each in path if each in heads
        )

    ends = (each for each in body if each.op in ("Softmax", "Sigmoid", "ArgMax") and len(each.reads) == 1)
    heads = [each for each in ends if each.reads[0] in writers and leads_to_outputs_alone(each)]
    heads = [each for each in heads if comes_from_a_layer(each.reads[0])]
    logits_of = {name: head.reads[0] for head in heads for each in reach([head], following) for name in each.writes}
    if not logits_of:
        return None
    outputs = body[-1].reads
    results = list(dict.fromkeys(logits_of.get(variable, variable) for variable in outputs))
    rest = [statement for statement in body if statement.writes and statement.writes[0] in logits_of]
    return Parted(results, list(dict.fromkeys(logits_of.values())), rest)
