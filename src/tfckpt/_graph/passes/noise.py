"""Finding Gaussian noise of a fixed size that is put on a tensor: `x + normal(0, size)` or `x * normal(1, size)`.

A VAE's sample is neither, because the model computes the size of its noise.
"""

from __future__ import annotations

from collections.abc import Collection, Container
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._graph.patterns import ADDS

_NORMAL_OPS = ("RandomStandardNormal", "TruncatedNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
#: The most ops between the random one and the tensor. TensorFlow writes two, and the author may add a few.
_MOST_STEPS = 8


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
    """Follow the random numbers, and keep track of their mean, until they meet a tensor."""
    value, mean, sizes = random.outputs[0], 0.0, list[Value]()
    for _ in range(_MOST_STEPS):
        users = [user for user in value.node.users if user.op != "Shape" and user in among]
        if len(users) != 1 or not users[0].outputs:
            return None
        (user,) = users
        others = [other for other in user.inputs if other is not value]
        if user.op in ("Mul", *ADDS) and len(others) == 1:
            number = scalars.of(others[0])
            if user.op == "Mul" and mean == 0 and _is_setting(others[0], scalars):
                sizes.append(others[0])
            elif number is not None:
                mean = mean * number if user.op == "Mul" else mean + number
            else:
                keeps_mean = mean == (1 if user.op == "Mul" else 0)
                return Noise(others[0], user.outputs[0], random, tuple(sizes)) if keeps_mean else None
        elif user.op != "Cast" and not has(user, Trait.PASSES):
            return None
        value = user.outputs[0]
    return None


def find_noise(nodes: Collection[Node], scalars: Scalars) -> list[Noise]:
    randoms = [node for node in nodes if node.op in _NORMAL_OPS and node.outputs]
    among = set(nodes) if randoms else ()
    return [found for node in randoms if (found := _noise_from(node, scalars, among))]
