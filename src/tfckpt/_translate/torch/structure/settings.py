"""The arguments of a block's class, from the numbers that its uses have.

A column has the same number of each use, as source text. Equal columns are one setting. A column that follows from
others, as a bottleneck's width does from its output's, is a formula and no argument.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfckpt._translate.torch.attributes import Constructor
from tfckpt._translate.torch.names import BUILTINS, MODULE_ATTRIBUTES, Names
from tfckpt._translate.torch.structure.alignment import Stretch

#: A use that lacks the row is not in it.
Column: TypeAlias = Mapping[Stretch, str]

#: These are arguments even where all uses agree, because the model's next owner will want to change them.
_ALWAYS = ("heads", "dropout")
_FACTORS = (2, 3, 4, 6, 8)


def is_size(word: str) -> bool:
    return word.endswith(("channels", "width"))


def varies(column: Column) -> bool:
    return len(set(column.values())) > 1


def _integers(column: Column) -> dict[Stretch, int]:
    """Empty unless all are integers."""
    return {use: int(text) for use, text in column.items()} if all(map(str.isdigit, column.values())) else {}


@dataclass(eq=False)
class BlockSetting:
    name: str
    #: What it is, such as `stride`. Its name may say more.
    word: str
    column: Column
    #: In the names of other settings. One that has it is no argument.
    formula: str | None = None

    @property
    def commonest(self) -> str:
        return Counter(self.column.values()).most_common(1)[0][0]


class BlockSettings:
    def __init__(self, uses: Sequence[Stretch], takes_sizes: bool) -> None:
        """`takes_sizes` says that a size is an argument even where all uses agree on it."""
        self.uses, self._takes_sizes = uses, takes_sizes
        self.all: list[BlockSetting] = []
        #: Whether one layer gives attention's queries, keys and values.
        self.joins_projections = False
        self._names = Names(24, [*BUILTINS, *MODULE_ATTRIBUTES.split()])

    def _add(self, name: str, word: str, column: Column, formula: str | None = None) -> BlockSetting:
        self.all.append(BlockSetting(self._names.new([name]), word, column, formula))
        return self.all[-1]

    def find(self, word: str, column: Column) -> BlockSetting | None:
        """Where all the uses have one number, it may be another setting's by chance. Then the words must agree too."""
        equal = [each for each in self.all if each.word != "flag" and column.items() <= each.column.items()]
        alike = (setting for setting in equal if setting.word == word or (is_size(word) and is_size(setting.word)))
        return next(alike, equal[0] if equal and varies(column) and not is_size(word) else None)

    def text_for(self, word: str, column: Column, name: str | None = None) -> str:
        """The number itself, or the name of its setting."""
        if setting := self.find(word, column):
            return setting.name
        is_a_size = self._takes_sizes and is_size(word) and min(_integers(column).values(), default=0) > 1
        if not (varies(column) or is_a_size or word in _ALWAYS):
            return next(iter(column.values()))
        return self._add(name or word, word, column, self._formula(word, column)).name

    def flag(self, name: str, uses: frozenset[Stretch]) -> BlockSetting:
        """True for these uses."""
        formula = next((text for text, holds in self._conditions() if holds == uses), None)
        return self._add(name, "flag", {use: str(use in uses) for use in self.uses}, formula)

    def optional(self, word: str, column: Column) -> BlockSetting:
        """None for the uses that are not in the column."""
        return self._add(word, word, {use: column.get(use, "None") for use in self.uses})

    def _whole(self) -> dict[BlockSetting, dict[Stretch, int]]:
        """The arguments that are integers, and that every use has."""
        arguments = (each for each in self.all if each.formula is None and len(each.column) == len(self.uses))
        return {setting: numbers for setting in arguments if (numbers := _integers(setting.column))}

    def _sums_and_multiples(self, word: str) -> Iterator[tuple[str, dict[Stretch, int]]]:
        whole = self._whole()
        sizes = {setting.name: numbers for setting, numbers in whole.items() if is_size(setting.word)}
        yield from sizes.items() if is_size(word) else ()
        for (name, numbers), factor in itertools.product(sizes.items() if is_size(word) else (), _FACTORS):
            yield f"{factor} * {name}", {use: factor * number for use, number in numbers.items()}
            yield f"{name} // {factor}", {use: number // factor for use, number in numbers.items()}
        for first, second in itertools.combinations(sizes if is_size(word) else (), 2):
            yield f"{first} + {second}", {use: sizes[first][use] + sizes[second][use] for use in self.uses}
        for setting, numbers in whole.items():
            if setting.word == "kernel_size" and word == "padding":
                yield f"{setting.name} // 2", {use: number // 2 for use, number in numbers.items()}

    def _giving(self, word: str, wanted: dict[Stretch, int]) -> str | None:
        """One number says too little to tell a multiple by."""
        found = (text for text, numbers in self._sums_and_multiples(word) if wanted.items() <= numbers.items())
        if len(set(wanted.values())) > 1:
            return next(found, None)
        return next(filter(str.isidentifier, found), None) if is_size(word) else next(map(str, wanted.values()), None)

    def _formula(self, word: str, column: Column) -> str | None:
        wanted = _integers(column)
        thirds = (text for text, found in self._sums_and_multiples(word) if found == wanted and text.startswith("3 *"))
        if wanted and not varies(column):
            return next(thirds, None) if self.joins_projections else None
        if not (wanted and (is_size(word) or word == "padding")):
            return None
        if text := self._giving(word, wanted):
            return text
        flags = (each for each in self.arguments if each.word == "flag")
        given = [(flag.name, frozenset(use for use in self.uses if flag.column[use] == "True")) for flag in flags]
        for condition, holds in given if is_size(word) else self._conditions():
            chosen = self._giving(word, {use: number for use, number in wanted.items() if use in holds})
            otherwise = self._giving(word, {use: number for use, number in wanted.items() if use not in holds})
            if chosen and otherwise:
                return f"{chosen} if {condition} else {otherwise}"
        return None

    def _conditions(self) -> Iterator[tuple[str, frozenset[Stretch]]]:
        """The tests that authors write, each with the uses for which it holds."""
        whole, everything = {setting.name: numbers for setting, numbers in self._whole().items()}, frozenset(self.uses)
        tests = []
        if "stride" in whole:
            tests.append(("stride == 1", "stride > 1", {use for use in self.uses if whole["stride"][use] == 1}))
        for start, end in (("in_channels", "out_channels"), ("in_width", "out_width")):
            if start in whole and end in whole:
                keeps = {use for use in self.uses if whole[start][use] == whole[end][use]}
                tests.append((f"{start} == {end}", f"{start} != {end}", keeps))
        if len(tests) == 2:
            (first, not_first, some), (second, not_second, others) = tests
            tests.insert(1, (f"{first} and {second}", f"{not_first} or {not_second}", some & others))
        for test, opposite, holds in tests:
            yield test, frozenset(holds)
            yield opposite, everything - holds

    @property
    def arguments(self) -> list[BlockSetting]:
        return [setting for setting in self.all if setting.formula is None]

    @property
    def required(self) -> list[BlockSetting]:
        """The sizes that differ between the uses. If none does, all the sizes."""
        sizes = [setting for setting in self.arguments if is_size(setting.word) or setting.word == "heads"]
        differing = [each for each in sizes if varies(each.column) and len(each.column) == len(self.uses)]
        return differing or sizes

    @property
    def defaults(self) -> dict[str, str]:
        required = self.required
        usual = {"stride": "1", "dilation": "1"}
        optional = [setting for setting in self.arguments if setting not in required]
        return {x.name: "None" if "None" in x.column.values() else usual.get(x.word, x.commonest) for x in optional}

    def constructor(self, function: str, use: Stretch) -> Constructor:
        values, defaults = {each.name: each.column.get(use, each.commonest) for each in self.arguments}, self.defaults
        required = {setting.name: values[setting.name] for setting in self.required}
        return Constructor(function, required, {name: values[name] for name in defaults}, defaults)
