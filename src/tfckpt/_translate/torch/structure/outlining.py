"""Putting the call of a class in place of the statements of each attention, and of each use of a block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tfckpt._graph.walks import grouped, grouped_by
from tfckpt._translate.torch.attributes import TENSOR, Attribute
from tfckpt._translate.torch.structure.alignment import Stretch, aligned
from tfckpt._translate.torch.structure.arguments import class_arguments
from tfckpt._translate.torch.structure.attention import AttentionFinder, attention_class_name
from tfckpt._translate.torch.structure.classes import BlockClass
from tfckpt._translate.torch.structure.descriptions import described
from tfckpt._translate.torch.structure.statements import Statement, in_order, readers_in, replaced, writers_in
from tfckpt._translate.torch.structure.trimming import trimmed
from tfckpt._translate.torch.structure.units import crowded_units
from tfckpt._translate.torch.structure.words import UNIT, class_name, kind_of, scopes_in
from tfckpt._translate.torch.variables import CodeVariables

#: A class that needs more arguments than these is harder to read than the lines that it saves.
_MOST_SETTINGS, _MOST_INPUTS = 12, 8


class OutlinedClass(NamedTuple):
    block: BlockClass
    #: The names of `forward`'s arguments.
    arguments: list[str]


class Outliner:
    def __init__(
        self, body: list[Statement], arguments: Mapping[str, str], variables: CodeVariables, reserved: Sequence[str]
    ) -> None:
        """The body ends with its `return`. `arguments` has the name of each variable that the model takes."""
        self.body, self.arguments, self.variables = body, arguments, variables
        #: The names that no argument may hide.
        self.reserved = reserved
        #: Each comes after those that it uses.
        self.classes: list[OutlinedClass] = []
        self._roles: Mapping[Attribute, str] = {}

    def attention(self) -> None:
        finder = AttentionFinder(self.body)
        groups = list(finder.groups())
        inside = {statement for group in groups for statement in group}
        elsewhere = {each for statement in self.body if statement not in inside for each in statement.attributes}
        groups = [group for group in groups if all(elsewhere.isdisjoint(each.attributes) for each in group)]
        self._roles = finder.roles
        self._outline(groups, lambda block: attention_class_name(block.statements, finder.roles), is_a_block=False)

    def units(self) -> None:
        """A convolution with its batch norm, where there are many side by side, as in an Inception block."""
        self._outline(crowded_units(self.body), lambda _: UNIT, is_a_block=True)

    def blocks(self, families: Iterable[Iterable[object]]) -> None:
        """Each family has the owners that are uses of one block."""

        def name(block: BlockClass) -> str:
            return class_name(row.first for row in block.rows)

        for owners in families:
            owned = grouped_by(self.body, lambda statement: statement.owner)
            groups = trimmed([owned[owner] for owner in owners if owner in owned], self.body)
            if not _are_steps(groups):
                self._outline(groups, name, is_a_block=True)

    def _pass_shared_tensors(self, groups: Sequence[list[Statement]]) -> None:
        """A tensor that several modules need, such as a mask, stays the model's and is passed to each."""
        users = grouped(map(Stretch, groups, [[]] * len(groups)), lambda use: use.attributes)
        for tensor, uses in users.items():
            if tensor.function == TENSOR and len({frozenset(use.weights) for use in uses}) > 1:
                variable = self.variables.new()
                self.body.insert(0, Statement("Const", "_w0 = _a0", [], [variable], [tensor]))
                for statement in (statement for use in uses for statement in use.statements):
                    statement.read_instead(tensor, variable)

    def _stretches(self, groups: Sequence[list[Statement]]) -> list[Stretch]:
        readers, places, uses = readers_in(self.body), {each: n for n, each in enumerate(self.body)}, []
        for group in groups:
            inside, group = set(group), sorted(group, key=places.__getitem__)
            lasts = [each for each in group if all(inside.isdisjoint(readers.get(name, ())) for name in each.writes)]
            ordered = in_order(group, sorted(lasts, key=lambda statement: statement.text))
            outputs = [name for each in ordered for name in each.writes if not inside.issuperset(readers.get(name, ()))]
            uses.append(Stretch(ordered, outputs))
        uses = [use for use in uses if use.outputs and use.weights]
        return sorted(uses, key=lambda use: places[use.statements[-1]])

    def _outline(self, groups: Sequence[list[Statement]], name: Callable[[BlockClass], str], is_a_block: bool) -> None:
        self._pass_shared_tensors(groups)
        known = described(self.body, self.variables, self.arguments, _own_name, use_scopes=False) if groups else {}
        for alignment in aligned(_with_their_own_layers(self._stretches(groups)), with_options=is_a_block):
            if (is_a_block and len(alignment.uses) < 2) or not 0 < len(alignment.inputs) <= _MOST_INPUTS:
                continue
            block = BlockClass(alignment, self.variables, self._roles)
            old = [statement for use in block.uses for statement in use.statements]
            if len(block.settings.arguments) > _MOST_SETTINGS or not self._can_be_called(block.uses):
                continue
            block.name = self._new_name(name(block), block)
            arguments = class_arguments(block, self._roles, known, self.reserved)
            self.body = replaced(self.body, old, block.calls(dict(enumerate(arguments[: len(block.inputs)])))) or []
            self.classes.append(OutlinedClass(block, arguments))

    def _can_be_called(self, uses: Sequence[Stretch]) -> bool:
        """Not if one of them needs something that was made from its own results."""
        calls = []
        for use in uses:
            inside = writers_in(use.statements)
            reads = [variable for each in use.statements for variable in each.reads if variable not in inside]
            calls.append(Statement("", "", reads, use.outputs))
        return replaced(self.body, (each for use in uses for each in use.statements), calls) is not None

    def _new_name(self, wanted: str, block: BlockClass) -> str:
        taken = [each.block.name.rstrip("0123456789") for each in self.classes]
        if wanted in taken and any("attn_mask" in row.first.text for row in block.rows):
            wanted = f"Masked{wanted}"
        return f"{wanted}{taken.count(wanted) + 1}" if wanted in taken else wanted


def _own_name(attribute: Attribute) -> str:
    return next(reversed(scopes_in(attribute)), "features")


def _are_steps(groups: Sequence[list[Statement]]) -> bool:
    """Whether they are an unrolled RNN's, which become the body of a loop. ALBERT's one layer stays a class."""
    weights = [[item for each in group for item in each.attributes if not item.is_dropout] for group in groups]
    is_shared = any(
        count > 1 for count in Counter(item for own in weights for item in set(own) if item.has_parameters).values()
    )
    return is_shared and not any(kind_of(item) in ("attention", "conv") for own in weights for item in own)


def _with_their_own_layers(uses: list[Stretch]) -> list[Stretch]:
    """A layer can be in only one module. So uses either share no layer, or share all and do just the same with them."""
    forms = {use: (use.weights, use.structure, *(str(each.constructor) for each in use.attributes)) for use in uses}
    counts, holders, kept = Counter(forms.values()), dict[Attribute, object](), set()
    for use in sorted(uses, key=lambda use: -counts[forms[use]]):
        if all(not each.is_held and holders.get(each, forms[use]) == forms[use] for each in use.weights):
            holders.update(dict.fromkeys(use.weights, forms[use]))
            kept.add(use)
    return [use for use in uses if use in kept]
