"""Taking out of a block's uses what lies in only some of them by chance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tfckpt._graph.walks import reach
from tfckpt._translate.torch.structure.descriptions import ARRANGING
from tfckpt._translate.torch.structure.statements import Statement, readers_in, writers_in

_ONLY_ARRANGE = ARRANGING - {"Pad"}


class _Trimmer:
    def __init__(self, body: Sequence[Statement]) -> None:
        self.readers, self.writers = readers_in(body), writers_in(body)

    def _users(self, statement: Statement) -> list[Statement]:
        return [reader for variable in statement.writes for reader in self.readers.get(variable, ())]

    def _sources(self, statement: Statement) -> list[Statement]:
        return [self.writers[variable] for variable in statement.reads if variable in self.writers]

    def computed_for_all(self, group: list[Statement]) -> set[Statement]:
        """What all uses need is computed once, by one of them. That is a mask, or a projection of what they share."""
        inside, found = set(group), set[Statement]()
        for statement in group:
            users = self._users(statement)
            if others := {user.owner for user in users} - {statement.owner, None}:
                needed = reach([statement], lambda each: inside.intersection(self._sources(each)))
                layers = sum(any(item.has_parameters for item in each.attributes) for each in needed)
                if not layers or (layers == 1 and len(others) > 1 and not inside.isdisjoint(users)):
                    found |= needed
        return found

    def rare_edges(self, groups: Sequence[list[Statement]]) -> set[Statement]:
        """The reshapes and turns that only some begin or end with."""
        found: set[Statement] = set()
        for neighbours in (self._sources, self._users):
            edges = [[each for each in group if group.isdisjoint(neighbours(each))] for group in map(set, groups)]
            counts = Counter(form for edge in edges for form in {statement.form for statement in edge})
            found.update(each for edge in edges for each in edge if counts[each.form] < len(groups))
        return {statement for statement in found if statement.op in _ONLY_ARRANGE}


def trimmed(groups: list[list[Statement]], body: Sequence[Statement]) -> list[list[Statement]]:
    trimmer = _Trimmer(body)
    loose = {statement for group in groups for statement in trimmer.computed_for_all(group)}
    while True:
        groups = [[statement for statement in group if statement not in loose] for group in groups]
        if not (loose := trimmer.rare_edges(groups)):
            return groups
