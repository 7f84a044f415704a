"""Finding dropout, which TensorFlow writes out as plain ops.

| Written by | As |
| --- | --- |
| TensorFlow up to 1.13 | `x / keep * floor(keep + uniform)` |
| 1.14 to 2.10 or so | `x * scale * cast(uniform >= rate)` |
| Later releases | `where(uniform >= rate, x * scale, 0)` |
| Hand | `x * mask / keep`, or `x * (mask / keep)` |
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._lazy import np

#: The attributes of an Identity that stands where dropout was. The Keras front end writes the same.
RATE, AXES = "_dropout_rate", "_dropout_axes"
_UNIFORM_OPS = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
_ADDS, _DIVISIONS = ("Add", "AddV2"), ("RealDiv", "Div", "DivNoNan")
_SELECTS, _COMPARISONS = ("Select", "SelectV2"), ("Greater", "GreaterEqual", "Less", "LessEqual")
#: The scale and the rate may each have been rounded to 16 bits.
_TOLERANCE = 0.02


class Mask(NamedTuple):
    noise: Value
    #: The share that is kept, or else the share that is dropped.
    share: Value
    is_kept: bool

    def rate(self, scalars: Scalars) -> float | None:
        share = scalars.of(self.share)
        return None if share is None else float(f"{1 - share if self.is_kept else share:.6f}")


class Dropout(NamedTuple):
    input: Value
    output: Value
    mask: Mask

    def rate(self, scalars: Scalars) -> float | None:
        return self.mask.rate(scalars)

    def marks(self, scalars: Scalars) -> dict[str, Any]:
        """Nothing where the rate is not known."""
        if not (rate := self.rate(scalars)):
            return {}
        sizes = zip(self.mask.noise.shape or (), self.input.shape or (), strict=False)
        shared = tuple(axis for axis, (noise, size) in enumerate(sizes) if noise == 1 != size)
        return {RATE: rate, AXES: shared} if shared else {RATE: rate}


def marks_of(value: Value) -> dict[str, Any]:
    """The marks, if the value comes straight from a dropout that was removed."""
    node = value.node
    while RATE not in node.attrs and node.op == "Identity" and node.inputs and node.inputs[0].node is not value.node:
        node = node.inputs[0].node
    return {name: node.attrs[name] for name in (RATE, AXES) if name in node.attrs}


def _either_way(node: Node, ops: tuple[str, ...]) -> list[tuple[Value, Value]]:
    """The operands in both orders, if the node has one of these ops."""
    if node.op not in ops or len(node.inputs) != 2:
        return []
    return [(node.inputs[0], node.inputs[1]), (node.inputs[1], node.inputs[0])]


class _DropoutFinder:
    def __init__(self, scalars: Scalars) -> None:
        self.scalars = scalars

    def _plain(self, value: Value) -> Value:
        """Through casts, and out of the loop or the branch that the value was taken into."""
        seen = set()
        while value not in seen:
            seen.add(value)
            value = source_of(value, ("Cast",))
            value = self.scalars.decisions.same_as(value) or value
        return value

    def _is_uniform(self, value: Value) -> bool:
        """TensorFlow 1 writes `uniform * (1 - 0) + 0`."""
        for ops, idle in ((_ADDS, 0), (("Mul",), 1)):
            pairs = _either_way(self._plain(value).node, ops)
            value = next((other for term, other in pairs if self.scalars.of(term) == idle), value)
        return self._plain(value).node.op in _UNIFORM_OPS

    def mask(self, value: Value) -> Mask | None:
        node = self._plain(value).node
        if node.op in _SELECTS and list(map(self._filling, node.inputs[1:])) == [1, 0]:  # Keras's random_binomial
            node = self._plain(node.inputs[0]).node
        if node.op == "Floor" and node.inputs:
            pairs = _either_way(self._plain(node.inputs[0]).node, _ADDS)
            return next((Mask(noise, keep, True) for keep, noise in pairs if self._is_uniform(noise)), None)
        for noise, share in _either_way(node, _COMPARISONS):
            if self._is_uniform(noise):
                return Mask(noise, share, node.op.startswith("Less") == (noise is node.inputs[0]))
        return None

    def _filling(self, value: Value) -> float | None:
        """The one number that a tensor is filled with."""
        node = value.node
        if node.op in ("ZerosLike", "OnesLike"):
            return node.op == "OnesLike"
        return self.scalars.of(node.inputs[1] if node.op == "Fill" and len(node.inputs) == 2 else value)

    def _makes_up_for(self, factor: Value, divides: bool, mask: Mask) -> bool:
        """Whether scaling by the factor keeps the mean. If the rate is an input, it is tried with some value."""
        decisions = self.scalars.decisions
        origins = decisions.origins(mask.share)
        if decisions.origins(factor) != origins:
            return False
        trial = Scalars(decisions, dict.fromkeys(origins, np.array(0.25))) if origins else self.scalars
        share, size = trial.of(mask.share), trial.of(factor)
        if share is None or not size:
            return False
        kept = share if mask.is_kept else 1 - share
        return math.isclose(kept / size if divides else kept * size, 1, rel_tol=_TOLERANCE)

    def _scalings(self, value: Value) -> Iterator[tuple[Value, Value, bool]]:
        """Each way to read the value as something times a factor, or divided by it."""
        node = source_of(value).node
        yield from ((scaled, factor, False) for scaled, factor in _either_way(node, ("Mul",)))
        yield from ((scaled, factor, True) for scaled, factor in _either_way(node, _DIVISIONS)[:1])

    def _readings(self, node: Node) -> Iterator[tuple[Value, Value, Value, bool]]:
        """Each way to read the node as an input, a mask and a factor that it is multiplied or divided by."""
        pairs = _either_way(node, ("Mul",))
        if node.op in _SELECTS and len(node.inputs) == 3:
            pairs = [(node.inputs[1], node.inputs[0])] if self._filling(node.inputs[2]) == 0 else []
        for first, second in pairs:
            yield from ((x, second, factor, divides) for x, factor, divides in self._scalings(first))
            yield from ((first, mask, factor, divides) for mask, factor, divides in self._scalings(second))
        for masked, factor, divides in self._scalings(node.outputs[0]):
            yield from ((x, mask, factor, divides) for x, mask in _either_way(masked.node, ("Mul",)))

    def dropout(self, node: Node) -> Dropout | None:
        for x, masking, factor, divides in self._readings(node):
            if (mask := self.mask(masking)) and self._makes_up_for(factor, divides, mask):
                return Dropout(x, node.outputs[0], mask)
        return None


def find_dropouts(nodes: Collection[Node], scalars: Scalars) -> list[Dropout]:
    if not any(node.op in _UNIFORM_OPS for node in nodes):
        return []
    finder, ops = _DropoutFinder(scalars), ("Mul", *_SELECTS, *_DIVISIONS)
    return [found for node in nodes if node.op in ops and (found := finder.dropout(node))]


def find_masks(nodes: Collection[Node], scalars: Scalars) -> list[Mask]:
    """Every random choice of what to keep, whether or not it is part of a dropout."""
    if not any(node.op in _UNIFORM_OPS for node in nodes):
        return []
    finder = _DropoutFinder(scalars)
    return [found for node in nodes if node.op in ("Floor", *_COMPARISONS) and (found := finder.mask(node.outputs[0]))]


def has_own_dropout(node: Node) -> bool:
    """cuDNN's recurrent ops drop out between their layers."""
    return node.op.startswith("CudnnRNN") and bool(node.attrs.get("is_training") and node.attrs.get("dropout"))


def mark_layers(graph: Graph, layers: Mapping[str, tuple[float, tuple[int, ...]]]) -> Graph:
    """For inference, Keras traces a dropout layer as an Identity in the layer's scope. Give that its rate and axes."""

    def visit(rewriter: Rewriter, node: Node) -> bool:
        layer = layers.get(node.scope.rpartition("/")[2]) if node.op == "Identity" else None
        if layer is None or any(value.node.scope == node.scope for value in node.inputs):
            return False
        rewriter.copy(node, attrs={"T": node.attrs.get("T"), RATE: layer[0], **({AXES: layer[1]} if layer[1] else {})})
        return True

    return rewrite(graph, visit) if layers else graph
