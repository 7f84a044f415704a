"""Dense layers and norms. Each is written as operations if it cannot hold its weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfckpt._export.keras.calls import NewLayer, layer
from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.activations import activation_after
from tfckpt._export.keras_graph.rules.arithmetic import product
from tfckpt._export.keras_graph.rules.attention import multi_head
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, as_typed
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.layers import LAYER
from tfckpt._storage.tensors.data import Data, Reshaped


def holder(
    walk: GraphWalk, node: Node, kind: str, weights: Sequence[Unread], data: Sequence[Data] = (), **config: Any
) -> NewLayer:
    """The layer that the primitive is a call of. `data` has its weights, if those have other shapes."""

    def make() -> NewLayer:
        options = {"trainable": any(map(walk.homes.trains, weights)), "dtype": "float32", **config}
        new = layer(kind, walk.homes.name_of(node, (weights or [Unread(node.inputs[1].node)])[0]), **options)
        new.weights = {f"vars/{place}": own for place, own in enumerate(data or [w.as_float32 for w in weights])}
        return new

    return walk.homes.shared(node, make)


def with_channels(walk: GraphWalk, x: Item | Unread, axis: int, size: int) -> NewTensor:
    """Keras has to know how many there are."""
    tensor = walk.tensor(walk.item(x))
    source, axis = tensor.keras.call.layer, range(tensor.ndim)[axis]
    if source.kind == "InputLayer" and source.config["batch_shape"][axis] in (None, size):
        source.config["batch_shape"][axis] = size
        return replace(tensor, shape=(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]))
    return arrays.pinned(walk, tensor, axis, size)


@writes("_Linear", takes_unread=True)
def _dense(walk: GraphWalk, node: Node, x: Any, kernel: Any, *bias: Any) -> Item:
    if (attended := multi_head(walk, node)) is not None:
        return attended
    if not walk.homes.holds(node):
        result = product(walk, walk.item(x), walk.item(kernel))
        return elementwise(walk, "Add", result, walk.item(bias[0])) if bias else result
    (width, units), activation = kernel.data.shape, activation_after(walk, node)
    new = holder(walk, node, "Dense", [kernel, *bias], units=units, activation=activation.name, use_bias=bool(bias))
    x = with_channels(walk, x, -1, width)
    rows = arrays.unsqueezed(walk, x, [0] * (x.ndim < 2))
    result = arrays.squeezed(walk, walk.call(new, [rows], [*rows.shape[:-1], units], "float32"), [0] * (x.ndim < 2))
    walk.absorb(activation.nodes, result)
    return result


@writes("PRelu", takes_unread=True)
def _rectifier(walk: GraphWalk, node: Node, x: Any, slopes: Unread) -> Item:
    x = walk.item(x)
    sizes = (1,) * (x.ndim - len(slopes.data.shape)) + slopes.data.shape
    if x.ndim < 2 or sizes[0] != 1 or not walk.homes.holds(node):
        below = elementwise(walk, "Multiply", x, walk.item(slopes))
        return elementwise(walk, "Where", elementwise(walk, "Greater", x, 0), x, below)
    shared = [axis for axis in range(1, x.ndim) if sizes[axis] == 1]
    for axis in (axis for axis in range(1, x.ndim) if axis not in shared):
        x = with_channels(walk, x, axis, sizes[axis])
    new = holder(walk, node, "PReLU", [slopes], [Reshaped(slopes.as_float32, sizes[1:])], shared_axes=shared or None)
    return walk.call(new, [x], x.shape, "float32")


def _affine(scale: Unread, offset: Unread) -> tuple[list[Unread], dict[str, Any]]:
    """A norm's scale and offset, but for those that were made up and change nothing."""
    has = [
        weight.is_models_own or bool((weight.data.load() != idle).any()) for weight, idle in ((scale, 1), (offset, 0))
    ]
    return [weight for weight, is_kept in zip((scale, offset), has, strict=True) if is_kept], {
        "scale": has[0],
        "center": has[1],
    }


def _normalised(walk: GraphWalk, centred: Item, variance: Item, scale: Item, offset: Item, epsilon: float) -> Item:
    factor = elementwise(walk, "Multiply", walk.op("Rsqrt", elementwise(walk, "Add", variance, epsilon)), scale)
    return elementwise(walk, "Add", elementwise(walk, "Multiply", centred, factor), offset)


@writes("BatchNormalization", takes_unread=True)
def _batch_norm(walk: GraphWalk, node: Node, x: Any, *weights: Any) -> Item:
    """In Keras, a batch norm that trains also goes by the batch, and a frozen one does not."""
    axis, epsilon, tag = node.attrs["axis"], as_typed(node.attrs["epsilon"]), node.attrs.get(LAYER)
    if walk.homes.holds(node):
        affine, options = _affine(*weights[:2])
        learns = any(map(walk.homes.trains, affine))
        switches = tag is not None and tag.switches and (learns or (not affine and tag.trainable))
        if switches or not learns:
            momentum = node.attrs.get("_momentum")
            options |= {"axis": axis, "epsilon": epsilon, "momentum": 0.99 if momentum is None else as_typed(momentum)}
            new = holder(walk, node, "BatchNormalization", [*affine, *weights[2:]], trainable=switches, **options)
            x = with_channels(walk, x, axis, weights[2].data.size)
            result = walk.call(new, [x], x.shape, "float32")
            walk.switching.append(result.keras.call)
            return result
    scale, offset, mean, variance = (arrays.along(walk, walk.item(weight), 0, -axis) for weight in weights)
    return _normalised(walk, elementwise(walk, "Subtract", walk.item(x), mean), variance, scale, offset, epsilon)


@writes("LayerNormalization", takes_unread=True)
def _layer_norm(walk: GraphWalk, node: Node, x: Any, scale: Any, offset: Any) -> Item:
    x, epsilon = walk.item(x), as_typed(node.attrs["epsilon"])
    axes = range(range(x.ndim)[node.attrs["axis"]] - x.ndim, 0)
    if not walk.homes.holds(node):
        centred = elementwise(walk, "Subtract", x, arrays.reduced(walk, "Mean", x, axes, keep=True))
        variance = arrays.reduced(walk, "Mean", elementwise(walk, "Square", centred), axes, keep=True)
        return _normalised(walk, centred, variance, walk.item(scale), walk.item(offset), epsilon)
    affine, options = _affine(scale, offset)
    for axis, size in zip(axes, scale.data.shape, strict=True):
        x = with_channels(walk, x, axis, size)
    new = holder(walk, node, "LayerNormalization", affine, axis=list(axes), epsilon=epsilon, **options)
    return walk.call(new, [x], x.shape, "float32")
