"""In which order a layer's features are, if they come from a picture or become one.

TensorFlow's convolutions have the channels last and PyTorch's have them first. So after the same `flatten`, a dense
layer's rows stand for other pixels, though its shape is the same. One walk serves the graphs of both.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, is_channels_first, rank_of
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.patterns import BIAS_ADDS, SHAPE_OPS
from tfckpt._graph.walks import grouped_by
from tfckpt._layers.recognise import Layer

FIRST, LAST, UNKNOWN = "first", "last", "unknown"
_WINDOW = "dhw"
_POOLS = ("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
#: Besides the elementwise ops, these leave each axis where it is.
_KEEPING = (*BIAS_ADDS, *_POOLS, "Pad", "ResizeBilinear", "Softmax", "Merge", "ReverseV2", "TensorListFromTensor")
#: In the graph of a PyTorch module, a pooling that leaves one value for each channel.
GLOBAL_POOL = "_GlobalPool"


class FeatureOrder(NamedTuple):
    #: Where the channels are: FIRST, LAST, UNKNOWN, or the letters of the axes in any other order.
    place: str
    #: 0 where that is not known.
    channels: int


class _Picture(NamedTuple):
    #: For each axis, the letters of the convolution's axes that it is made of. None if an op on the way is unknown.
    axes: tuple[str, ...] | None
    channels: int
    #: Whether the channels have been last all the way.
    stays_last: bool

    @property
    def order(self) -> FeatureOrder | None:
        """That of the last axis. None if it holds no more than the channels or the pixels."""
        if self.stays_last or self.axes is None:
            return FeatureOrder(LAST if self.stays_last else UNKNOWN, self.channels)
        return _order_of(self.axes[-1], self.channels)


class _Features(NamedTuple):
    """The output of a dense layer, on its way to becoming a picture."""

    #: That layer, and the norms after it.
    layers: tuple[Layer, ...]
    #: After a reshape: for each axis, which axis of the reshape's result it is. Then the sizes of that result.
    axes: tuple[int, ...] = ()
    sizes: Sequence[int | None] = ()
    is_joined: bool = False


_State = _Picture | _Features | None


def _order_of(letters: str, channels: int) -> FeatureOrder | None:
    pixels = "".join(sorted(letters.replace("c", "")))
    if letters in ("c", pixels):
        return None
    names = {f"c{pixels}": FIRST, f"{pixels}c": LAST}
    return FeatureOrder(names.get(letters, letters), channels)


def _channels(layer: Layer, letters: str) -> int:
    """How many a convolution takes, for "I", or gives, for "O"."""
    kernel = layer.part("kernel")
    sizes = dict(zip(kernel.axes, kernel.weight.shape, strict=False)) if kernel else {}
    if "M" in sizes and letters == "O":
        return sizes.get("I", 0) * sizes["M"]
    return sizes.get(letters, 0) * (layer.node.attrs.get("groups", 1) if letters == "I" and "M" not in sizes else 1)


def _axes_of(convolution: Node) -> tuple[str, ...]:
    window = _WINDOW[-max(len(convolution.attrs.get("strides") or ()) - 2, 1) :]
    return ("b", "c", *window) if is_channels_first(convolution) else ("b", *window, "c")


class FeatureOrders:
    """By the key of each weight of a layer, the order of the features that it `takes`, and of those that it `gives`."""

    def __init__(self, layers: Sequence[Layer], *, is_strict: bool = False) -> None:
        #: Whether the order is unknown without them, where TensorFlow's would be LAST.
        self.is_strict = is_strict
        self.takes: dict[str, FeatureOrder] = {}
        self.gives: dict[str, FeatureOrder] = {}
        #: The keys of the layers that it has seen.
        self.keys = {key for layer in layers for key in layer.keys}
        self._states: dict[Value, _State] = {}
        self._evaluator = Evaluator()
        self._fed_by: list[tuple[Layer, Layer]] = []
        for graph, own in grouped_by(layers, lambda layer: (layer.within or [layer.node])[0].graph).items():
            self._walk(graph, own)
        for layer, earlier in self._fed_by:
            self._note(self.takes, [layer], self.gives.get(earlier.keys[0]))

    def _walk(self, graph: Graph, layers: Sequence[Layer]) -> None:
        if any(node.op == "Transpose" or is_channels_first(node) for node in graph.nodes.values()):
            infer_shapes(graph)
        elif not self.is_strict:
            return
        known = (layer for layer in layers if layer.weights and layer.inputs)
        ending = {layer.within[0] if layer.within else layer.output.node: layer for layer in reversed(list(known))}
        for node in (node for node in graph.order if node.op not in SHAPE_OPS):
            if layer := ending.get(node):
                inputs = node.inputs if layer.within else layer.inputs
                state = self._past_layer(layer, next(filter(None, map(self._states.get, inputs)), None))
            else:
                state = self._past(node)
            self._states.update(dict.fromkeys(node.outputs, state))

    def _note(self, orders: dict[str, FeatureOrder], layers: Iterable[Layer], order: FeatureOrder | None) -> None:
        for key in (key for layer in layers for key in layer.keys) if order else ():
            assert order is not None
            orders[key] = order if orders.get(key, order) == order else FeatureOrder(UNKNOWN, 0)

    def _past_layer(self, layer: Layer, state: _State) -> _State:
        if layer.kind.endswith("convolution"):
            if isinstance(state, _Features) and state.axes:
                self._note(self.gives, state.layers, _unfolded(state, layer))
            picture: _State = _Picture(_axes_of(layer.node), _channels(layer, "O"), not is_channels_first(layer.node))
            # A transposition or a reshape may lie before the bias.
            return self._past_all(layer.nodes[layer.nodes.index(layer.node) + 1 :], layer.node, picture)
        is_norm = "norm" in layer.kind
        if isinstance(state, _Picture):
            is_flat = state.axes is None or len(state.axes[-1]) > 1
            self._note(self.takes, [layer], state.order if is_flat or not is_norm else None)
            has_pixels = is_norm and len(layer.weights[0].weight.shape) > 1
            if has_pixels and state.axes and state.axes[-1] != "c":
                self._note(self.takes, [layer], FeatureOrder(UNKNOWN, 0))
        elif state and not state.axes and not is_norm:
            self._fed_by.append((layer, state.layers[0]))
        if not is_norm:
            return _Features((layer,)) if layer.kind == "dense" else None
        if isinstance(state, _Features) and not state.axes:
            return state._replace(layers=(*state.layers, layer))
        return state

    def _past_all(self, nodes: Sequence[Node], start: Node, state: _State) -> _State:
        self._states.update(dict.fromkeys(start.outputs, state))
        for node in nodes:
            state = self._past(node)
            self._states.update(dict.fromkeys(node.outputs, state))
        return state

    def _past(self, node: Node) -> _State:
        states = [state for value in node.inputs if (state := self._states.get(value))]
        keeps_axes = node.op in _KEEPING or has(node, Trait.ELEMENTWISE | Trait.PASSES | Trait.ROUTES)
        if pictures := [state for state in states if isinstance(state, _Picture)]:
            # What is broadcast, such as a mean for each channel, has fewer letters.
            largest = max(pictures, key=lambda picture: (len("".join(picture.axes or ())), picture.channels))
            return largest if keeps_axes else self._picture_past(node, largest, pictures)
        features = next((state for state in states if isinstance(state, _Features)), None)
        return features if keeps_axes or features is None else self._features_past(node, features)

    def _order_in(self, transpose: Node, rank: int) -> list[int] | None:
        """PyTorch's `transpose` names two axes."""
        if swapped := transpose.attrs.get("swapped"):
            order, (a, b) = list(range(rank)), (axis % rank for axis in swapped)
            order[a], order[b] = b, a
            return order
        found = transpose.attrs.get("order") or self._evaluator.integers(transpose.inputs[-1]) or []
        return [axis % rank for axis in found] if len(found) == rank else None

    def _picture_past(self, node: Node, picture: _Picture, pictures: Sequence[_Picture]) -> _State:
        axes, attrs = picture.axes, node.attrs
        if node.op == "ConcatV2":
            return _joined(node, picture, pictures)
        if node.op == "Transpose":
            order = axes and self._order_in(node, len(axes))
            return _Picture(tuple(axes[axis] for axis in order) if axes and order else None, picture.channels, False)
        if axes is None:
            return picture
        new: tuple[str, ...] | None = None
        if node.op == GLOBAL_POOL:
            new = (*axes[:2], *[""] * len(axes[2:]))
        elif node.op == "Reshape" and (merged := _merged_by(node, len(axes))):
            new = (*axes[: merged.start], "".join(axes[merged]), *axes[merged.stop :])
        elif node.op in ("Squeeze", "Mean", "Max", "Sum") and (dims := attrs.get("squeeze_dims")):
            gone = {axis % len(axes) for axis in dims}
            emptied = tuple("" if axis in gone else letters for axis, letters in enumerate(axes))
            new = emptied if attrs.get("keep_dims") else tuple(a for axis, a in enumerate(axes) if axis not in gone)
        return picture._replace(axes=new or None)

    def _features_past(self, node: Node, features: _Features) -> _State:
        if node.op == "Reshape" and (rank := rank_of(node.outputs[0]) or 0) > 2:
            return _Features(features.layers, tuple(range(rank)), node.outputs[0].shape or ())
        if node.op == "Transpose" and features.axes and (order := self._order_in(node, len(features.axes))):
            return features._replace(axes=tuple(features.axes[axis] for axis in order))
        return features._replace(is_joined=True) if node.op == "ConcatV2" and features.axes else None


