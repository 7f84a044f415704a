"""Sizes that are known only when the model runs, as polynomials, so that equal ones can be told to be equal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from tfckpt._export.keras_graph.workbench import NewTensor

_SERIALS = count()


@dataclass(eq=False)
class Unknown:
    """One variable of the polynomials, such as the size of an input's first axis. It is never negative."""

    #: Makes a vector of that many zeros.
    ruler: Callable[[], NewTensor]
    #: The sizes that broadcasting made it from. Each of them is equal to it, or is 1.
    covers: frozenset[Length] = frozenset()
    serial: int = field(default_factory=lambda: next(_SERIALS))


Term: TypeAlias = tuple[Unknown, ...]
Length: TypeAlias = "int | FreeSize"


def _terms(size: Length) -> Mapping[Term, int]:
    return dict(size.terms) if isinstance(size, FreeSize) else {(): int(size)}


def _total(terms: Iterable[tuple[Iterable[Unknown], int]]) -> Length:
    sums: Counter[Term] = Counter()
    for unknowns, factor in terms:
        sums[tuple(sorted(unknowns, key=lambda unknown: unknown.serial))] += factor
    kept = [(term, factor) for term, factor in sums.items() if factor]
    if not any(term for term, _ in kept):
        return sums[()]
    return FreeSize(tuple(sorted(kept, key=lambda pair: [unknown.serial for unknown in pair[0]])))


@dataclass(frozen=True)
class FreeSize:
    #: Products of unknowns, each with its factor.
    terms: tuple[tuple[Term, int], ...]

    @staticmethod
    def new(ruler: Callable[[], NewTensor], covers: Iterable[Length] = ()) -> FreeSize:
        return FreeSize((((Unknown(ruler, frozenset(covers)),), 1),))

    @staticmethod
    def of(unknown: Unknown) -> FreeSize:
        return FreeSize((((unknown,), 1),))

    def __add__(self, other: Length) -> Length:
        return _total([*self.terms, *_terms(other).items()])

    def __mul__(self, other: Length) -> Length:
        return _total(((*a, *b), m * n) for a, m in self.terms for b, n in _terms(other).items())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Length:
        return self * -1

    def __sub__(self, other: Length) -> Length:
        return self + -other

    def __rsub__(self, other: Length) -> Length:
        return -self + other

    @property
    def offset(self) -> int:
        """The term that has no unknown."""
        return dict(self.terms).get((), 0)

    @property
    def unknown(self) -> Unknown | None:
        """The unknown that it is, with nothing added or multiplied."""
        (term, factor), *others = self.terms
        return term[0] if len(term) == factor == 1 and not others else None


def is_fixed(size: Length) -> bool:
    return not isinstance(size, FreeSize)


def is_natural(size: Length) -> bool:
    """Whether it is sure not to be negative."""
    return all(factor >= 0 for factor in _terms(size).values())


def covered(size: Length) -> frozenset[Length]:
    """The size itself, and those that it was broadcast from."""
    unknown = size.unknown if isinstance(size, FreeSize) else None
    return frozenset([size, *(unknown.covers if unknown else ())])


def divided(size: Length, divisor: Length) -> Length | None:
    """The quotient, if the divisor is a single product that goes into every term."""
    (own, number), *others = _terms(divisor).items()
    if others or not number:
        return None
    terms = []
    for term, factor in _terms(size).items():
        if factor % number or Counter(own) - Counter(term):
            return None
        terms.append(((Counter(term) - Counter(own)).elements(), factor // number))
    return _total(terms)
