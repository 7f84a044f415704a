"""Ops on pictures and sound: decoding, scaling, moving pixels between axes, and picking boxes."""

from __future__ import annotations

from tfckpt._graph.ops.convolution import channel_axis, slide
from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, replaced, unknown


@describe("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea ResizeNearestNeighborGrad ScaleAndTranslate")
def _resize_image(op: Op) -> Output:
    batch, *extents, channels = op.shape(0, 4)
    op.mixes([*extents, *op.cells(1, 2)], Mixing.ORDERED)
    return (batch, *op.cells(1, 2), channels)


@describe("ResizeBilinearGrad ResizeBicubicGrad")
def _resize_gradient(op: Op) -> Output:
    op.tie(op.shape(0, 4)[3], op.shape(1, 4)[3])
    return op.shape(1, 4)


@describe("CropAndResize")
def _crop_and_resize(op: Op) -> Output:
    batch, *extents, channels = op.shape(0, 4)
    op.looks_up(batch, 2)
    op.mixes(extents, Mixing.ORDERED)
    op.pin(op.shape(1, 2)[1:], "takes the entries as the corners of a box")
    return (op.tie(op.shape(1, 2)[0], *op.shape(2, 1)), *op.cells(3, 2), channels)


@describe("ImageProjectiveTransform ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def _warp(op: Op) -> Output:
    batch, *extents, channels = op.shape(0, 4)
    op.mixes(extents, Mixing.ORDERED)
    op.pin(op.shape(1, 2)[1:], "takes the entries as a transformation")
    batches = op.broadcast((batch,), op.shape(1, 2)[:1]) or ()
    sizes = op.cells(2, 2) if op.inputs[2:] else extents
    return (*batches, *sizes, channels)


@describe("Resampler Addons>Resampler")
def _resample(op: Op) -> Output:
    (pictures, *extents, channels), (batch, *points, coordinates) = op.shape(0, 4), op.shape(1)
    op.mixes(extents, Mixing.ORDERED)
    op.pin([coordinates], "takes the entries as coordinates")
    return (op.tie(pictures, batch), *points, channels)


@describe("RandomCrop", Trait.RANDOM)
def _random_crop(op: Op) -> Output:
    return (*op.cells(1, 2), op.shape(0, 3)[2])


@describe("DepthToSpace SpaceToDepth")
def _move_blocks(op: Op) -> Output:
    shape, block, channel = op.shape(0, 4), op.attr("block_size"), channel_axis(op, 4)
    area = op.fixed(block * block, "moves blocks of a fixed size")
    if op.kind == "SpaceToDepth":
        depth = op.product(area, shape[channel], free=shape[channel])
    else:
        size = shape[channel].size
        depth = Dim(None if size is None else size // (block * block))
        op.tie(shape[channel], op.product(area, depth, free=depth))
    result = list(replaced(shape, channel, depth))
    for axis in (axis for axis in (1, 2, 3) if axis != channel):
        op.mixes([shape[axis]], Mixing.ORDERED)
        if op.kind == "SpaceToDepth":
            op.require(lambda size: size % block == 0, shape[axis], why=f"needs a size that is a multiple of {block}")
            result[axis] = op.formula(lambda size: size // block, shape[axis])
        else:
            result[axis] = op.formula(lambda size: size * block, shape[axis])
    return tuple(result)


@describe("ExtractImagePatches")
def _patches(op: Op) -> Output:
    image, spans = op.shape(0, 4), op.attr("ksizes")
    places = [slide(op, axis, image[axis], Dim(spans[axis]), op.attr("strides")[axis]) for axis in (1, 2)]
    return (image[0], *places, op.product(op.fixed(spans[1] * spans[2]), image[3], free=image[3]))


@describe("RGBToHSV HSVToRGB AdjustHue AdjustSaturation")
def _colours(op: Op) -> Output:
    op.pin((op.inputs[0].shape or ())[-1:], "takes the axis as three colours")
    return op.inputs[0].shape


@describe("AdjustContrastv2")
def _contrast(op: Op) -> Output:
    op.mixes((op.inputs[0].shape or ())[-3:-1], Mixing.POOLED)
    return op.inputs[0].shape


@describe("DecodeJpeg DecodePng DecodeBmp DecodeAndCropJpeg")
def _decode_image(op: Op) -> Output:
    return (Dim(), Dim(), op.fixed(op.attr("channels") or None))


@describe("ImageSummary EncodePng EncodeJpeg")
def _encode_image(op: Op) -> Output:
    image = op.shape(1, 4) if op.kind == "ImageSummary" else op.shape(0)
    why = "draws the axis as colours, so it must have 1, 3 or 4 entries"
    op.require(lambda count: count in (1, 3, 4), image[-1], why=why)
    return image[:-3] if op.kind == "EncodePng" else ()


@describe("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _suppress(op: Op) -> list[Output]:
    boxes, corners = op.shape(0, 2)
    op.pin([corners], "takes the entries as the corners of a box")
    op.mixes([op.tie(boxes, *op.shape(1, 1))], Mixing.ORDERED)
    chosen = (op.cell(2),) if op.attr("pad_to_max_output_size") else unknown(1)
    return [chosen, chosen, ()] if op.kind.endswith("V5") else [chosen, ()]


@describe("CombinedNonMaxSuppression")
def _suppress_by_class(op: Op) -> list[Output]:
    boxes, scores = op.shape(0, 4), op.shape(1, 3)
    batch, count = op.tie(boxes[0], scores[0]), Dim() if op.attr("pad_per_class") else op.cell(3)
    op.mixes([op.tie(boxes[1], scores[1]), scores[2]], Mixing.ORDERED)
    op.broadcast(boxes[2:3], scores[2:])
    op.pin(boxes[3:], "takes the entries as the corners of a box")
    return [(batch, count, op.fixed(4)), (batch, count), (batch, count), (batch,)]


@describe("DecodeWav")
def _decode_wav(op: Op) -> list[Output]:
    wanted = (op.attr("desired_samples"), op.attr("desired_channels"))
    return [tuple(op.fixed(None if size < 0 else size) for size in wanted), ()]


@describe("AudioSpectrogram")
def _spectrogram(op: Op) -> Output:
    (samples, channels), window, stride = op.shape(0, 2), op.attr("window_size"), op.attr("stride")
    op.mixes([samples], Mixing.ORDERED)
    frames = op.formula(lambda size: max(0, 1 + (size - window) // stride), samples)
    return (channels, frames, op.fixed((1 << (window - 1).bit_length()) // 2 + 1))


@describe("Mfcc")
def _mfcc(op: Op) -> Output:
    channels, frames, bins = op.shape(0, 3)
    op.mixes([bins], Mixing.ORDERED)
    return (channels, frames, op.fixed(op.attr("dct_coefficient_count")))
