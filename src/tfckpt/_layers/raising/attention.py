"""Raising attention. Its projections are dense layers of their own.

The ops between the first product and the softmax may turn, scale and mask the scores. Those after it may drop some
shares, or set whole rows to zero. With any other op on the way, the arithmetic stays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeAlias

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.dropout import AXES, RATE, TAKEN_IN
from tfckpt._graph.patterns import ADDS, DIVISIONS, RESHAPES, SELECTS, scalar_of
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising.attention_masks import MaskTerm, ScoreMasks, joined, without_blind_rows
from tfckpt._layers.raising.causal import Triangles
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, is_float32, is_used_once, turned
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.linear import einsum_terms

_MEASURING = ("Shape", "OnesLike", "ZerosLike")
#: Axes of some values, which are broadcast against each other.
_Axes: TypeAlias = list[tuple[Value, int]]


def _slot(step: Node, before: Node) -> int | None:
    slots = [slot for slot, value in enumerate(step.inputs) if value is before.outputs[0]]
    return slots[0] if len(slots) == 1 else None


def _factor(step: Node, slot: int) -> float | None:
    """The fixed number by which an op scales its input in this slot."""
    if step.op != "Mul" and (step.op not in DIVISIONS or slot):
        return None
    other = step.inputs[1 - slot]
    number = None if other.node.stored else scalar_of(other)
    return None if not number or not math.isfinite(number) else number if step.op == "Mul" else 1 / number


def _order(transpose: Node) -> list[int] | None:
    order = transpose.inputs[1].constant() if transpose.op == "Transpose" else None
    return None if order is None else order.tolist()


class _Operand:
    """The queries or the keys. A number that they were scaled by becomes part of the op's own scale."""

    def __init__(self, value: Value, letters: str) -> None:
        self.value, self.letters, self.factor = value, letters, 1.0
        self._start, self._moves = value, list[Node]()
        moves = []
        while value.node.op in (*RESHAPES, "Transpose") and is_used_once(value):
            moves.append(value.node)
            value = value.node.inputs[0]
        for slot, source in enumerate(value.node.inputs):
            if factor := _factor(value.node, slot):
                self.factor, self._start, self._moves = factor, source, moves[::-1]

    def unscaled(self, build: LayerOpBuilder) -> Value:
        new = build.rewriter
        result = new[self._start]
        for move in self._moves:
            result = new.copy(move, inputs=[result, *new.inputs(move)[1:]]).outputs[0]
        return result


