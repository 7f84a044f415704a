"""The spectrogram and the MFCC features of TensorFlow's speech models."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.fourier import fitted, transformed
from tfckpt._translate.onnx.op_types import FLOAT32, FLOAT64
from tfckpt._translate.onnx.table import Untranslatable, lowers
from tfckpt._translate.onnx.tensor import Operand

#: Windows and filter banks are worked out here, so their sizes are not believed beyond this.
_LONGEST_WINDOW, _MOST_FILTERS = 1 << 20, 4096


@lowers("AudioSpectrogram")
def _spectrogram(build: OnnxBuilder, node: Node, samples: Operand) -> Operand:
    """It works in float64, as TensorFlow does: the logarithm that usually follows would show the rounding."""
    size, stride = node.attrs["window_size"], node.attrs["stride"]
    if size > _LONGEST_WINDOW:
        raise Untranslatable(f"with a window of more than {_LONGEST_WINDOW:,} samples")
    count = build.maximum(samples.known((None, None)).size(0) - size + stride, 0) // stride
    positions = (build.range(count) * stride).unsqueezed([1]) + build.range(size)
    window = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    frames = samples.transposed([1, 0]).cast(FLOAT64).take(positions, 1) * build.constant(window)
    real, imaginary = transformed((fitted(frames, -1, 1 << (size - 1).bit_length()),))
    power = (real * real + imaginary * imaginary).cast(FLOAT32)
    return power if node.attrs["magnitude_squared"] else power.apply("Sqrt")


def _mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)


@lowers("Mfcc")
def _mfcc(build: OnnxBuilder, node: Node, power: Operand, rate: Operand) -> Operand:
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
