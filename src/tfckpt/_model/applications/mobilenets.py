"""The shapes of the MobileNets' weights. They depend on `alpha`, which may be any number, so no table can list them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial

from tfckpt._model.applications.table import signature
from tfckpt._storage.tensors.regions import Shape


class Convolution(Enum):
    """A batch norm follows each convolution that has no bias."""

    PLAIN = auto()
    DEPTHWISE = auto()
    BIASED = auto()

    def signatures(self, kernel: Shape) -> list[str]:
        width = kernel[2] * kernel[3] if self is Convolution.DEPTHWISE else kernel[3]
        if self is Convolution.BIASED:
            return [signature([kernel, (width,)])]
        return [signature([kernel]), signature([(width,)] * 4)]


Kernels = Iterator[tuple[Shape, Convolution]]

#: The round ones come first. The others are all that MobileNet's widths can tell apart.
ALPHAS = (*(n / 20 for n in range(1, 61)), *(n / 100 for n in range(1, 301)), *(n / 1024 for n in range(32, 2049)))

_V1 = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)
_V2 = (16, 24, 24, 32, 32, 32, *[64] * 4, *[96] * 3, *[160] * 3, 320)
#: For each block: its expansion, its filters, its kernel's side, and whether it squeezes and excites.
_V3_SMALL = (
    *[(1, 16, 3, True), (72 / 16, 24, 3, False), (88 / 24, 24, 3, False)],
    *[(4, 40, 5, True), (6, 40, 5, True), (6, 40, 5, True), (3, 48, 5, True), (3, 48, 5, True)],
    *[(6, 96, 5, True)] * 3,
)
_V3_LARGE = (
    *[(1, 16, 3, False), (4, 24, 3, False), (3, 24, 3, False)],
    *[(3, 40, 5, True)] * 3,
    *[(6, 80, 3, False), (2.5, 80, 3, False), (2.3, 80, 3, False), (2.3, 80, 3, False)],
    *[(6, 112, 3, True)] * 2,
    *[(6, 160, 5, True)] * 3,
)


def _rounded(width: float) -> int:
    """To the nearest multiple of 8, but never down by more than a tenth."""
    nearest = max(8, int(width + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * width else nearest


def _v1(channels: int, alpha: float, depth_multiplier: int = 1) -> Kernels:
    width = int(32 * alpha)
    yield (3, 3, channels, width), Convolution.PLAIN
    for filters in _V1:
        yield (3, 3, width, depth_multiplier), Convolution.DEPTHWISE
        yield (1, 1, width * depth_multiplier, int(filters * alpha)), Convolution.PLAIN
        width = int(filters * alpha)


def _v2(channels: int, alpha: float) -> Kernels:
    width = _rounded(32 * alpha)
    yield (3, 3, channels, width), Convolution.PLAIN
    for block, filters in enumerate(_V2):
        inner = 6 * width if block else width
        if block:
            yield (1, 1, width, inner), Convolution.PLAIN
        width = _rounded(int(filters * alpha))
        yield (3, 3, inner, 1), Convolution.DEPTHWISE
        yield (1, 1, inner, width), Convolution.PLAIN
    yield (1, 1, width, _rounded(1280 * max(alpha, 1))), Convolution.PLAIN


def _v3(
    blocks: tuple[tuple[float, int, int, bool], ...], channels: int, alpha: float, minimalistic: bool = False
) -> Kernels:
    width = 16
    yield (3, 3, channels, width), Convolution.PLAIN
    for block, (expansion, filters, full_side, squeezes) in enumerate(blocks):
        inner, side = _rounded(width * expansion), 3 if minimalistic else full_side
        if block:
            yield (1, 1, width, inner), Convolution.PLAIN
        yield (side, side, inner, 1), Convolution.DEPTHWISE
        if squeezes and not minimalistic:
            yield (1, 1, inner, _rounded(inner / 4)), Convolution.BIASED
            yield (1, 1, _rounded(inner / 4), inner), Convolution.BIASED
        width = _rounded(filters * alpha)
        yield (1, 1, inner, width), Convolution.PLAIN
    yield (1, 1, width, _rounded(6 * width)), Convolution.PLAIN


#: Each takes the picture's channels, and then the arguments of the function in keras.applications.
SCALED: dict[str, Callable[..., Kernels]] = {
    "MobileNet": _v1,
    "MobileNetV2": _v2,
    "MobileNetV3Small": partial(_v3, _V3_SMALL),
    "MobileNetV3Large": partial(_v3, _V3_LARGE),
}