def _merged_by(reshape: Node, rank: int) -> slice | None:
    """The axes that become one. Where only the result's rank is known, they are the last."""
    if span := reshape.attrs.get("merged"):
        return slice(span[0] % rank, span[1] % rank + 1)
    new = rank_of(reshape.outputs[0])
    return slice(new - 1, rank) if new and (new < rank or new == 2) else None


def _joined(concat: Node, picture: _Picture, pictures: Sequence[_Picture]) -> _State:
    channels, axis = sum(each.channels for each in pictures), concat.attrs.get("axis")
    if all(each.stays_last for each in pictures):
        is_whole = picture.axes and picture.axes[-1] == "c" and len(picture.axes) > 2
        return _Picture(picture.axes if is_whole else None, channels, True)
    if picture.axes and axis is not None and all(each.axes == picture.axes for each in pictures):
        letters = picture.axes[axis % len(picture.axes)]
        if "c" not in letters:
            return picture
        if letters.startswith("c") and letters != "c" and len(pictures) > 1:  # the source would join them whole
            return _Picture(None, channels, False)
        if len(pictures) == len(concat.inputs):
            return picture._replace(channels=channels)
        if len(picture.axes) > 2:
            return picture._replace(channels=0)
    orders = {order.place for each in pictures if (order := each.order)}
    return _Picture(None, channels, orders <= {LAST})


def _unfolded(features: _Features, convolution: Layer) -> FeatureOrder | None:
    """The order in which a reshape dealt the features out to the axes of this convolution."""
    axes = _axes_of(convolution.node)
    if len(axes) != len(features.axes):
        return None
    letters = dict(zip(features.axes, axes, strict=True))
    stated = features.sizes[features.axes[axes.index("c")]] or 0
    channels = stated if stated > 0 or features.is_joined else _channels(convolution, "I")
    return _order_of("".join(letters[axis] for axis in range(1, len(axes))), max(channels, 0))
