"""Finding the statements of each attention: its projections, the attention itself, and the projection after it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tfckpt._graph.walks import reach
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.structure.descriptions import ARRANGING
from tfckpt._translate.torch.structure.statements import Statement, readers_in, writers_in

_ROLES = ("query", "key", "value")
#: How many statements may lie between a projection and the attention. Rotary positions take the most.
_MOST_BETWEEN = 24
_JOINS_HEADS = ("Transpose", "Reshape", "Split", "Concat", "_Flatten")


def _is_projection(statement: Statement) -> bool:
    return statement.layer is not None and statement.layer.function == "nn.Linear"


def _count_heads(statement: Statement) -> None:
    """A width is split by the number of heads alone, so that both can be arguments."""
    sizes = list(statement.node.attrs["sizes"]) if statement.node and statement.op == "_Unflatten" else []
    if len(sizes) == 2 and statement.literals == ["-1", str(tuple(sizes))] and sizes[0] > 0:
        statement.text = "_w0 = _r0.unflatten(-1, (_l0, -1))"
        statement.literals, statement.keywords = [str(sizes[0])], ["heads"]


class AttentionFinder:
    def __init__(self, body: Sequence[Statement]) -> None:
        self.body, self.writers, self.readers = body, writers_in(body), readers_in(body)
        #: What to call each projection.
        self.roles: dict[Attribute, str] = {}

    def _sources(self, statement: Statement) -> list[Statement]:
        """Without those that it only takes a size from."""
        reads = statement.reads[: 1 if statement.op in ARRANGING else None]
        return [self.writers[variable] for variable in reads if variable in self.writers]

    def _users(self, statement: Statement) -> list[Statement]:
        return [reader for variable in statement.writes for reader in self.readers.get(variable, ())]

    def _before(self, attention: Statement) -> set[Statement]:
        """What nothing but the attention needs, from the projections on."""
        found = {attention}
        for _ in range(_MOST_BETWEEN):
            further = (source for each in found if not _is_projection(each) for source in self._sources(each))
            allowed = (
                source for source in further if source not in found and (not source.layer or _is_projection(source))
            )
            if not (new := {source for source in allowed if found.issuperset(self._users(source))}):
                break
            found |= new
        return reach(filter(_is_projection, found), lambda each: () if each is attention else self._users(each))

    def _after(self, attention: Statement) -> list[Statement]:
        """Up to the output's projection, or else as far as the heads are joined."""
        path = [attention]
        while len(path) < _MOST_BETWEEN:
            users = self._users(path[-1])
            if not users or not (users[0].op in _JOINS_HEADS or _is_projection(users[0])):
                break
            if self.writers.get(users[0].reads[0]) is not path[-1]:
                break
            path.append(users[0])
            if _is_projection(path[-1]):
                break
        return path[1:]

    def _name_projections(self, attention: Statement, before: set[Statement], after: list[Statement]) -> None:
        roles: dict[Statement, list[str]] = {}
        for role, variable in zip(_ROLES, attention.reads, strict=False):
            start = [self.writers[variable]] if self.writers.get(variable) in before else []
            path = reach(start, lambda each: [source for source in self._sources(each)[:1] if source in before])
            for projection in filter(_is_projection, path):
                roles.setdefault(projection, []).append(role)
        roles.update({projection: ["output"] for projection in filter(_is_projection, after)})
        for projection, words in roles.items():
            self.roles[projection.attributes[0]] = "".join(word[0] for word in words) if words[1:] else words[0]

    def groups(self) -> Iterator[list[Statement]]:
        taken: set[Statement] = set()
        for attention in (statement for statement in self.body if statement.op == "_Attention"):
            before, after = self._before(attention), self._after(attention)
            if before and taken.isdisjoint(group := before.union(after)):
                self._name_projections(attention, before, after)
                for statement in before:
                    _count_heads(statement)
                taken |= group
                yield list(group)


def attention_class_name(statements: Sequence[Statement], roles: Mapping[Attribute, str]) -> str:
    """`statements` are those of its class."""
    projections = [each for each in statements if _is_projection(each) and roles.get(each.attributes[0]) != "output"]
    if any("is_causal" in statement.text for statement in statements):
        return "CausalAttention"
    return "SelfAttention" if len({each.reads[0] for each in projections}) == 1 else "CrossAttention"
