"""Which weights must change so that a grey picture gets the same answer with one channel as with three.

With three equal channels, a layer's weights for the three add up. If the graph has scaled or shifted each colour by its
own amount, the sum is weighted and the layer's bias takes the shift. The way back shares each weight out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tfckpt._edit.resize.axes.layout import AxisLayout
from tfckpt._edit.resize.axes.outputs import crossings, model_outputs
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._graph.evaluator import WHOLE_WEIGHTS, Evaluator
from tfckpt._graph.graph import Node, Value, inner_nodes, needed
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.rule import Mixing
from tfckpt._graph.ops.symbols import Dim, Pin
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, DIVISIONS, RESHAPES, SHAPE_OPS
from tfckpt._graph.walks import sources_first
from tfckpt._lazy import Array, np

COLOURS = 3
_MOVES = (*RESHAPES, "Transpose", "Cast")
#: Scaling and shifting a colour before one of these ops is the same as doing so after it.
_AVERAGING = (*_MOVES, "StridedSlice", "Slice", "ReverseV2", "MirrorPad", "AvgPool", "Mean", "Merge")
#: The way to a kernel or a bias is followed through this many ops.
_DEEPEST = 64
_UNEVEN = "treats the three colours differently, in a way that no weights can make up for"
_PADS = "pads with zeros after each colour was shifted by its own amount, which no weights can make up for"


class Tint(NamedTuple):
    """For a grey picture, colour c of the old model was `ratio[c]` times the new model's value, plus `shift[c]`."""

    ratio: tuple[float, ...] = (1.0,) * COLOURS
    shift: tuple[float, ...] = (0.0,) * COLOURS

    def after(self, factor: Array, term: Array) -> Tint:
        """Where the old model has these for each colour, and the new one keeps the first."""
        ratio = factor * self.ratio / factor[0]
        return Tint(tuple(ratio.tolist()), tuple((factor * self.shift + term - ratio * term[0]).tolist()))


class Kernel(NamedTuple):
    """Weights that a layer applies to the colours."""

    axis: int
    #: [colour, entry]: the positions along the axis that become one entry, in the model with three channels.
    positions: Array
    tint: Tint
    is_depthwise: bool


class Bias(NamedTuple):
    """A vector that takes what a kernel makes of its tint's shift. A batch norm's mean has the sign -1."""

    kernel: Node
    axis: int
    sign: int


