"""Blocks that follow each other go into an `nn.Sequential`, or into an `nn.ModuleList` that a loop goes through."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfckpt._translate.torch.attributes import MODULE_LIST, SEQUENTIAL, Attribute, Constructor
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.classes import CALL
from tfckpt._translate.torch.structure.loops import ITEM, item_of, with_loop
from tfckpt._translate.torch.structure.statements import Statement, in_order, readers_in, replaced, writers_in
from tfckpt._translate.torch.structure.unrolled import rolled_up
from tfckpt._translate.torch.structure.words import UNIT, list_name
from tfckpt._translate.torch.variables import CodeVariables

#: A tensor that is cut into more parts gives one tuple, so that a loop can take its items.
_MOST_PARTS = 4


def _sort_of(call: Statement) -> tuple[str, str]:
    """Blocks of several classes can be in one list, if they are called alike."""
    return call.text, list_name(call.attributes[0].function).removeprefix("down_")


def _is_one_stack(first: Statement, second: Statement) -> bool:
    """Whether they belong together even if the first one's result goes elsewhere too."""
    return first.attributes[0].function == second.attributes[0].function != UNIT


def _chains(body: Sequence[Statement]) -> list[list[Statement]]:
    """Calls of one sort, each of which takes a result of the one before."""
    calls = [statement for statement in body if statement.op == CALL]
    readers = readers_in(body)
    writers, ending_in = writers_in(calls), dict[Statement, list[Statement]]()
    for call in calls:
        sources = [writers[name] for name in call.reads if name in writers and writers[name] in ending_in]
        alike = [each for each in sources if _sort_of(each) == _sort_of(call)]
        linked = [each for each in alike if each.layer is not call.layer]
        linked = [each for each in linked if _is_one_stack(each, call) or len(readers.get(each.writes[0], ())) == 1]
        ending_in[call] = [*(ending_in.pop(linked[0]) if linked else ()), call]
    return [chain for chain in ending_in.values() if len(chain) > 1]


def _stages(calls: Sequence[Statement], body: Sequence[Statement]) -> list[list[Statement]]:
    """Runs in which each call hands one tensor to the next, and to nothing else."""
    readers, stages = readers_in(body), [[calls[0]]]
    for call in calls[1:]:
        is_plain = len(call.reads) == len(call.writes) == 1 and not call.literals
        if is_plain and len(readers[call.reads[0]]) == 1:
            stages[-1].append(call)
        else:
            stages.append([call])
    return stages


class BlockLists:
    def __init__(self, body: list[Statement], variables: CodeVariables) -> None:
        self.body, self.variables = body, variables
        #: By what they hold. The towers of a Siamese network go through the same one.
        self.lists: dict[tuple[Attribute, ...], Attribute] = {}
        #: For the blocks of a chain, the lengths of its stages.
        self._chains: dict[tuple[Attribute, ...], list[int]] = {}
        self._gather_parts()
        for calls in _chains(self.body):
            self._roll(calls)
        self.body = rolled_up(self.body, variables)

    def _gather_parts(self) -> None:
        body, self.body = self.body, []
        for statement in body:
            self.body.append(statement)
            if statement.op == "Split" and len(statement.writes) > _MOST_PARTS:
                names, statement.writes = statement.writes, [self.variables.new("parts")]
                statement.text = f"_w0 ={statement.text.partition('=')[2]}"
                self.body += [item_of(statement.writes[0], place, name) for place, name in enumerate(names)]

    def _list_of(self, function: str, name: str, calls: Sequence[Statement]) -> Attribute:
        modules = tuple(call.attributes[0] for call in calls)
        blocks = self.lists.setdefault(modules, Attribute(Constructor(function), (name,)))
        for number, module in enumerate(modules):
            blocks.hold(str(number), module)
        return blocks

    def _in_sequence(self, calls: list[Statement], name: str) -> Statement:
        if len(calls) == 1:
            return calls[0]
        whole = Statement(
            CALL,
            calls[0].text,
            calls[0].reads,
            calls[-1].writes,
            [self._list_of(SEQUENTIAL, name, calls)],
            takes=calls[0].takes,
        )
        self.body = replaced(self.body, calls, [whole]) or []
        return whole

    def _roll(self, calls: list[Statement]) -> None:
        """The blocks go into a list even where their calls make no loop."""
        modules = tuple(dict.fromkeys(call.attributes[0] for call in calls))
        if len(modules) == len(calls) and (modules in self._chains or not any(each.is_held for each in modules)):
            names = {list_name(module.function) for module in modules}
            name = "blocks" if len(names) > 1 else names.pop()
            runs = _stages(calls, self.body)
            if self._chains.setdefault(modules, list(map(len, runs))) != list(map(len, runs)):
                return
            stages = [self._in_sequence(run, name) for run in runs]
            if len(stages) > 2 or len(stages) == len(calls):
                blocks = self._list_of(MODULE_LIST, name if len(stages) == len(calls) else "stages", stages)
                self.body = with_loop(self.body, [tuple(stages)], blocks, self.variables) or self.body


def _take_whole(statement: Statement, start: int, items: str, count: int) -> None:
    """The list takes the place of its items, if they stand in a row within a list or the `return`."""
    gaps, whole = listed(f"_r{start + place}" for place in range(count)), f"_r{start}"
    if re.search(rf"(?:[(=] ?\[|^return \()(?:\*?_r\d+, )*{gaps}\b", statement.text):
        statement.reads[start : start + count] = [items] * count
        text = re.sub(rf"\b{gaps}\b", f"*{whole}", statement.text)
        statement.text = text.replace(f"[*{whole}]", whole).replace(f"(*{whole})", f"tuple({whole})")


def with_whole_lists(body: Sequence[Statement], variables: CodeVariables) -> list[Statement]:
    """`torch.stack([outputs[0], ..., outputs[9]])` is `torch.stack(outputs)`. The last is still in its variable."""
    picking = [each for each in body if each.op == ITEM and each.reads[0] in variables.lists]
    items = {each.writes[0]: (each.reads[0], int(each.literals[0])) for each in picking}
    for statement in body:
        places = [items.get(variable) for variable in statement.reads]
        for start, first in enumerate(places):
            count = variables.lists[first[0]][0] if first and first[1] == 0 else 0
            if first and count and places[start : start + count] == [(first[0], place) for place in range(count)]:
                _take_whole(statement, start, first[0], count)
    lasts = {}
    for variable, (name, place) in items.items():
        count, last = variables.lists[name]
        lasts.update({variable: last} if place == count - 1 else {})
    for statement in body:
        statement.reads = [lasts.get(variable, variable) for variable in statement.reads]
    return in_order(body, body[-1:])
