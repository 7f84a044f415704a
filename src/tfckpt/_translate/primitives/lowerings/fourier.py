"""Fourier transforms, and the spectrogram and the MFCC features of TensorFlow's speech models."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._graph.shapes import inverse
from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.lower import Complex
from tfckpt._translate.primitives.lowerings.reshaping import flipped
from tfckpt._translate.primitives.operand import Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers

#: Windows and filter banks are worked out here, so their sizes are not believed beyond this.
_LONGEST_WINDOW, _MOST_FILTERS = 1 << 20, 4096


def _fitted(x: Operand, axis: int, length: Size) -> Operand:
    """Cut, or padded with zeros, to this length."""
    size = x.size(axis)
    if same(size, length):
        return x
    missing = x.build.maximum(length - size, 0)
    x = x.padded([(0, missing if other == range(x.rank)[axis] else 0) for other in range(x.rank)])
    return x if isinstance(missing, int) and missing else x.sliced((axis, 0, length))


def _transformed(parts: tuple[Operand, ...], axis: int = -1, backwards: bool = False) -> Complex:
    """The transform of a real and an imaginary part. Of a real part alone, it gives the first half and one more."""
    build, rank = parts[0].build, parts[0].rank
    order = [*(other for other in range(rank) if other != range(rank)[axis]), range(rank)[axis]]
    parts = tuple(x.transposed(order) for x in parts)
    *outer, length = parts[0].sizes()
    rows = build.stack(parts, -1).reshaped([-1, length, len(parts)])
    result = build.op("DFT", rows, inverse=int(backwards), onesided=int(len(parts) == 1))
    result = result.reshaped([*outer, length // 2 + 1 if len(parts) == 1 else length, 2])
    return Complex(*(result.take(part, -1).transposed(inverse(order)) for part in (0, 1)))


def _axes(node: Node) -> range:
    return range(-int(node.op[-2]) if node.op.endswith("D") else -1, 0)


@lowers("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", takes_anything=True)
def _complex_transform(build: OpBuilder, node: Node, x: Complex) -> Complex:
    for axis in _axes(node):
        x = _transformed(x, axis, backwards=node.op.startswith("I"))
    return x


@lowers("RFFT RFFT2D RFFT3D")
def _real_transform(build: OpBuilder, node: Node, x: Operand, lengths: Operand) -> Complex:
    axes = _axes(node)
    for axis, length in zip(axes, lengths.known((len(axes),)).numbers(), strict=True):
        x = _fitted(x, axis, length)
    result = _transformed((x,))
    for axis in axes[:-1]:
        result = _transformed(result, axis)
    return result


@lowers("IRFFT IRFFT2D IRFFT3D", takes_anything=True)
def _back_to_real(build: OpBuilder, node: Node, x: Complex, lengths: Operand) -> Operand:
    axes = _axes(node)
    *others, length = lengths.known((len(axes),)).numbers()
    for axis, size in zip(axes, others, strict=False):
        x = _transformed(tuple(_fitted(part, axis, size) for part in x), axis, backwards=True)
    half = [_fitted(part, -1, length // 2 + 1) for part in x]
    mirrored = [flipped(part.sliced((-1, 1, (length + 1) // 2)), [-1]) for part in half]
    whole = build.concat([half[0], mirrored[0]], -1), build.concat([half[1], -mirrored[1]], -1)
    return _transformed(whole, backwards=True).real.cast(node.attrs.get("Treal", FLOAT32))


@lowers("AudioSpectrogram")
def _spectrogram(build: OpBuilder, node: Node, samples: Operand) -> Operand:
    """It works in float64, as TensorFlow does: the logarithm that usually follows would show the rounding."""
    size, stride = node.attrs["window_size"], node.attrs["stride"]
    if size > _LONGEST_WINDOW:
        raise Untranslatable(f"with a window of more than {_LONGEST_WINDOW:,} samples")
    count = build.maximum(samples.known((None, None)).size(0) - size + stride, 0) // stride
    positions = (build.range(count) * stride).unsqueezed([1]) + build.range(size)
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    frames = samples.transposed([1, 0]).cast(FLOAT64).take(positions, 1) * build.constant(window)
    real, imaginary = _transformed((_fitted(frames, -1, 1 << (size - 1).bit_length()),))
    power = (real * real + imaginary * imaginary).cast(FLOAT32)
    return power if node.attrs["magnitude_squared"] else power.apply("Sqrt")


def _mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)


@lowers("Mfcc")
def _mfcc(build: OpBuilder, node: Node, power: Operand, rate: Operand) -> Operand:
    """Triangular filters at even steps of the mel scale, a logarithm, and a cosine transform."""
    low, high = node.attrs["lower_frequency_limit"], node.attrs["upper_frequency_limit"]
    filters, count = node.attrs["filterbank_channel_count"], node.attrs["dct_coefficient_count"]
    if max(filters, count) > _MOST_FILTERS:
        raise Untranslatable(f"with more than {_MOST_FILTERS:,} filters")
    size = power.known((None,) * 3).size(2)
    bins, bin_width = build.range(size).cast(FLOAT64), rate.cast(FLOAT64) / 2 / build.tensor(size - 1).cast(FLOAT64)
    used = (bins >= (low / bin_width + 1.5).apply("Floor")) & (bins <= high / bin_width)
    spacing = (_mel(high) - _mel(low)) / (filters + 1)
    centres = build.constant(_mel(low) + spacing * np.arange(1, filters + 1))
    mels = ((bins * bin_width / 700 + 1).apply("Log") * 1127).unsqueezed([1])
    bank = build.where(used.unsqueezed([1]), (1 - (mels - centres).apply("Abs") / spacing).apply("Max", 0), 0)
    energies = build.op("MatMul", power.apply("Sqrt"), bank.cast(FLOAT32)).apply("Max", 1e-12).apply("Log")
    cosines = np.cos(np.pi / filters * np.outer(np.arange(filters) + 0.5, np.arange(count))) * math.sqrt(2 / filters)
    return build.op("MatMul", energies, build.constant(cosines, FLOAT32))