class _Attention:
    """Each `read` says whether the ops fit. The scores end as [batch..., queries, keys]."""

    def __init__(self, layer: Layer, triangles: Triangles) -> None:
        self.layer, self.triangles, self.masks = layer, triangles, ScoreMasks(triangles)
        middle = layer.nodes.index(layer.node)
        self.before, self.after = layer.nodes[: middle + 1], layer.nodes[middle:]
        self.scale = 1.0
        #: The ops that scale the scores by a number that is learned or computed, each with that number.
        self.scalings: list[tuple[str, Value]] = []
        self.dropout: Node | None = None
        #: The mask whose hidden shares are set to zero after the softmax, and the factors for each query's shares.
        self.zeroed: MaskTerm | None = None
        self.row_factors: list[Value] = []

    def read_scores(self) -> bool:
        product, terms = self.before[0], einsum_terms(self.before[0])
        if terms is None:
            return False
        self.letters, self.unmasked = terms[1], product.outputs[0]
        pairs = pairwise(self.before[:-1])
        for earlier, step in pairs:
            if (order := _order(step)) is not None and not self.masks.terms:
                self.letters, self.unmasked = "".join(self.letters[axis] for axis in order), step.outputs[0]
            elif (slot := _slot(step, earlier)) is None or not self._read_step(step, slot, pairs):
                return False
        sides = [_Operand(*side) for side in zip(product.inputs, terms[0], strict=True)]
        if len(self.letters) < 2 or _is_spread(self.unmasked, self.layer.node.outputs[0]):
            return False
        self.query, self.key = sides if self.letters[-1] in sides[1].letters else sides[::-1]
        self.width = "".join(set(self.query.letters) - set(self.letters))
        fit = (sorted(side.letters) == sorted(wanted) for side, wanted in self._sides())
        return len(self.width) == 1 and all(fit) and self.masks.are_one_sum()

    def _sides(self) -> list[tuple[_Operand, str]]:
        """Each with its letters as [batch..., steps, width]."""
        batch, queries, keys = self.letters[:-2], self.letters[-2], self.letters[-1]
        return [(self.query, batch + queries + self.width), (self.key, batch + keys + self.width)]

    def _read_step(self, step: Node, slot: int, later: Iterator[tuple[Node, Node]]) -> bool:
        if step.op in SELECTS:
            return self.masks.take_choice(step, slot)
        if factor := _factor(step, slot):
            self.scale *= factor
            return self.masks.take_factor(factor)
        if step.op in ADDS or (step.op == "Sub" and not slot):
            return self.masks.take_sum(step.inputs[1 - slot], -1 if step.op == "Sub" else 1)
        if step.op != "Mul" and (step.op != "RealDiv" or slot):
            return False
        other = step.inputs[1 - slot]
        if other.shape == ():
            self.scalings.append((step.op, other))
            return not self.masks.terms
        _, following = next(later, (step, step))
        place = _slot(following, step)
        return step.op == "Mul" and place is not None and self.masks.take_blend(other, following, place)

    def read_mix(self) -> bool:
        *steps, mix = self.after
        terms, slot = einsum_terms(mix), _slot(mix, steps[-1])
        if terms is None or slot is None or not all(is_used_once(node.outputs[0]) for node in steps):
            return False
        self.shares, self.value_letters, self.result = terms[0][slot], terms[0][1 - slot], terms[1]
        while (order := _order(steps[-1])) is not None:
            self.shares = "".join(letter for _, letter in sorted(zip(order, self.shares, strict=True)))
            steps.pop()
        self.value_width = "".join(set(self.value_letters) - set(self.shares))
        if len(self.value_width) != 1 or sorted(self.result) != sorted(self.shares[:-1] + self.value_width):
            return False
        if sorted(self.value_letters) != sorted(self.shares[:-2] + self.shares[-1] + self.value_width):
            return False
        pairs = pairwise(steps)
        fit = all((own := _slot(step, earlier)) is not None and self._read_later(step, own) for earlier, step in pairs)
        return fit and not _is_spread(steps[0].outputs[0], steps[-1].outputs[0])

    def _read_later(self, step: Node, slot: int) -> bool:
        if step.op == "Identity" and RATE in step.attrs and self.dropout is None:
            self.dropout = step
            return AXES not in step.attrs
        if step.op == "Mul" and (factor := _for_whole_rows(step.inputs[1 - slot])):
            self.row_factors.append(factor)
            return True
        self.zeroed = self.masks.repeated_by(step, slot) if step.op in ("Mul", *SELECTS) else None
        return self.zeroed is not None

    def write(self, build: LayerOpBuilder) -> Value:
        new, is_causal = build.rewriter, self.masks.are_causal(self.layer.node.inputs[0])
        query, key = (turned(build, side.unscaled(build), side.letters, wanted) for side, wanted in self._sides())
        for name, number in self.scalings:
            query = build.op(name, query, new[number])
        wanted = self.shares[:-2] + self.shares[-1] + self.value_width
        inputs = [query, key, turned(build, new[self.layer.inputs[2]], self.value_letters, wanted)]
        inputs += [joined(build, self.masks.terms)] if self.masks.terms and not is_causal else []
        attrs: dict[str, object] = {"scale": self.scale * self.query.factor * self.key.factor, "dropout": 0.0}
        attrs |= {"causal": True} if is_causal else {}
        attrs |= {"dropout": self.dropout.attrs[RATE], TAKEN_IN: (self.dropout.name,)} if self.dropout else {}
        result = build.layer("_Attention", inputs, **attrs)
        if self.zeroed and not is_causal:
            result = without_blind_rows(build, result, self.zeroed)
        for factor in self.row_factors:
            result = build.op("Mul", result, new[factor])
        return turned(build, result, self.shares[:-1] + self.value_width, self.result)

    def measurements(self) -> dict[Node, Callable[[Rewriter], Value]]:
        """A mask may be made to the shape of the scores. It gets that from the queries and the keys instead."""
        values = [node.outputs[0] for node in self.before[:-1]]
        values += [use.node.outputs[0] for value in values for use in value.uses if use.node.op == "StridedSlice"]
        askers = [use.node for value in values for use in value.uses if use.node.op in _MEASURING]
        places = self._places() if askers else {}
        found: dict[Node, Callable[[Rewriter], Value]] = {}
        for node in askers:
            sizes = self.triangles.sizes(node.inputs[0])
            if sizes and all(isinstance(size, int) or size in places for size in sizes):
                sources = [size if isinstance(size, int) else places[size] for size in sizes]
                found[node] = partial(_measured, node, sources)
        return found

    def _places(self) -> dict[object, _Axes]:
        """For each size of the scores, the axes of the queries and of the keys that it comes from."""
        places: dict[object, _Axes] = {}
        for node in self.before[self.before.index(self.unmasked.node) : -1]:
            for size, letter in zip(self.triangles.sizes(node.outputs[0]), self.letters, strict=False):
                sides = (side for side in (self.query, self.key) if letter in side.letters)
                places[size] = [(side.value, side.letters.index(letter)) for side in sides]
        for side in (self.key, self.query):
            places |= {size: [(side.value, axis)] for axis, size in enumerate(self.triangles.sizes(side.value))}
        return places


def _measured(node: Node, sizes: Sequence[int | _Axes], rewriter: Rewriter) -> Value:
    build, dtype = Builder(rewriter.new, node.name, node.origin), node.outputs[0].dtype

    def broadcast(axes: _Axes) -> Value:
        first, *other = (build.size(rewriter[value], axis) for value, axis in axes)
        return build.op("Maximum", first, *other) if other else first

    shape = build.vector([size if isinstance(size, int) else broadcast(size) for size in sizes])
    if node.op == "Shape":
        return shape if shape.dtype == dtype else build.op("Cast", shape, DstT=dtype)
    return build.op("Fill", shape, build.constant(node.op == "OnesLike", dtype))


def _is_spread(scores: Value, later: Value) -> bool:
    """Whether a mask has made them larger. It may well state a size that they leave open."""
    if scores.shape is None or later.shape is None or len(scores.shape) != len(later.shape):
        return True
    return any(own == 1 != size for own, size in zip(scores.shape, later.shape, strict=True))


def _for_whole_rows(factor: Value) -> Value | None:
    """The factor with one entry for all keys, if it is the same for them all."""
    if factor.node.op == "Tile" and (source := factor.node.inputs[0]).shape and source.shape[-1] == 1:
        counts = factor.node.inputs[1]
        others = [scalar_of(x) for x in counts.node.inputs] if counts.node.op == "Pack" else counts.constant()
        return source if others is not None and set(others[:-1]) <= {1} else None
    return factor if factor.shape is not None and factor.shape[-1:] in ((), (1,)) else None


def raise_attention(triangles: Triangles, layer: Layer) -> Raising | None:
    attention = _Attention(layer, triangles)
    if not (is_float32(layer.node.outputs[0]) and attention.read_scores() and attention.read_mix()):
        return None
    return Raising(layer.output, attention.write, replaced=attention.measurements())
