"""The mean and the spread of the pixels that a model was trained on, from its first batch norm.

Up to that batch norm the model is linear. So each channel's moving mean is its answer to black, plus its answer to
each colour times that colour's mean. Its moving variance is a sum of its answers to a few kinds of detail, from flat
pictures to white noise, each times the pixels' variance of that kind. Both are solved by least squares.

Moving statistics start at 0 and 1, and a short training leaves a share of that. This share is one more unknown.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from tfckpt._graph.passes.batch_statistics import were_never_updated
from tfckpt._lazy import Array, np
from tfckpt._run.pictures.stem import FirstNorm, Stem

#: The size of the made-up pixels. A graph that divides by 255 still gives answers well above its rounding.
_AMPLITUDE = 100
#: The means fit if this much of them is explained, or if what is left is this small beside the channels' spread.
_LEAST_EXPLAINED, _MOST_LEFT = 0.9, 0.03
#: The variances fit if they are typically within this share of their values.
_MOST_ERROR = 0.6
#: With this much of the initial statistics left, training had hardly begun.
_MOST_INITIAL = 0.95
#: Over how many pixels the made-up noise is smoothed, in grey and in colour.
_GREY_GRAINS, _COLOUR_GRAINS = (1, 2, 4, 12), (1, 4)
#: Noise is drawn until there are answers at this many positions, or this many times.
_POSITIONS, _MOST_DRAWS = 4000, 16


class Pixels(NamedTuple):
    mean: float
    #: The standard deviation, if the variances tell.
    spread: float | None


class NoEvidenceError(Exception):
    """The message continues a sentence that starts with the batch norm."""

    def __init__(self, message: str, most_spread: float = math.inf) -> None:
        super().__init__(message)
        #: The variances may still rule out a range.
        self.most_spread = most_spread


class _Answers:
    """The batch norm's input for made-up pictures, as [positions, channels], less its answer to black."""

    def __init__(self, stem: Stem, norm: FirstNorm) -> None:
        self.stem, self.norm = stem, norm
        self.black = self._whole(0)

    def _whole(self, picture: Array | float) -> Array:
        [array] = self.stem.answers([self.norm.input], picture)
        count = len(self.norm.mean)
        axis = self.norm.axis or (-1 if array.shape[-1] == count or array.ndim < 2 else 1)
        if array.shape[axis] != count:
            raise NoEvidenceError("does not have one mean for each channel")
        array = array[:1] if self.stem.is_batched and axis != 0 else array
        return np.moveaxis(array, axis, -1).reshape(-1, count).astype(float)

    def to(self, picture: Array | float) -> Array:
        return np.asarray((self._whole(np.multiply(picture, _AMPLITUDE)) - self.black) / _AMPLITUDE)

    def variance_for_noise(self, channels: int, grain: int) -> Array:
        random, squares = np.random.default_rng(0), []
        for _ in range(min(_MOST_DRAWS, math.ceil(_POSITIONS / len(self.black)))):
            noise = random.standard_normal((*self.stem.shape[:2], channels))
            for axis in (0, 1):
                noise = np.sum([np.roll(noise, shift, axis) for shift in range(grain)], axis=0)
            squares.append(np.square(self.to(noise / np.sqrt(np.square(noise).mean()))))
        return np.asarray(np.mean(squares, axis=(0, 1)))


def _kinds_of_detail(answers: _Answers, colours: Array) -> Array:
    """[channels, kinds]: the variance that each kind would give, if the pixels' own were 1."""
    kinds = [np.square(colours.sum(axis=0)).mean(axis=0)]
    kinds += [answers.variance_for_noise(1, grain) for grain in _GREY_GRAINS]
    if len(colours) > 1:
        kinds.append(np.square(colours).sum(axis=0).mean(axis=0))
        kinds += [answers.variance_for_noise(len(colours), grain) for grain in _COLOUR_GRAINS]
    return np.stack(kinds, axis=1)


