"""Parting a classifier's `forward` before its last softmax or sigmoid, since PyTorch's losses take logits."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._graph.walks import reach
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.descriptions import ARRANGING
from tfckpt._translate.torch.structure.statements import RETURN, Statement, in_order, writers_in
from tfckpt._translate.torch.variables import CodeVariables

_HEADS = ("Softmax", "Sigmoid")
#: What may come between the probabilities and an output.
_READING = ARRANGING | {"ArgMax", "Clip", "Gather", "Greater", "ReduceMax", "Round", "Slice", "TopK", "_Index"}


def _returning(variables: Sequence[str]) -> Statement:
    return Statement(RETURN, f"return ({listed(f'_r{place}' for place in range(len(variables)))})", list(variables))


class Parted(NamedTuple):
    #: For each output, its logits or else the output itself. None is there twice.
    results: list[str]
    logits: list[str]
    #: The bodies of `forward_logits`, and of `forward` after it has called that.
    first: list[Statement]
    rest: list[Statement]

    @property
    def for_each(self) -> str | None:
        """An expression in `x`, if there are many outputs and each is just that of its logits."""
        *steps, ending = self.rest
        gives = {step.writes[0]: step.reads for step in steps}
        is_one_each = [gives.get(variable) for variable in ending.reads] == [[x] for x in self.results]
        if not (is_one_each and len(steps) > 2 and ending.text == _returning(ending.reads).text):
            return None
        texts = {step.filled(["x"], [], step.literals).partition(" = ")[2] for step in steps}
        return texts.pop() if len(texts) == 1 else None


class _Parter:
    def __init__(self, body: Sequence[Statement], variables: CodeVariables) -> None:
        self.writers, self.variables = writers_in(body), variables
        self.added: list[Statement] = []

    def _sigmoid_of_all(self, joining: Statement) -> Statement | None:
        """A detector joins the sigmoids of several heads. That is the sigmoid of their joined logits."""
        heads = [head for head in map(self.writers.get, joining.reads) if head and head.op == "Sigmoid"]
        if joining.op != "Concat" or len(heads) < len(joining.reads) or joining.attributes:
            return None
        logits = self.variables.new()
        self.added.append(dataclasses.replace(joining, reads=[head.reads[0] for head in heads], writes=[logits]))
        self.writers[logits] = self.added[-1]
        return dataclasses.replace(heads[0], reads=[logits], writes=joining.writes)

    def _follows_a_layer(self, variable: str) -> bool:
        def sources(name: str) -> list[str]:
            return self.writers[name].reads if name in self.writers else []

        return any(name in self.writers and self.writers[name].attributes for name in reach([variable], sources))

    def steps_to(self, output: str) -> list[Statement]:
        """From the logits on. Empty unless it is the softmax or the sigmoid of those, or their best class."""
        steps: list[Statement] = []
        variable = output
        while (step := self.writers.get(variable)) and not (steps and steps[0].op in _HEADS):
            step = self._sigmoid_of_all(step) or step
            if step.op not in (*_HEADS, *_READING) or step.attributes or len(set(step.reads)) != 1:
                break
            steps.insert(0, dataclasses.replace(step))
            variable = step.reads[0]
        start = next((place for place, step in enumerate(steps) if step.op in (*_HEADS, "ArgMax")), len(steps))
        return steps[start:] if steps[start:] and self._follows_a_layer(steps[start].reads[0]) else []


def parted(body: Sequence[Statement], variables: CodeVariables) -> Parted | None:
    """None if no output has logits."""
    parter, outputs = _Parter(body, variables), body[-1].reads
    paths = {output: parter.steps_to(output) for output in dict.fromkeys(outputs)}
    logits = {output: steps[0].reads[0] for output, steps in paths.items() if steps}
    if not logits or body[-1].attributes:
        return None
    results = list(dict.fromkeys(logits.get(output, output) for output in outputs))
    steps = {step.writes[0]: step for path in paths.values() for step in path}
    ending, last = _returning(results), dataclasses.replace(body[-1])
    first, rest = in_order([*body[:-1], *parter.added, ending], [ending]), in_order([*steps.values(), last], [last])
    return Parted(results, list(dict.fromkeys(logits.values())), first, rest)
