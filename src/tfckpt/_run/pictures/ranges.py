"""The range of values that a model takes for a picture's 0..255. It is worked out from evidence, or else refused."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tfckpt._graph.passes.quantization import Steps
from tfckpt._lazy import Array, np
from tfckpt._readers.usage import Preparation
from tfckpt._run.pictures.input_layout import Fit
from tfckpt._run.pictures.stem import Stem
from tfckpt._run.pictures.trained_pixels import NoEvidenceError, Pixels, pixels_in_training
from tfckpt._run.restore import Query
from tfckpt.errors import Error, UsageError


class Range(NamedTuple):
    low: float
    high: float
    #: What shows it, as words that can follow "because". Empty where the user gave it.
    reason: str = ""
    #: Where the channels differ: what 0 becomes in each, and what 255 does. `low` and `high` span them all.
    by_channel: tuple[tuple[float, ...], tuple[float, ...]] | None = None

    def __str__(self) -> str:
        pairs = zip(*self.by_channel, strict=True) if self.by_channel else [(self.low, self.high)]
        return ", ".join(f"{low:.4g}..{high:.4g}" for low, high in pairs)

    @property
    def ends(self) -> tuple[float, float] | tuple[tuple[float, ...], tuple[float, ...]]:
        return self.by_channel or (self.low, self.high)

    @property
    def span(self) -> float:
        return self.high - self.low


_UNIT, _SIGNED, _BYTES = Range(0, 1), Range(-1, 1), Range(0, 255)
_USUAL = (_UNIT, _SIGNED, _BYTES)
_INTEGERS = {"uint8": _BYTES, "int8": Range(-128, 127), "int32": _BYTES, "int64": _BYTES}
#: Pictures whose mean is within this share of the range's span from zero may have had their mean taken off.
_CENTRED = 0.2
_LEAST_SPREAD_OF_BYTES = 2
#: The pictures that a model was calibrated on may lack pure black or white, but they reach this share of their range.
_LEAST_REACHED = 0.85
_PASS_A_RANGE = (
    "Pass the range that it was trained on: --scale=0,1 or --scale=-1,1 or --scale=0,255. "
    "For any other preparation, feed a .npy file"
)


def _could_be(pixels: Pixels, scale: Range) -> bool:
    """Whether pictures in this range have such a mean and spread.

    The spread counts as a share of the most that the mean allows, which black-and-white pictures reach. Photographs
    have about half of it. Taken for -1..1, those in 0..1 or -0.5..0.5 would have too little.
    """
    if not 0.03 < (pixels.mean - scale.low) / scale.span < 0.97:
        return False
    if pixels.spread is None:
        return True
    share = pixels.spread / math.sqrt((pixels.mean - scale.low) * (scale.high - pixels.mean))
    if scale != _SIGNED:
        return 0.15 <= share <= 1.15
    return (0.33 if abs(pixels.mean) < 0.3 else 0.42) <= share <= 1.15


def _could_be_standardised(pixels: Pixels) -> bool:
    return abs(pixels.mean) < 0.7 and (pixels.spread is None or 0.75 < pixels.spread < 2)


class _Finding(NamedTuple):
    """What the first batch norm says."""

    said: str
    fitting: Sequence[Range] = ()
    #: Whether one range fits, and no other way to prepare pictures does.
    is_sure: bool = False


def _by_batch_norm(stem: Stem) -> _Finding:
    if (norm := stem.batch_norm) is None:
        return _Finding("no batch norm follows its first layer")
    try:
        explanations = pixels_in_training(stem, norm)
    except NoEvidenceError as lack:
        if lack.most_spread < _LEAST_SPREAD_OF_BYTES:
            return _Finding(f"the batch norm {norm.name!r} {lack}, and variances too small for 0..255", _USUAL[:2])
        return _Finding(f"the batch norm {norm.name!r} {lack}")
    fitting = [scale for scale in _USUAL if any(_could_be(pixels, scale) for pixels in explanations)]
    best = next((pixels for pixels in explanations if fitting and _could_be(pixels, fitting[0])), explanations[0])
    said = f"the batch norm {norm.name!r} was trained on a mean pixel of {round(best.mean, 2) + 0:.3g}"
    said += "" if best.spread is None else f" with a spread of {float(f'{best.spread:.2g}'):g}"
    rivals = [str(scale) for scale in fitting]
    if any(map(_could_be_standardised, explanations)):
        rivals.append("pictures that were standardised")
    elif len(fitting) == 1 and fitting[0].low == 0 and best.mean < _CENTRED * fitting[0].span:
        rivals.append("pictures that had a mean taken off")
    elif fitting == [_SIGNED] and 2 * sum(_could_be(pixels, _SIGNED) for pixels in explanations) < len(explanations):
        rivals.append("a short training on a narrower range")
    if len(rivals) == len(fitting) == 1:
        return _Finding(said, fitting, is_sure=True)
    return _Finding(f"{said}, which fits {' as well as '.join(rivals) or 'no usual range'}", fitting)


def _ends(black: Array, grey: Array, white: Array) -> tuple[float, float] | None:
    """What the graph makes of a range's two ends, if it is linear between them. Padding is left out."""
    moved = black != white
    if not moved.any():
        return None
    black, grey, white = (array[moved].astype(float) for array in (black, grey, white))
    if not np.median(np.abs(black + white - 2 * grey) / np.abs(white - black)) < 0.05:
        return None
    return float(np.median(np.minimum(black, white))), float(np.median(np.maximum(black, white)))


