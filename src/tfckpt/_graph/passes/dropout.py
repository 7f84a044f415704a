"""Finding dropout, which TensorFlow writes out as plain ops.

| Written by | As |
| --- | --- |
| TensorFlow up to 1.13 | `x / keep * floor(keep + uniform)` |
| 1.14 to 2.10 or so | `x * scale * cast(uniform >= rate)` |
| Later releases | `where(uniform >= rate, x * scale, 0)` |
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.patterns import DIVISIONS, SELECTS, Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.walks import follow
from tfckpt._lazy import np

#: The attributes of an Identity that stands where dropout was. The Keras front end writes the same.
RATE, AXES = "_dropout_rate", "_dropout_axes"
_UNIFORM_OPS = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
#: The last op of a mask, and that of a dropout.
_CHOOSING = ("Floor", "Greater", "GreaterEqual", "Less", "LessEqual", *SELECTS)
_PRODUCTS = ("Mul", *DIVISIONS, *SELECTS)

_X, _MASK, _KEEP, _DROP, _SCALE, _DIVISOR = Name(), Name(), Name(), Name(), Name(), Name()
_DRAWN = Name(op(" ".join(_UNIFORM_OPS)))
#: TensorFlow 1 writes `uniform * (1 - 0) + 0`.
_NOISE = Name(_DRAWN | (_DRAWN * 1 + 0) | (_DRAWN * 1) | (_DRAWN + 0))
_CHOICE = op("Floor", _KEEP + _NOISE) | op("Less LessEqual", _NOISE, _KEEP) | op("Less LessEqual", _DROP, _NOISE)
#: The second is Keras's random_binomial.
_ANY_MASK = _CHOICE | op("Select", _CHOICE, 1, 0)
_DROPOUT = (_MASK * _X * _SCALE) | (_MASK * _X / _DIVISOR) | op("Select", _MASK, (_X * _SCALE) | (_X / _DIVISOR), 0)
#: The scale and the rate may each have been rounded to 16 bits.
_TOLERANCE = 0.02


class Mask(NamedTuple):
    random: Node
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
        rate = self.rate(scalars)
        sizes = zip(self.mask.noise.shape or (), self.input.shape or (), strict=False)
        shared = tuple(axis for axis, (noise, size) in enumerate(sizes) if noise == 1 != size)
        return _marks(rate, shared) if rate else {}


def _marks(rate: float, shared_axes: tuple[int, ...]) -> dict[str, Any]:
    return {RATE: rate, AXES: shared_axes} if shared_axes else {RATE: rate}


def marks_of(value: Value) -> dict[str, Any]:
    """The marks, if the value comes straight from a dropout that was removed."""

    def earlier(node: Node) -> Node | None:
        return node.inputs[0].node if node.op == "Identity" and node.inputs and RATE not in node.attrs else None

    attrs = follow(value.node, earlier).attrs
    return {name: attrs[name] for name in (RATE, AXES) if name in attrs}


def _masks(nodes: Collection[Node], scalars: Scalars) -> dict[Value, Mask]:
    """A mask's parts may have another type, and lie outside the loop or the branch that it is used in."""
    if not any(node.op in _UNIFORM_OPS for node in nodes):
        return {}
    matcher, masks = Matcher(lambda part: scalars.decisions.source(part, ["Cast"]), scalars.filling), {}
    for value in (node.outputs[0] for node in nodes if node.op in _CHOOSING):
        if found := matcher.match(_ANY_MASK, value):
            random, share = matcher.through(found[_DRAWN]).node, found.get(_KEEP) or found[_DROP]
            masks[value] = Mask(random, found[_NOISE], share, is_kept=_KEEP in found)
    return masks


def _keeps_mean(found: Match, mask: Mask, scalars: Scalars) -> bool:
    """Whether the factor makes up for what the mask drops. If the rate is an input, it is tried with some value."""
    decisions, factor = scalars.decisions, found.get(_SCALE) or found[_DIVISOR]
    origins = decisions.origins(mask.share)
    if decisions.origins(factor) != origins:
        return False
    trial = Scalars(decisions, dict.fromkeys(origins, np.array(0.25))) if origins else scalars
    share, size = trial.of(mask.share), trial.of(factor)
    if share is None or not size:
        return False
    kept = share if mask.is_kept else 1 - share
    return math.isclose(kept * size if _SCALE in found else kept / size, 1, rel_tol=_TOLERANCE)


def find_dropouts(nodes: Collection[Node], scalars: Scalars) -> list[Dropout]:
    masks = _masks(nodes, scalars)

    def mask_of(value: Value) -> Mask | None:
        return masks.get(scalars.decisions.source(value, ["Cast"]))

    def dropout_at(output: Value) -> Dropout | None:
        for found in Matcher(number=scalars.filling).matches(_DROPOUT, output, {_MASK: mask_of}):
            if (mask := mask_of(found[_MASK])) and _keeps_mean(found, mask, scalars):
                return Dropout(found[_X], output, mask)
        return None

    ends = [node for node in nodes if node.op in _PRODUCTS] if masks else []
    return [found for node in ends if (found := dropout_at(node.outputs[0]))]


def find_masks(nodes: Collection[Node], scalars: Scalars) -> list[Mask]:
    """Every random choice of what to keep, whether or not it is part of a dropout."""
    return list(dict.fromkeys(_masks(nodes, scalars).values()))


def has_own_dropout(node: Node) -> bool:
    """cuDNN's recurrent ops drop out between their layers."""
    return node.op.startswith("CudnnRNN") and bool(node.attrs.get("is_training") and node.attrs.get("dropout"))


def mark_layers(graph: Graph, layers: Mapping[str, tuple[float, tuple[int, ...]]]) -> Graph:
    """For inference, Keras traces a dropout layer as an Identity in the layer's scope. Give that its rate and axes."""

    def visit(rewriter: Rewriter, node: Node) -> bool:
        layer = layers.get(node.scope.rpartition("/")[2]) if node.op == "Identity" else None
        if layer is None or any(value.node.scope == node.scope for value in node.inputs):
            return False
        rewriter.copy(node, attrs={"T": node.attrs.get("T"), **_marks(*layer)})
        return True

    return rewrite(graph, visit) if layers else graph
