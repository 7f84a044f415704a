"""Finding Gaussian noise of a fixed size that is put on a tensor: `x + normal(0, size)` or `x * normal(1, size)`.

A VAE's sample is neither, because the model computes the size of its noise.
"""

from __future__ import annotations

from collections.abc import Collection, Container
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.patterns import ADDS, Matcher, Name, Tests

_NORMAL_OPS = ("RandomStandardNormal", "TruncatedNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
#: The most ops between the random one and the tensor. TensorFlow writes two, and the author may add a few.
_MOST_STEPS = 8

_X, _NORMAL, _ZERO = Name(), Name(), Name(optional=True)
_SIZES = [Name(optional=True) for _ in range(4)]
#: TensorFlow writes `normal * stddev + mean`, which the author may scale further.
_CENTRED = (_NORMAL * _SIZES[0] + _ZERO) * _SIZES[1] * _SIZES[2] * _SIZES[3]
_NOISY = (_X + _CENTRED) | (_X * (_CENTRED + 1))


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