def _is_about(scale: Range, low: float, high: float) -> bool:
    return max(abs(low - scale.low), abs(high - scale.high)) < 0.02 * scale.span


def _is_usual(low: float, high: float) -> bool:
    """Whether it is a usual range, or 0..1 or 0..255 with the mean of some pictures taken off."""
    is_centred = 0.1 < -low / (high - low) < 0.9 and any(_is_about(scale, 0, high - low) for scale in _USUAL)
    return is_centred or any(_is_about(scale, low, high) for scale in _USUAL)


def _is_beyond_doubt(pixels: Pixels, scale: Range) -> bool:
    """Whether no batch norm of pictures in another range could pass for this step. Its scale and offset are trained."""
    is_of_photographs = 0.4 < pixels.mean < 0.55 and 0.19 < (pixels.spread or 0) < 0.3
    return scale == _BYTES or (scale == _UNIT and is_of_photographs)


def _by_arithmetic(every: dict[Range, tuple[float, float]], may_be_trained: bool) -> list[Range]:
    """The ranges that make sense of a graph which turns each into these ends."""
    ends = {
        scale: (low, high) for scale, (low, high) in every.items() if high > low and not _is_about(scale, low, high)
    }
    if usual := [scale for scale, (low, high) in ends.items() if _is_usual(low, high)]:
        return usual
    if _BYTES in ends and _is_about(Range(0, 2), *ends[_BYTES]):
        return [_BYTES]
    fitting = {}
    for scale, (low, high) in ends.items():  # it may take off the pictures' mean, and divide by their spread
        spread = scale.span / (high - low)
        pixels = Pixels(scale.low - low * spread, spread)
        if abs(pixels.mean) > 1e-6 and _could_be(pixels, scale) and not _could_be_standardised(pixels):
            fitting[scale] = pixels
    if may_be_trained and not all(_is_beyond_doubt(pixels, scale) for scale, pixels in fitting.items()):
        return []
    return list(fitting)


def _ignores_range(stem: Stem) -> bool:
    picture = np.random.default_rng(0).uniform(0, 1, stem.shape)
    answers = zip(*(stem.answers(stem.prepared, each) for each in (picture, picture * 255, 1 - picture)), strict=True)
    return all(np.allclose(a, b, atol=0.02 * np.abs(b).max()) and not np.allclose(a, c) for a, b, c in answers)


def _by_graph(stem: Stem) -> Range | None:
    if not stem.prepared:
        return None
    if _ignores_range(stem):
        return _BYTES._replace(reason="the graph normalises each picture, so that any range would do")
    points = {scale: (scale.low, (scale.low + scale.high) / 2, scale.high) for scale in _USUAL}
    answers = {point: stem.answers(stem.prepared, point) for point in set().union(*points.values())}
    found: dict[Range, tuple[float, float]] = {}
    source = stem.program.contents.source
    for number in range(len(stem.prepared)):
        every = {scale: _ends(*(answers[point][number] for point in three)) for scale, three in points.items()}
        ends = {scale: pair for scale, pair in every.items() if pair}
        found |= {scale: ends[scale] for scale in _by_arithmetic(ends, bool(source and source.folds_batch_norms))}
    if len(found) != 1:
        return None
    [(scale, (low, high))] = found.items()
    return scale._replace(reason=f"the graph itself turns that into {round(low, 2) + 0:g}..{round(high, 2) + 0:g}")


def _stem(query: Query, fit: Fit) -> Stem:
    """A fetch may end before the first batch norm, so the model's own outputs count too."""
    with suppress(Error):  # the model may have no evident output, or one that cannot be run
        outputs = Query(query.model, None, query.signature).targets
        return Stem(query, fit, [target for target in outputs if target not in query.targets])
    return Stem(query, fit)