def _spreads(kinds: Array, variance: Array, of_borders: Array) -> list[tuple[float | None, float]]:
    """For each mix of the kinds that fits about as well as the best: its spread, and the share of the initial 1."""
    alive = (variance > 1e-6 * np.median(variance)) & (kinds.max(axis=1) > 0)
    terms = np.column_stack([kinds, np.ones(len(kinds))])[alive] / variance[alive, None]
    target, fits = 1 - of_borders[alive] / variance[alive], []
    for chosen in itertools.product([False, True], repeat=terms.shape[1]):
        if any(chosen) and alive.any():
            shares = np.zeros(terms.shape[1])
            shares[list(chosen)] = np.linalg.lstsq(terms[:, list(chosen)], target, rcond=None)[0]
            if (shares >= 0).all() and shares[-1] < 2 - _MOST_INITIAL:
                fits.append((math.sqrt(np.mean(np.square(terms @ shares - target))), shares))
    best = min((error for error, _ in fits), default=math.inf)
    close = [shares for error, shares in fits if error <= min(_MOST_ERROR, 1.1 * best + 0.5 / len(terms))]
    return [(math.sqrt(shares[:-1].sum()), float(shares[-1])) for shares in close]


def _mean_colour(colours: Array, target: Array, variance: Array) -> Array | None:
    spread = np.sqrt(variance + 1e-3 * np.median(variance) + 1e-30)
    terms, target = (colours / spread).T, target / spread
    # All colours alike come first, since a few channels cannot tell three colours apart.
    grey = terms.sum(axis=1, keepdims=True)
    mean = np.linalg.lstsq(grey, target, rcond=None)[0]
    mean = mean + np.linalg.lstsq(terms, target - grey @ mean, rcond=0.01)[0]
    left = np.mean(np.square(terms @ mean - target))
    return mean if left <= max(_MOST_LEFT**2, (1 - _LEAST_EXPLAINED) * np.mean(np.square(target))) else None


def pixels_in_training(stem: Stem, norm: FirstNorm) -> list[Pixels]:
    """Every explanation of the statistics that is about as good as the best. The longest training comes first."""
    if not (np.isfinite([norm.mean, norm.variance]).all() and (norm.variance >= 0).all()):
        raise NoEvidenceError("has damaged statistics")
    # Either is enough, since both are solved for.
    if were_never_updated(norm.mean) or were_never_updated(norm.variance):
        raise NoEvidenceError("has statistics that were never updated")
    answers = _Answers(stem, norm)
    colours = np.stack([answers.to(colour) for colour in np.eye(stem.shape[2])])
    if not np.abs(answers.to(-1) + colours.sum(axis=0)).max() < 0.02 * np.abs(colours).max():
        raise NoEvidenceError("comes after an activation, which hides the mean pixel")
    to_colours, to_black = colours.mean(axis=1), answers.black.mean(axis=0)
    colour = _mean_colour(to_colours, norm.mean - to_black, norm.variance)
    # Padding makes the answer to the mean picture differ at the borders, which is variance too.
    flat = answers.black if colour is None else answers.black + np.tensordot(colour, colours, 1)
    spreads, found = _spreads(_kinds_of_detail(answers, colours), norm.variance, flat.var(axis=0)), []
    if spreads and min(initial for _, initial in spreads) > _MOST_INITIAL:
        raise NoEvidenceError("has statistics that were hardly updated")
    for spread, initial in spreads or [(None, 0.0)]:
        learned = 1 - min(initial, _MOST_INITIAL)
        if (colour := _mean_colour(to_colours, norm.mean / learned - to_black, norm.variance)) is not None:
            whole = None if spread is None else math.sqrt(spread**2 / learned + colour.var())
            found.append((initial, Pixels(float(colour.mean()), whole)))
    if not found:
        most = max((spread or math.inf for spread, _ in spreads), default=math.inf)
        raise NoEvidenceError("has moving means that no one mean pixel explains", most)
    return [pixels for _, pixels in sorted(found, key=lambda pair: pair[0])]
