"""Finding dropout and Gaussian noise, which TensorFlow writes out as plain ops.

| Dropout written by | As |
| --- | --- |
| TensorFlow up to 1.13 | `x / keep * floor(keep + uniform)` |
| 1.14 to 2.10 or so | `x * scale * cast(uniform >= rate)` |
| Later releases | `where(uniform >= rate, x * scale, 0)` |

Noise has a fixed size: `x + normal(0, size)` or `x * normal(1, size)`. A VAE's sample is neither, because the model
computes the size of its noise.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.patterns import ADDS, DIVISIONS, SELECTS, Match, Matcher, Name, Tests, op
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.walks import follow
from tfckpt._lazy import np

#: The attributes of an Identity that stands where dropout was. The Keras front end writes the same.
RATE, AXES = "_dropout_rate", "_dropout_axes"
#: On a raised node: the names of such Identities whose work it does.
TAKEN_IN = "_dropouts_taken_in"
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

_NORMAL_OPS = ("RandomStandardNormal", "TruncatedNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
#: The most ops between the random one and the tensor. TensorFlow writes two, and the author may add a few.
_MOST_STEPS = 8

_NORMAL, _ZERO = Name(), Name(optional=True)
_SIZES = [Name(optional=True) for _ in range(4)]
#: TensorFlow writes `normal * stddev + mean`, which the author may scale further.
_CENTRED = (_NORMAL * _SIZES[0] + _ZERO) * _SIZES[1] * _SIZES[2] * _SIZES[3]
_NOISY = (_X + _CENTRED) | (_X * (_CENTRED + 1))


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
        own, drawn = self.input.shape or (), self.mask.noise.shape
        sizes = zip(() if drawn is None else (1,) * (len(own) - len(drawn)) + drawn, own, strict=False)
        shared = tuple(axis for axis, (noise, size) in enumerate(sizes) if noise == 1 != size)
        return marks_for(rate, shared) if rate else {}


def marks_for(rate: float, shared_axes: tuple[int, ...]) -> dict[str, Any]:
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
        rewriter.copy(node, attrs={"T": node.attrs.get("T"), **marks_for(*layer)})
        return True

    return rewrite(graph, visit) if layers else graph


class Noise(NamedTuple):
    input: Value
    output: Value
    random: Node
    #: The numbers that the noise is scaled by.
    sizes: tuple[Value, ...]

    @property
    def is_added(self) -> bool:
        return self.output.node.op in ADDS


def _is_setting(value: Value, scalars: Scalars) -> bool:
    """Whether it is a constant number, or one that is fed."""
    if scalars.of(value) is not None:
        return True
    origins = scalars.decisions.origins(value)
    return bool(origins) and all(origin.node.op.startswith("Placeholder") and not origin.shape for origin in origins)


def _noise_from(random: Node, scalars: Scalars, among: Container[Node]) -> Noise | None:
    """Follow the random numbers until they meet a tensor. Nothing else may use them on the way."""
    matcher, node = Matcher(lambda value: source_of(value, ["Cast"]), scalars.of), random
    tests: Tests = {
        _X: lambda value: scalars.of(value) is None,
        _NORMAL: lambda value: matcher.through(value).node is random,
        _ZERO: lambda value: scalars.of(value) == 0,
        **dict.fromkeys(_SIZES, lambda value: _is_setting(value, scalars)),
    }
    for _ in range(_MOST_STEPS):
        users = [user for user in node.users if user.op != "Shape" and user in among]
        if len(users) != 1 or not users[0].outputs:
            return None
        (node,) = users
        if found := matcher.match(_NOISY, node.outputs[0], tests):
            return Noise(found[_X], node.outputs[0], random, tuple(found[size] for size in _SIZES if size in found))
    return None


def find_noise(nodes: Collection[Node], scalars: Scalars) -> list[Noise]:
    randoms = [node for node in nodes if node.op in _NORMAL_OPS and node.outputs]
    among = set(nodes) if randoms else ()
    return [found for node in randoms if (found := _noise_from(node, scalars, among))]