class Colours:
    """Kernels and biases go by the constant or the variable that holds them. Raises BlockedError."""

    def __init__(
        self, network: Network, solution: Solution, colour: Dim, values_of: Callable[[Node], Array | None]
    ) -> None:
        self._solution, self._trace, self._colour = solution, solution.trace, colour.root
        self.to_grey = colour.size == COLOURS
        self.kernels: dict[Node, Kernel] = {}
        self.biases: dict[Node, Bias] = {}
        outputs = model_outputs(network, self._trace)
        running = needed(outputs)
        self._across = crossings([*running, *inner_nodes(running)])
        order = list(sources_first(outputs, self._sources))
        self._users: dict[Value, list[Value]] = {}
        #: The values that depend on what the model is fed.
        self._data: set[Value] = set()
        for value in order:
            sources = self._sources(value)
            if has(value.node, Trait.PLACEHOLDER | Trait.PIPELINE | Trait.RANDOM) or self._data.intersection(sources):
                self._data.add(value)
            for source in sources:
                self._users.setdefault(source, []).append(value)
        self._summing = {node for node, dims in self._trace.contractions if any(map(self._has_colours, dims))}
        self._tints: dict[Value, Tint] = {}
        passed = {value: sources[0] for value, sources in self._across.items()}
        self._weights = Evaluator(dict.fromkeys(self._data), outer=passed, variables=values_of, most=WHOLE_WEIGHTS)
        self._check_mixing({value.node for value in order})
        for value in (value for value in order if value in self._data):
            if (tint := self._tint_after(value)) != Tint():
                self._tints[value] = tint
        for value in order:
            is_joined = value in self._across or value.node.op == "Merge"
            tints = {self._tint(source) for source in self._sources(value)}
            if (is_joined and len(tints) > 1) or (value in outputs and value in self._tints):
                raise BlockedError(Pin(value.node, _UNEVEN))

    def _sources(self, value: Value) -> Sequence[Value]:
        return self._across.get(value) or ([] if value.node.op in SHAPE_OPS else value.node.inputs)

    def _tint(self, value: Value) -> Tint:
        return self._tints.get(value, Tint())

    def _has_colours(self, dim: Dim) -> bool:
        return self._colour in self._solution.ingredients(dim)

    def _colour_axes(self, value: Value) -> list[int]:
        return [axis for axis, dim in enumerate(self._trace.symbolic(value).contents or ()) if self._has_colours(dim)]

    def _positions(self, dim: Dim) -> Array:
        if not self.to_grey:
            return self._solution.layout_if(dim, self._colour, AxisLayout(1, COLOURS, np.zeros(COLOURS, int))).sources()
        layouts = (AxisLayout(COLOURS, 1, np.array([colour])) for colour in range(COLOURS))
        return np.stack([self._solution.layout_if(dim, self._colour, layout).sources() for layout in layouts])

    def _check_mixing(self, nodes: set[Node]) -> None:
        """The mean, the largest and the order of equal colours do not depend on how many there are."""
        for node, dim, how in self._trace.mixes:
            if node in nodes and self._has_colours(dim):
                is_even = dim.root is self._colour or self._solution.layout(dim).old % COLOURS == 0
                harmless = how is Mixing.REVERSED or node.op in ("Max", "Min") or (node.op == "Mean" and is_even)
                if not (harmless and self._data.intersection(node.outputs)):
                    raise BlockedError(Pin(node, f"{how.value}, so a grey picture would get another answer"))
        for node, dim, _, length, _ in self._trace.windows:
            if node in nodes and self._has_colours(dim) and length.root is not dim.root and self.to_grey:
                raise BlockedError(Pin(node, "takes the colours one by one"))

    def _by_colour(self, value: Value) -> Array | None:
        """A weight's values as [colour, the rest]."""
        values, axes = self._weights.array(value), self._colour_axes(value)
        if values is None or values.dtype.kind not in "fiuV" or len(axes) > 1:
            return None
        if not axes:
            return np.broadcast_to(values.astype(float).ravel(), (COLOURS, values.size))
        positions = self._positions((self._trace.symbolic(value).contents or ())[axes[0]])
        return np.stack([np.take(values, own, axes[0]).ravel() for own in positions]).astype(float)

    def _is_even(self, value: Value) -> bool:
        if value in self._data or not self._colour_axes(value) or value.node.op in ("Fill", "ZerosLike", "OnesLike"):
            return value not in self._tints
        values = self._by_colour(value)
        return values is not None and bool((values == values[:1]).all())

    def _tint_after(self, value: Value) -> Tint:
        node = value.node
        if (source := self._weights.same_as(value)) is not None:
            return self._tint(source)
        is_depthwise = self.to_grey and node.op == "DepthwiseConv2dNative" and bool(self._colour_axes(node.inputs[0]))
        if node in self._summing or is_depthwise:
            self._add_kernel(node, is_depthwise)
        elif self.to_grey and not all(map(self._is_even, self._sources(value))):
            return self._uneven(node)
        return Tint()

    def _uneven(self, node: Node) -> Tint:
        """The tint after an op that gets colours which differ, or that has a number for each colour."""
        tint = self._tint(node.inputs[0])
        mixed = {how for mixer, dim, how in self._trace.mixes if mixer is node and self._has_colours(dim)}
        if mixed == {Mixing.REVERSED}:
            return Tint(tint.ratio[::-1], tint.shift[::-1])
        if node.op == "Pad" and any(tint.shift):
            raise BlockedError(Pin(node, _PADS))
        keeps_order = node.op == "MaxPool" and min(tint.ratio) > 0
        if not mixed and (keeps_order or node.op in (*_AVERAGING, "Pad") or node.op.startswith("Resize")):
            return tint
        data = [value for value in node.inputs if value in self._data]
        weights = [self._by_colour(value) for value in node.inputs if value not in self._data]
        numbers = [own[:, 0] for own in weights if own is not None and own.size and (own == own[:, :1]).all()]
        with np.errstate(all="ignore"):
            line = _line(node, data[0], numbers) if len(data) == 1 and len(numbers) == len(weights) else None
            tint = self._tint(data[0]).after(*line) if line else tint
        if line is None or not np.isfinite(tint).all():
            raise BlockedError(Pin(node, _UNEVEN))
        return tint

    def _holder(self, value: Value) -> Node | None:
        """The constant or the variable whose values these are, perhaps in another shape."""
        for _ in range(_DEEPEST):
            node = value.node
            if node.op == "Const" or has(node, Trait.VARIABLE):
                return node
            source = self._weights.same_as(value) or (node.inputs[0] if node.op in _MOVES else None)
            if source is None:
                break
            value = source
        return None

    def _add_kernel(self, node: Node, is_depthwise: bool) -> None:
        weights = [value for value in node.inputs if value not in self._data and self._colour_axes(value)]
        data = [value for value in node.inputs if value in self._data and self._colour_axes(value)]
        holder = self._holder(weights[0]) if len(weights) == len(data) == 1 else None
        axes = self._colour_axes(holder.outputs[0]) if holder else []
        if holder is None or len(axes) != 1:
            raise BlockedError(Pin(node, "does not apply plain stored weights to the colours, so none can be added up"))
        dims, tint = self._trace.symbolic(holder.outputs[0]).contents or (), self._tint(data[0])
        kernel = Kernel(axes[0], self._positions(dims[axes[0]]), tint, is_depthwise)
        if is_depthwise and not (axes == [2] and dims[2].root in [dim.root for dim in self._trace.greyed]):
            raise BlockedError(Pin(node, "has filters for each colour that cannot be put side by side"))
        if self.kernels.setdefault(holder, kernel).tint != tint:
            raise BlockedError(Pin(node, _UNEVEN))
        if not any(tint.shift):
            return
        window = self._trace.symbolic(weights[0]).shape or ()
        if node.attrs.get("padding", "VALID") != "VALID" and any(dim.size != 1 for dim in window[:-2]):
            raise BlockedError(Pin(node, _PADS))
        if is_depthwise or not self._add_bias(node.outputs[0], holder, dims):
            raise BlockedError(Pin(node, "gets colours that were each shifted, and has no bias that could take that"))

    def _add_bias(self, value: Value, kernel: Node, dims: Sequence[Dim]) -> bool:
        for _ in range(_DEEPEST):
            if len(users := self._users.get(value, [])) != 1:
                return False
            before, value, node = value, users[0], users[0].node
            if self._weights.same_as(value) is None and node.op not in _MOVES:
                break
        if node.op in (*ADDS, *BIAS_ADDS):
            holder, sign = self._holder(node.inputs[node.inputs[0] is before]), 1
        elif node.op.startswith("FusedBatchNorm") and not node.attrs["is_training"]:
            holder, sign = self._holder(node.inputs[3]), -1
        else:
            return False
        own = self._trace.symbolic(holder.outputs[0]).contents if holder else None
        axes = [axis for axis, dim in enumerate(dims) if own and len(own) == 1 and dim.root is own[0].root]
        if holder is None or len(axes) != 1:
            return False
        return self.biases.setdefault(holder, Bias(kernel, axes[0], sign)).kernel is kernel


def _line(node: Node, data: Value, numbers: list[Array]) -> tuple[Array, Array] | None:
    """The factor and the term for each colour, if the op computes `data * factor + term`."""
    ones, zeros, is_first = np.ones(COLOURS), np.zeros(COLOURS), node.inputs[0] is data
    if node.op in (*ADDS, *BIAS_ADDS):
        return ones, numbers[0]
    if node.op == "Sub":
        return (ones, -numbers[0]) if is_first else (-ones, numbers[0])
    if node.op == "Mul":
        return numbers[0], zeros
    if node.op in DIVISIONS and is_first:
        return 1 / numbers[0], zeros
    if node.op.startswith("FusedBatchNorm") and not node.attrs["is_training"]:
        scale, offset, mean, variance = numbers
        factor = scale / np.sqrt(variance + node.attrs["epsilon"])
        return factor, offset - mean * factor
    return None
