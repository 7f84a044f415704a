"""Layers that only move, repeat, pad or crop values."""

from __future__ import annotations

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank, integers, known_rank
from tfckpt._readers.keras.catalog import LayerClass
from tfckpt._readers.keras.layers.images import as_before_resizing, extent_of, resize


@LayerClass("Flatten", "data_format")
def flatten(build: LayerBuilder, x: Value) -> Value:
    if build.channels_first and known_rank(x) > 1:
        x = build.move_axis(x, 1, -1)
    return x if rank_of(x) == 2 else build.reshape(x, [build.size(x, 0), -1])


@LayerClass("Reshape", "target_shape!")
def reshape(build: LayerBuilder, x: Value) -> Value:
    return build.reshape(x, [build.size(x, 0), *integers(build.options["target_shape"])])


@LayerClass("Permute", "dims!")
def permute(build: LayerBuilder, x: Value) -> Value:
    order = [0, *integers(build.options["dims"])]
    if sorted(order) != list(range(len(order))):
        raise ValueError("the dims are no permutation")
    return build.transpose(expect_rank(x, len(order)), order)


@LayerClass("RepeatVector", "n!")
def repeat_vector(build: LayerBuilder, x: Value) -> Value:
    return build.op("Tile", build.op("ExpandDims", expect_rank(x, 2), 1), integers([1, build.options["n"], 1]))


def margins(build: LayerBuilder, option: str) -> list[list[int]]:
    """A padding or a cropping, as a pair for each axis of the input."""
    stated, spatial = build.options[option], build.dimensions
    if isinstance(stated, int) or (spatial == 1 and isinstance(stated[0], int)):
        stated = [stated] * spatial
    pairs = [(integers(item) * 2)[:2] for item in stated]
    if len(pairs) != spatial:
        raise ValueError(f"{option} has {len(pairs)} pairs")
    return [[0, 0], [0, 0], *pairs] if build.channels_first else [[0, 0], *pairs, [0, 0]]


@LayerClass("ZeroPaddingND", "padding! data_format")
def zero_padding(build: LayerBuilder, x: Value) -> Value:
    return build.op("Pad", expect_rank(x, build.dimensions + 2), margins(build, "padding"))


@LayerClass("CroppingND", "cropping! data_format")
def cropping(build: LayerBuilder, x: Value) -> Value:
    kept = [slice(before or None, -after or None) for before, after in margins(build, "cropping")]
    return build.slice(expect_rank(x, build.dimensions + 2), *kept)


def repeat(build: LayerBuilder, x: Value, times: int | Value, axis: int) -> Value:
    """Each element along the axis, several times in a row."""
    sizes = build.sizes(x)
    axis = range(len(sizes))[axis]
    multiples = [times if place == axis + 1 else 1 for place in range(len(sizes) + 1)]
    tiled = build.op("Tile", build.op("ExpandDims", x, axis + 1), build.vector(multiples))
    sizes[axis] = build.op("Mul", sizes[axis], times)
    return build.reshape(tiled, sizes)


def enlarge(build: LayerBuilder, x: Value, factors: list[int], method: str) -> Value:
    """Pictures with their channels last."""
    size = build.op("Mul", extent_of(build, x), factors)
    # Standalone Keras lines up the pixels' corners. For the nearest pixel, that makes no difference.
    y = resize(build, x, size, method, centres=method != "nearest" and not build.release.standalone)
    return as_before_resizing(build, y, x)


@LayerClass("UpSampling1D UpSampling3D", "size! data_format", retired='interpolation="nearest"')
@LayerClass("UpSampling2D", 'size! data_format interpolation="nearest"')
def up_sampling(build: LayerBuilder, x: Value) -> Value:
    x, factors = build.to_channels_last(x), build.per_axis("size")
    if build.dimensions == 2:
        return build.from_channels_last(enlarge(build, x, factors, build.options["interpolation"]))
    for axis, factor in enumerate(factors, 1):
        x = repeat(build, x, factor, axis) if factor != 1 else x
    return build.from_channels_last(x)
