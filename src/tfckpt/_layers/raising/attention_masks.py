"""Attention's masks, in whatever way they are applied to the scores, as one term to add."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.patterns import ADDS, RESHAPES, SELECTS, Matcher, Name, scalar_of
from tfckpt._graph.walks import reach
from tfckpt._layers.raising.causal import Triangles
from tfckpt._layers.raising.layer_ops import LayerOpBuilder
from tfckpt._lazy import np

#: A score that is this far down has no share of a softmax. BERT's masks go no further.
_HIDING = -1e4
#: Any score is lost in a sum with this. So a row that is all hidden comes out even, as it does after a select.
_SWAMPING = -1e30

_KEPT, _NUMBER = Name(), Name()
_UNLESS_KEPT = (1 - _KEPT) * _NUMBER
_EXACTLY = Matcher(through=lambda value: value)


class MaskTerm(NamedTuple):
    """A term is `added` times `number`. Otherwise `number` takes the place of the scores that it does not allow."""

    #: `allows` is true or 1 for the scores that stay, and `hides` is true for the others.
    kind: Literal["added", "allows", "hides"]
    value: Value
    number: float


def _is_hiding(value: Value) -> bool:
    """Whether a term to add is a mask too, and no mere bias."""

    def earlier(node: Node) -> list[Node]:
        return node.sources if has(node, Trait.ELEMENTWISE) or node.op in (*RESHAPES, "Tile", "Fill") else []

    constants = (node.outputs[0].constant() for node in reach([value.node], earlier) if not node.stored)
    return any(array is not None and array.dtype.kind == "f" and (abs(array) >= -_HIDING).any() for array in constants)


class ScoreMasks:
    """Each `take` says whether it could."""

    def __init__(self, triangles: Triangles) -> None:
        self.triangles = triangles
        self.terms: list[MaskTerm] = []

    def take_sum(self, value: Value, sign: int) -> bool:
        if self.triangles.filling(value) != 0:
            self.terms.append(MaskTerm("added", value, sign))
        return True

    def take_factor(self, factor: float) -> bool:
        self.terms = [term._replace(number=term.number * factor) for term in self.terms]
        return factor > 0 or not self.terms

    def choice(self, select: Node, slot: int) -> MaskTerm | None:
        """For a select between its input in this slot and one number."""
        number, test = self.triangles.filling(select.inputs[3 - slot]) if slot else None, select.inputs[0]
        broadcasts = select.op == "SelectV2" or len(test.shape or ()) == len(select.outputs[0].shape or ())
        if select.op not in SELECTS or number is None or not broadcasts:
            return None
        return self._plainly(MaskTerm("allows" if slot == 1 else "hides", test, number))

    def take_choice(self, select: Node, slot: int) -> bool:
        if (term := self.choice(select, slot)) and self.triangles.filling(term.value) != (term.kind == "allows"):
            self.terms.append(term)
        return term is not None

    def take_blend(self, kept: Value, following: Node, slot: int) -> bool:
        """`scores * kept - 1e10 * (1 - kept)`, where the product is the input in this slot of the following op."""
        if following.op not in (*ADDS, "Sub") or (following.op == "Sub" and slot):
            return False
        other, sign = following.inputs[1 - slot], -1 if following.op == "Sub" else 1
        found = _EXACTLY.match(_UNLESS_KEPT, other, {_KEPT: lambda value: value is kept, _NUMBER: scalar_of})
        number = scalar_of(found[_NUMBER]) if found else None
        shares, added = kept.constant(), other.constant()
        if shares is not None and added is not None and np.isin(shares, (0, 1)).all():
            number = float(added.flat[abs(added).argmax()])
            number = number if (added == (1 - shares) * number).all() else None
        if number is not None:
            self.terms.append(self._plainly(MaskTerm("allows", kept, sign * number)))
        return number is not None

    def _plainly(self, term: MaskTerm) -> MaskTerm:
        """Without the ops that only negate its test, cast it, or spread it to the shape of the scores."""
        while True:
            node = term.value.node
            others = [x for x in node.inputs if self.triangles.filling(x) != 1] if node.op == "LogicalAnd" else []
            if node.op == "LogicalNot":
                term = MaskTerm("hides" if term.kind == "allows" else "allows", node.inputs[0], term.number)
            elif node.op == "Cast" and node.inputs[0].kind == "bool":
                term = term._replace(value=node.inputs[0])
            elif len(others) == 1:
                term = term._replace(value=others[0])
            else:
                return term

    def are_one_sum(self) -> bool:
        """Whether adding `joined` does the same. Masks of two kinds would compete in a row that is all hidden."""
        numbers = {term.number for term in self.terms if term.kind != "added"}
        if not numbers:
            return True
        added = [term.value for term in self.terms if term.kind == "added"]
        enough = -1e9 if self.terms[-1].kind == "added" else _HIDING
        return len(numbers) == 1 and max(numbers) <= enough and not any(map(_is_hiding, added))

    def are_causal(self, scores: Value) -> bool:
        sides = self.triangles.sides(self.terms[0].value, scores) if len(self.terms) == 1 else None
        if sides is None:
            return False
        kind, _, number = self.terms[0]
        if kind == "added":
            return sides[0] == 0 and sides[1] * number <= _HIDING
        return sides == ((1, 0) if kind == "allows" else (0, 1))

    def repeated_by(self, step: Node, slot: int) -> MaskTerm | None:
        """The only mask, if this op after the softmax sets to zero just what it hides."""
        if len(self.terms) != 1:
            return None
        own = self.terms[0]
        if own.kind == "added" and (found := _EXACTLY.match(_UNLESS_KEPT, own.value, {_NUMBER: scalar_of})):
            own = self._plainly(MaskTerm("allows", found[_KEPT], (scalar_of(found[_NUMBER]) or 0) * own.number))
        if step.op == "Mul":
            again: MaskTerm | None = self._plainly(MaskTerm("allows", step.inputs[1 - slot], 0))
        else:
            again = self.choice(step, slot)
        is_same = again == own._replace(number=0) and own.value.kind == "bool" and own.number <= _HIDING
        return own if is_same else None


def joined(build: LayerOpBuilder, terms: Sequence[MaskTerm]) -> Value:
    """What to add to the scores."""
    total: Value | None = None
    for kind, old, number in terms:
        value = build.rewriter[old]
        if kind == "added":
            value = value if number == 1 else build.op("Mul", value, float(number))
            total = value if total is None else build.op("AddV2", total, value)
            continue
        test = value if value.kind == "bool" else build.op("Equal", value, 1)
        sides = [total or 0.0, number if math.isinf(number) else _SWAMPING]
        total = build.op("SelectV2", test, *(sides if kind == "allows" else sides[::-1]))
    assert total is not None
    return total


def without_blind_rows(build: LayerOpBuilder, result: Value, term: MaskTerm) -> Value:
    """With zeros for each query that may look at no key."""
    test = build.rewriter[term.value]
    if term.kind == "allows":
        return build.op("SelectV2", build.op("Any", test, -1, keep_dims=True), result, 0.0)
    return build.op("SelectV2", build.op("All", test, -1, keep_dims=True), 0.0, result)