def _by_calibration(steps: Steps) -> Range | None:
    """The range of a quantized input is that of the pictures that the converter was shown."""
    held = Range(*steps.range)
    reason = f"the input is quantized to {held}"
    if steps.dtype.itemsize > 1:  # 16 bits lie evenly around zero, so 0..1 looks like -1..1
        return _BYTES._replace(reason=reason) if _LEAST_REACHED < held.high / 255 < 1.02 else None
    for scale in _USUAL:
        slack = 0.02 * scale.span
        if scale.low - slack < held.low and held.high < scale.high + slack and held.span > _LEAST_REACHED * scale.span:
            return scale._replace(reason=reason)
    return held._replace(reason=reason) if _is_usual(held.low, held.high) else None


def ends_to_feed(scale: Range, fit: Fit) -> Array:
    """What 0 and 255 become. Where that is nearly all that 8 bits hold, each pixel is one of their steps."""
    steps = None if fit.kind == "float" or scale.by_channel else fit.steps
    if steps and steps.dtype.itemsize == 1 and _is_about(Range(*steps.range), scale.low, scale.high):
        return np.array(steps.range)
    return np.array(scale.ends)


def _stated(fit: Fit, stated: Preparation, file: object) -> Range:
    black, white = stated.black, stated.white
    if len(set(black)) == len(set(white)) == 1:
        return Range(black[0], white[0], stated.reason)
    if len(black) != fit.layout.channels:
        cause = f"takes {fit}, but the model states a range for each of {len(black)} channels.\n{_PASS_A_RANGE}"
        raise UsageError(cause, file=file, tensor=fit.name)
    return Range(min(black + white), max(black + white), stated.reason, (black, white))


def _for_steps(scale: Range, fit: Fit, steps: Steps, file: object) -> Range:
    """A range of real values that suits a quantized input. One that is just that of its integers may mean those."""
    held, (low, high) = Range(*steps.range), sorted((scale.low, scale.high))
    is_suited = min(high, held.high) - max(low, held.low) > max(0.4 * (high - low), 0.1 * held.span)
    if is_suited:
        return scale
    if fit.kind != "float" and scale._replace(reason="") == _INTEGERS.get(steps.dtype.name):
        return held._replace(reason=scale.reason)
    if not scale.reason:
        warnings.warn(f"{fit.name!r} is quantized to {held}, so it loses most of a picture in {scale}", stacklevel=2)
        return scale
    cause = f"is quantized to {held}, which does not suit pictures in {scale}, though {scale.reason}.\n{_PASS_A_RANGE}"
    raise UsageError(cause, file=file, tensor=fit.name)


def _measured(query: Query, fit: Fit) -> Range:
    why = f"it takes {fit.kind} values"
    if fit.steps:
        if by_calibration := _by_calibration(fit.steps):
            return by_calibration
        why = f"it is quantized to {Range(*fit.steps.range)}, which fits no single usual range"
    elif fit.value.dtype is not None and (integers := _INTEGERS.get(fit.value.dtype.name)):
        return integers._replace(reason="the input takes integers")
    elif fit.kind == "float":
        stem = _stem(query, fit)
        by_graph, by_norm = _by_graph(stem), _by_batch_norm(stem)
        if by_graph is None:
            if by_norm.is_sure:
                return by_norm.fitting[0]._replace(reason=by_norm.said)
            why = f"the graph does not scale them in a usual way, and {by_norm.said}"
        elif not by_norm.fitting or by_graph._replace(reason="") in by_norm.fitting:
            return by_graph
        else:
            why = f"{by_graph} fits because {by_graph.reason}, but {by_norm.said}"
    cause = f"takes pictures in a range that the model does not show: {why}.\n{_PASS_A_RANGE}"
    raise UsageError(cause, file=query.program.file, tensor=fit.name)


def range_for(query: Query, fit: Fit, given: tuple[float, float] | None, stated: Preparation | None) -> Range | None:
    """None for an input that takes the files as they are. The user's choice comes first, and then the model's files."""
    file = query.program.file
    if fit.kind == "string":
        if given is not None:
            raise UsageError("is decoded and scaled by the graph itself; leave out --scale", tensor=fit.name)
        return None
    scale = None if given is None else Range(*given)
    if scale is None and stated and (fit.kind == "float" or fit.steps):
        scale = _stated(fit, stated, file)
    if scale is None:
        return _measured(query, fit)
    return _for_steps(scale, fit, fit.steps, file) if fit.steps else scale
