"""The class that stands for some uses of a block, and the call that takes the place of each."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tfckpt._graph.walks import grouped_by
from tfckpt._translate.torch.attributes import TENSOR, Attribute
from tfckpt._translate.torch.names import MODULE_ATTRIBUTES, Names
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.alignment import Alignment, BlockInput, Row, RowResult, RowSource, Stretch
from tfckpt._translate.torch.structure.settings import BlockSetting, BlockSettings, Column, is_size, varies
from tfckpt._translate.torch.structure.statements import Statement
from tfckpt._translate.torch.structure.words import kind_of, numbered, roles_in, shared_name, shared_start
from tfckpt._translate.torch.variables import CodeVariables

CALL = "_Call"
#: What to call optional rows that have no layer.
_OPTION_WORDS = {"Add": "residual", "Pad": "pads", "Slice": "crops", "MaxPool": "pools", "AveragePool": "pools"}


@dataclasses.dataclass(eq=False)
class ClassMember:
    """The same attribute of each use."""

    row: Row
    attributes: dict[Stretch, Attribute]
    name: str = ""

    @property
    def first(self) -> Attribute:
        return next(iter(self.attributes.values()))

    def column(self, argument: str) -> Column:
        return {use: attribute.constructor.arguments[argument] for use, attribute in self.attributes.items()}


class BlockClass:
    def __init__(self, alignment: Alignment, variables: CodeVariables, roles: Mapping[Attribute, str]) -> None:
        """`roles` has the names that are settled already. Nothing changes until `calls` is asked for."""
        self.alignment, self.variables, self.name = alignment, variables, ""
        self.uses, self.rows = alignment.uses, alignment.rows
        self.instances = list(grouped_by(self.uses, lambda use: use.weights).values())
        #: By the attribute that the first statement of a row has.
        self.members: dict[Attribute, ClassMember] = {}
        for row in self.rows:
            for slot, attribute in enumerate(row.first.attributes):
                column = {use: statement.attributes[slot] for use, statement in row.statements.items()}
                self.members.setdefault(attribute, ClassMember(row, column))
        self._names = Names(40, MODULE_ATTRIBUTES.split())
        self._name_members(roles)
        attends = any(
            row.first.op == "_Attention" or "attention" in map(kind_of, row.first.attributes) for row in self.rows
        )
        self.settings = BlockSettings(self.uses, takes_sizes=attends or len(self.instances) > 1)
        self.settings.joins_projections = any(member.name == "qkv" for member in self.members.values())
        self._add_main_settings()
        self._flags = {uses: self._flag(uses) for uses in alignment.options}
        self._arguments = self._constructors()
        #: The variables of `forward`: for the inputs that change first, then the others, then numbers that change.
        self.inputs = {each: variables.new() for each in sorted(alignment.inputs, key=self._is_shared)}
        for source, variable in self.inputs.items():
            variables.stands_for(variable, source.given.values())
        self._numbers: dict[tuple[str, ...], str] = {}
        #: For each setting that `forward` reads, the attribute that keeps it.
        self._kept: dict[str, str] = {}
        self._literals = {row: list(self._literals_of(row)) for row in sorted(self.rows, key=alignment.is_optional)}
        for flag in self._flags.values():
            self._keep(flag)

    def _is_shared(self, source: BlockInput) -> bool:
        return len(self.uses) > 1 and len(set(source.given.values())) == 1

    def _is_shortcut(self, uses: frozenset[Stretch]) -> bool:
        """Whether these optional rows are a projection beside a residual branch."""
        rows = [row for row in self.rows if row.statements.keys() == uses]
        sums = (row for row in self.rows if row.first.op == "Add" and not self.alignment.is_optional(row))
        is_added = any(RowResult(rows[-1], 0) in row.sources for row in sums)
        return is_added and self.alignment.is_optional(rows[0]) and sum(bool(row.first.layer) for row in rows) == 1

    def _name_members(self, roles: Mapping[Attribute, str]) -> None:
        shortcuts, wanted = set(filter(self._is_shortcut, self.alignment.options)), []
        own_roles = {use: roles_in(use.attributes) for use in self.uses}
        for member in self.members.values():
            found = Counter(own_roles[use][attribute] for use, attribute in member.attributes.items())
            role, count = found.most_common(1)[0]
            if frozenset(member.attributes) in shortcuts:
                role = f"shortcut_{kind_of(member.first)}"
            elif 2 * count <= found.total():
                role = kind_of(member.first)
            wanted.append(roles.get(member.first, role))
        if wanted.count("attention") == 2:
            kinds = iter(("self_attention", "cross_attention"))
            is_decoder = any("Cross" in member.first.function for member in self.members.values())
            wanted = [next(kinds) if role == "attention" and is_decoder else role for role in wanted]
        for member, name in zip(self.members.values(), numbered(wanted), strict=True):
            member.name = self._names.new([name])

    def _word(self, member: ClassMember, argument: str) -> str:
        """A depthwise convolution has as many groups as channels."""
        if argument == "groups" and member.column("groups") == member.column("in_channels"):
            return "channels"
        return argument

    def _columns(self) -> list[tuple[ClassMember, str]]:
        """Each argument of each member's constructor. Those that all uses have come first."""
        members = sorted(self.members.values(), key=lambda member: self.alignment.is_optional(member.row))
        return [(member, word) for member in members for word in member.first.constructor.arguments]

    @property
    def _unit(self) -> str:
        return "channels" if any(word == "in_channels" for _, word in self._columns()) else "width"

    def _add_main_settings(self) -> None:
        """Those that others may follow from: the sizes at the block's two ends, its stride and its kernel's size."""
        always = [(member, word) for member, word in self._columns() if not self.alignment.is_optional(member.row)]
        sizes = [member.column(word) for member, word in always if is_size(word)]
        ends = [*self._width_of_input(), *sizes][:1] + sizes[-1:]
        for column, side in zip(ends, ("in_", "out_"), strict=False):
            self.settings.text_for(self._unit, column, side * (ends[0] != ends[-1]) + self._unit)
        for wanted in ("heads", "kernel_size", "stride"):
            for member, word in always:
                if word == wanted:
                    self._text_for(member, word)

    def _text_for(self, member: ClassMember, argument: str) -> str:
        word, column = self._word(member, argument), member.column(argument)
        if set(column.values()) == {member.first.constructor.defaults.get(argument)}:
            return member.first.constructor.defaults[argument]
        usual, own = (f"hidden_{self._unit}", self._unit) if is_size(word) else (word, word)
        is_taken = any(setting.name == usual for setting in self.settings.all)
        return self.settings.text_for(word, column, f"{member.name}_{own}" if is_taken else usual)

    def _width_of_input(self) -> list[Column]:
        """By the first layer that each use has."""
        column: dict[Stretch, str] = {}
        for member in self.members.values():
            word = next(filter(is_size, member.first.constructor.required), None)
            if word and member.first.function != TENSOR:
                column = {**member.column(word), **column}
        return [column] if len(column) == len(self.uses) else []

    def _constructors(self) -> dict[ClassMember, dict[str, str]]:
        """Where an argument differs between the uses of one member and not of another, the first makes the setting."""
        texts: dict[ClassMember, dict[str, str]] = {member: {} for member in self.members.values()}
        for member, word in sorted(self._columns(), key=lambda pair: not varies(pair[0].column(pair[1]))):
            texts[member][word] = self._text_for(member, word)
        return texts

    def _keep(self, setting: BlockSetting) -> str:
        if setting.name not in self._kept:
            prefix = "has" if setting.word == "flag" else "own"
            is_free = setting.name not in self._names.taken
            self._kept[setting.name] = self._names.new([setting.name] if is_free else [prefix, setting.name])
        return f"self.{self._kept[setting.name]}"

    def _literals_of(self, row: Row) -> Iterator[str]:
        for slot, keyword in enumerate(row.first.keywords):
            column = {use: statement.literals[slot] for use, statement in row.statements.items()}
            if any(len(set(map(column.get, uses))) > 1 for uses in self.instances):  # such as the number of a step
                key = tuple(column.get(use, "None") for use in self.uses)
                yield self._numbers.setdefault(key, self.variables.new(keyword or "step"))
                continue
            word = keyword or ("scale" if row.first.op in ("Mul", "Div") else "size")
            if row.first.op == "Clip" and len(row.first.keywords) == 2:
                word = ("low", "high")[slot]
            if keyword == "dropout_p":
                word = "dropout" if slot == row.first.keywords.index(keyword) else keyword
            if keyword == "activation" and not varies(column):
                yield column[next(iter(column))]
                continue
            found = self.settings.find("width", column) if row.first.op in ("Reshape", "Split") else None
            is_taken = any(setting.word == word for setting in self.settings.all)
            text = found.name if found else self.settings.text_for(word, column, f"{word}_2" if is_taken else word)
            setting = next((setting for setting in self.settings.all if setting.name == text), None)
            yield self._keep(setting) if setting else text

    def _flag(self, uses: frozenset[Stretch]) -> BlockSetting:
        """A padding or a cropping whose amounts differ is None where there is none."""
        first, *others = (row for row in self.rows if row.statements.keys() == uses)
        columns = [
            {use: each.literals[slot] for use, each in first.statements.items()}
            for slot in range(len(first.first.literals))
        ]
        differing = [
            (word, column) for word, column in zip(first.first.keywords, columns, strict=True) if varies(column)
        ]
        if not others and [word for word, _ in differing] in (["pad"], ["crop"]):
            word, column = differing[0]
            if all(text.startswith(("(", "slice(")) for text in column.values()):  # which are never false
                return self.settings.optional(word, column)
        return self.settings.flag(self._option_word(uses), uses)

    def _option_word(self, uses: frozenset[Stretch]) -> str:
        if self._is_shortcut(uses):
            return "shortcut"
        statements = [row.first for row in self.rows if row.statements.keys() == uses]
        if any(statement.op == "Add" and len(statement.reads) > 1 for statement in statements):
            return "residual"
        names = [self.members[attribute].name.split("_") for each in statements for attribute in each.attributes]
        if names:
            return "_".join(shared_start(names) or names[0])
        return (
            "activates"
            if "activation" in statements[0].keywords
            else _OPTION_WORDS.get(statements[0].op, statements[0].op)
        )

    def variable(self, source: RowSource) -> str:
        return self.inputs[source] if isinstance(source, BlockInput) else source.variable

    @property
    def arguments(self) -> list[str]:
        """The variables that `forward` takes."""
        return [*self.inputs.values(), *self._numbers.values()]

    @property
    def statements(self) -> list[Statement]:
        """One for each row."""
        return [dataclasses.replace(row.first, reads=list(map(self.variable, row.sources))) for row in self.rows]

    def _line(self, row: Row, renamed: Mapping[str, str]) -> list[str]:
        reads = [renamed.get(variable, variable) for variable in map(self.variable, row.sources)]
        attributes = [f"self.{self.members[attribute].name}" for attribute in row.first.attributes]
        return row.first.filled(reads, attributes, self._literals[row]).splitlines()

    def _optional_lines(self, rows: Sequence[Row]) -> Iterator[str]:
        """What the rows give starts as what takes its place without them."""
        outside = [source for row in self.rows if row not in rows for source in row.sources]
        outside += [source for source, _ in self.alignment.outputs]
        starts: dict[str, str] = {}
        for row in (row for row in rows if row.bypass and RowResult(row, 0) in outside):
            source: RowSource = RowResult(row, 0)
            while isinstance(source, RowResult) and source.row in rows and source.row.bypass:
                source = source.row.bypass
            starts[row.first.writes[0]] = self.variable(source)
            yield f"{row.first.writes[0]} = {self.variable(source)}"
        is_a_chain = list(starts) == rows[-1].first.writes
        renamed = {start: result for result, start in starts.items()} if is_a_chain else {}
        yield f"if {self._keep(self._flags[frozenset(rows[0].statements)])}:"
        yield from (f"    {line}" for row in rows for line in self._line(row, renamed))

    def forward_lines(self) -> Iterator[str]:
        for uses, rows in itertools.groupby(self.rows, key=lambda row: frozenset(row.statements)):
            if uses in self._flags:
                yield from self._optional_lines(list(rows))
            else:
                yield from (line for row in rows for line in self._line(row, {}))
        yield f"return {listed(self.variable(source) for source, _ in self.alignment.outputs)}"

    def init_lines(self) -> Iterator[str]:
        yield "super().__init__()"
        formulas = {setting.name: setting.formula for setting in self.settings.all if setting.formula}
        flags = {flag.name for flag in self._flags.values()}
        yield from (f"{name} = {formula}" for name, formula in formulas.items() if name not in flags)
        for name, attribute in self._kept.items():
            yield f"self.{attribute} = {formulas.get(name, name) if name in flags else name}"
        for uses, members in itertools.groupby(self.members.values(), key=lambda member: frozenset(member.attributes)):
            lines = [line for member in members for line in self._member_lines(member)]
            if uses in self._flags:
                yield f"if {self._keep(self._flags[uses])}:"
            yield from (f"    {line}" if uses in self._flags else line for line in lines)

    def _member_lines(self, member: ClassMember) -> list[str]:
        return member.first.lines(member.name, member.first.constructor.given(self._arguments[member]))

    def _instance(self, use: Stretch) -> Attribute:
        name = shared_name([attribute.name for attribute in use.weights])
        instance = Attribute(self.settings.constructor(self.name, use), name)
        for member in self.members.values():
            if use in member.attributes:
                instance.hold(member.name, member.attributes[use])
        return instance

    def _call(self, use: Stretch, instance: Attribute, takes: Mapping[int, str]) -> Statement:
        reads = [source.given[use] for source in self.inputs]
        numbers = [column[self.uses.index(use)] for column in self._numbers]
        writes = [variables.get(use) or self.variables.new() for _, variables in self.alignment.outputs]
        gaps = [*(f"_r{n}" for n in range(len(reads))), *(f"_l{n}" for n in range(len(numbers)))]
        text = f"{listed(f'_w{n}' for n in range(len(writes)))} = _a0({listed(gaps)})"
        owner = next((each.owner for each in reversed(use.statements) if each.attributes), None)
        return Statement(CALL, text, reads, writes, [instance], numbers, [""] * len(numbers), takes, owner=owner)

    def calls(self, takes: Mapping[int, str]) -> list[Statement]:
        """The uses' layers move into their modules. `takes` has the names of `forward`'s arguments."""
        for member in self.members.values():  # a tensor that trains in one use is a parameter in all
            is_parameter = any(attribute.trains is not None for attribute in member.attributes.values())
            for attribute in member.attributes.values() if is_parameter else ():
                attribute.trains = bool(attribute.trains)
        instances = [(self._instance(uses[0]), uses) for uses in self.instances]
        return [self._call(use, instance, takes) for instance, uses in instances for use in uses]
