"""What the recogniser finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tfckpt._graph.graph import Node, Value
from tfckpt._layers.recognise.views import View, Weight

LayerKind: TypeAlias = Literal[
    "dense",
    "convolution",
    "depthwise convolution",
    "transposed convolution",
    "embedding",
    "batch norm",
    "layer norm",
    "normalisation",
    "LSTM",
    "GRU",
    "RNN",
    "attention",
]
#: What a weight is to its layer. `scale` and `offset` are a normalisation's gamma and beta.
Part: TypeAlias = Literal[
    "kernel", "recurrent_kernel", "bias", "table", "scale", "offset", "mean", "variance", "peephole"
]


class LayerWeight(NamedTuple):
    part: Part
    weight: Weight
    #: A letter for each stored axis, as in `OpDescription.weights`, and `?` where it is not known. A kernel that
    #: is used with `transpose_b` has "OI". An einsum's may repeat a letter, as in "IOO".
    axes: str

    @property
    def key(self) -> str:
        return self.weight.key


class Activation(NamedTuple):
    """`name` is TensorFlow's op, "Linear" for none, or "HardSigmoid", which is clip(alpha * x + beta, 0, 1)."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0


class Gate(NamedTuple):
    """activation(x @ input + h @ state + biases + constant). The matrices are [in, units] and [units, units]."""

    activation: Activation
    input: View | None
    state: View | None
    biases: tuple[View, ...]
    constant: float = 0.0
    #: In the candidate of a GRU that resets after the product, the biases that the reset gate scales too.
    state_biases: tuple[View, ...] = ()


@dataclass(frozen=True)
class Cell:
    """One step of a recurrent layer."""

    #: An LSTM has i, f, c and o. A GRU has z (update), r (reset) and h (candidate). A plain RNN has h.
    gates: Mapping[str, Gate]
    units: int
    #: The step's input, and its states before and after: h, and then an LSTM's c.
    input: Value | None
    states: tuple[Value, ...]
    new_states: tuple[Value, ...]
    #: Whether the gates say all that it computes. Peepholes or dropout inside the step make this false.
    plain: bool
    #: What an LSTM applies to its new c.
    output_activation: Activation | None = None
    reset_after: bool = False
    #: An LSTM's new c is clipped to this and its negative, unless it is 0.
    clip: float = 0.0

    @property
    def gate_order(self) -> str:
        """The gates in the order of their columns: "ifco" in Keras, and "icfo" in TensorFlow 1."""
        pieces = {name: gate.state.pieces[0] for name, gate in self.gates.items() if gate.state and gate.state.pieces}
        keys, places = [piece.weight.key for piece in pieces.values()], dict.fromkeys(self.gates, (0, 0))
        for name, piece in pieces.items():
            if (axis := piece.axes[-1]) is not None:
                places[name] = keys.index(piece.weight.key), piece.box[axis][0]
        return "".join(sorted(places, key=places.__getitem__))

    @property
    def forget_bias(self) -> float:
        """What the graph adds to the forget gate, besides the stored bias."""
        return self.gates["f"].constant if "f" in self.gates else 0.0


@dataclass(eq=False)
class Layer:
    """One use of a layer. A layer that is applied twice is found twice, with the same weights."""

    kind: LayerKind
    #: The op at its heart, such as the Conv2D. It may lie in the body of a loop or a branch.
    node: Node
    #: Its ops, but for those that only prepare weights or constants.
    nodes: list[Node]
    inputs: list[Value]
    #: After the bias, and before any activation.
    output: Value
    weights: list[LayerWeight]
    cell: Cell | None = None
    #: For attention, the dense layers `query`, `key`, `value` and `output`. They are layers in their own right too.
    projections: dict[str, Layer] = field(default_factory=dict)
    #: The If and While nodes that it lies in, the outermost first.
    within: Sequence[Node] = ()

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(weight.key for weight in self.weights))

    def part(self, part: Part) -> LayerWeight | None:
        return next((weight for weight in self.weights if weight.part == part), None)


def weights_of(part: Part, view: View | None, letters: str | None = None) -> list[LayerWeight]:
    """The weights in a view whose own axes have these letters. Without letters, it is a vector."""
    found: dict[str, LayerWeight] = {}
    for piece in view.pieces if view is not None else ():
        stored = ["?"] * len(piece.weight.shape)
        for letter, axis in zip(letters or "O" * len(piece.axes), piece.axes, strict=False):
            if axis is not None:
                stored[axis] = letter
        axes = "".join(stored)
        if letters is not None and len(letters) == 2:  # a factor of a low-rank product has one of the two letters
            axes = {"I?": "IO", "?O": "IO", "O?": "OI", "?I": "OI"}.get(axes, axes)
        elif letters and len(letters) == len(axes) and _lacks_only_ones(axes, letters, piece.weight.shape):
            axes = letters
        found.setdefault(piece.weight.key, LayerWeight(part, piece.weight, axes))
    return list(found.values())


def _lacks_only_ones(axes: str, letters: str, shape: tuple[int, ...]) -> bool:
    """A reshape loses track of axes of size 1, such as the window of a 1x1 convolution."""
    return all(own == letter or size == 1 for own, letter, size in zip(axes, letters, shape, strict=True))


def each_once(weights: Iterable[LayerWeight]) -> list[LayerWeight]:
    found: dict[str, LayerWeight] = {}
    for weight in weights:
        found.setdefault(weight.key, weight)
    return list(found.values())
