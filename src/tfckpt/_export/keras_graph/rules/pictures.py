"""Resizing pictures, and moving their pixels to the channels and back. The channels are last."""

from __future__ import annotations

from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import as_array, elementwise
from tfckpt._export.keras_graph.sizes import Length, divided
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable


def _shrunk(walk: GraphWalk, size: Length, factor: int) -> Length:
    if (result := rulers.quotient(walk, size, factor)) is None:
        raise Untranslatable("on a picture whose size is computed as the model runs")
    return result


@writes("DepthToSpace")
def _depth_to_space(walk: GraphWalk, node: Node, x: Item) -> Item:
    block, (batch, height, width, channels) = node.attrs["blocksize"], x.shape
    depth = _shrunk(walk, channels, block * block)
    blocks = arrays.transposed(
        walk, arrays.reshaped(walk, x, [batch, height, width, block, block * depth]), [0, 1, 3, 2, 4]
    )
    return arrays.reshaped(walk, blocks, [batch, height * block, width * block, depth])


@writes("SpaceToDepth")
def _space_to_depth(walk: GraphWalk, node: Node, x: Item) -> Item:
    block, (batch, *lengths, channels) = node.attrs["blocksize"], x.shape
    height, width = (_shrunk(walk, length, block) for length in lengths)
    blocks = arrays.transposed(
        walk, arrays.reshaped(walk, x, [batch, height, block, width, block * channels]), [0, 1, 3, 2, 4]
    )
    return arrays.reshaped(walk, blocks, [batch, height, width, block * block * channels])


@writes("Resize")
def _resize(walk: GraphWalk, node: Node, x: Item, _: None, scales: Item | None, *sizes: Item) -> Item:
    """The scales and the sizes are in the order of batch, channels, height and width."""
    corners = node.attrs["coordinate_transformation_mode"]
    factors = None if scales is None else [int(factor) for factor in walk.fixed(scales, "scale")[2:]]
    if factors is None:
        lengths = walk.sizes(node.inputs[3])[2:]
    else:
        lengths = [length * factor for length, factor in zip(x.shape[1:3], factors, strict=True)]
    if factors is None:
        ratios = [divided(length, old) for length, old in zip(lengths, x.shape[1:3], strict=True)]
        factors = [ratio for ratio in ratios if isinstance(ratio, int) and ratio > 0]
    shape, options = [x.shape[0], *lengths, x.shape[3]], {"data_format": "channels_last"}
    if node.attrs["mode"] == "nearest":
        return walk.layer("UpSampling2D", "up_sampling", x, shape, size=factors, interpolation="nearest", **options)
    if corners == "half_pixel" and len(factors) == 2:
        return walk.layer("UpSampling2D", "up_sampling", x, shape, size=factors, interpolation="bilinear", **options)
    if corners == "half_pixel" and all(isinstance(length, int) for length in lengths):
        return walk.layer(
            "Resizing", "resize", x, shape, height=lengths[0], width=lengths[1], interpolation="bilinear", **options
        )
    for axis, length in enumerate(lengths, 1):
        x = _interpolated(walk, x, axis, length, corners)
    return x


def _interpolated(walk: GraphWalk, x: Item, axis: int, length: Length, corners: str) -> Item:
    """Keras has only TensorFlow 2's way, and only to a fixed size."""

    def number(size: Length) -> Item:
        return arrays.cast(walk, as_array(size), np.float32)

    old, steps = x.shape[axis], arrays.cast(walk, rulers.positions(walk, length), np.float32)
    if corners == "align_corners":
        scale = elementwise(walk, "Divide", number(old - 1), elementwise(walk, "Maximum", number(length - 1), 1))
    else:
        scale = elementwise(walk, "Divide", number(old), number(length))
    if corners == "half_pixel":
        centres = elementwise(walk, "Multiply", elementwise(walk, "Add", steps, 0.5), scale)
        places = elementwise(walk, "Maximum", elementwise(walk, "Subtract", centres, 0.5), 0)
    else:
        places = elementwise(walk, "Multiply", steps, scale)
    floor = elementwise(walk, "Floor", places)
    lower = elementwise(walk, "Minimum", arrays.cast(walk, floor, np.int32), old - 1)
    upper = elementwise(walk, "Minimum", elementwise(walk, "Add", lower, 1), old - 1)
    first, second = (arrays.taken(walk, x, each, axis) for each in (lower, upper))
    share = arrays.along(walk, elementwise(walk, "Subtract", places, floor), axis, x.ndim)
    return elementwise(
        walk, "Add", first, elementwise(walk, "Multiply", elementwise(walk, "Subtract", second, first), share)
    )
