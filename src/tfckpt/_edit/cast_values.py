"""Converting values to another dtype, and what that loses."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.batches import each
from tfckpt._storage.tensors.data import Converted, Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError


def _limits(dtype: DType) -> Any:
    """NumPy's `iinfo` or `finfo`."""
    library: Any = np
    if not dtype.in_numpy:
        import ml_dtypes as library  # which may be missing on musl, so it is needed only for its own types
    return (library.iinfo if dtype.kind == "int" else library.finfo)(dtype.numpy)


def _plain(values: Array, dtype: DType) -> Array:
    """In a dtype that NumPy can compute with."""
    return values if dtype.in_numpy else values.astype(np.float32 if dtype.kind == "float" else np.int8)


def _beyond_integers(values: Array, dtype: DType) -> tuple[Array, Array]:
    """Which values are too low for an integer dtype, and which too high."""
    limits = _limits(dtype)
    if values.dtype.kind == "f":
        values = values.astype(np.float64)  # in float16 the limits themselves may overflow
    low, high = np.asarray(values <= int(limits.min) - 1), np.asarray(values >= int(limits.max) + 1)
    if values.dtype.kind == "f":  # the limit itself may round to the value
        low &= values != int(limits.min)
    return low, high


@dataclass
class _CastLosses:
    """What a conversion does to the values that have been counted so far."""

    source: DType
    target: DType
    overflowed: int = 0
    nonzero: int = 0
    zeroed: int = 0
    #: The largest finite magnitude of all, and of those that become zero.
    largest: float = 0.0
    largest_zeroed: float = 0.0

    def count(self, values: Array) -> None:
        if "bool" in (self.source.kind, self.target.kind):
            return
        values = _plain(values, self.source).reshape(-1)
        with np.errstate(all="ignore"):
            if self.target.kind == "int":
                self._count_integers(values)
            else:
                self._count_floats(values.astype(np.float64) if self.source.kind == "int" else values)

    def _count_integers(self, values: Array) -> None:
        low, high = _beyond_integers(values, self.target)
        self.overflowed += int(np.count_nonzero(low | high | np.isnan(values)))
        self.nonzero += int(np.count_nonzero(values))
        self.zeroed += int(np.count_nonzero((values != 0) & (values > -1) & (values < 1)))

    def _count_floats(self, values: Array) -> None:
        limits, sizes = _limits(self.target), np.abs(values)
        nonzero, finite = sizes != 0, np.isfinite(sizes)
        self.nonzero += int(np.count_nonzero(nonzero))
        self.largest = max(self.largest, float(sizes.max(initial=0, where=finite)))
        # Converting is slow, and only the values at the ends of the range can be lost.
        extreme = values[nonzero & finite & ((sizes < float(limits.tiny)) | (sizes > float(limits.max)))]
        converted = _plain(extreme.astype(self.target.numpy), self.target)
        zeroed = np.abs(extreme[converted == 0])
        self.overflowed += int(np.count_nonzero(~np.isfinite(converted)))
        self.zeroed += zeroed.size
        self.largest_zeroed = max(self.largest_zeroed, float(zeroed.max(initial=0)))

    def _zeros_matter(self) -> bool:
        """A few zeros do no harm, if each is a smaller error than the rounding of the tensor's largest value."""
        if not self.zeroed or self.target.kind == "int":
            return bool(self.zeroed)
        rounding = self.largest * float(_limits(self.target).eps) / 2
        return 2 * self.zeroed > self.nonzero or self.largest_zeroed > rounding

    def harm(self) -> str:
        """Empty if the values are only rounded."""
        if self.overflowed:
            fate = "clipped" if self.target.kind == "int" else "no longer finite"
            return f"{self.overflowed:,} of its values overflow {self.target.name}, and are {fate}"
        if self._zeros_matter():
            return f"{self.zeroed:,} of its {self.nonzero:,} nonzero values become zero in {self.target.name}"
        return ""


class Cast(Converted):
    """A float that is too large becomes infinite or NaN. An integer becomes the nearest that fits."""

    def convert(self, values: Array) -> Array:
        values = _plain(values, self.source.dtype)
        with np.errstate(all="ignore"):
            result = np.asarray(values.astype(self.dtype.numpy))
        if self.dtype.kind == "int" and values.dtype != bool:
            limits, (low, high) = _limits(self.dtype), _beyond_integers(values, self.dtype)
            result[low], result[high], result[np.isnan(values)] = limits.min, limits.max, 0
        return result


class LossyCast(Cast):
    """For a user who accepts losses. A warning says how large they are, when the values are read."""

    def __init__(self, source: Data, dtype: DType, name: str) -> None:
        super().__init__(source, dtype)
        self.name = name

    def _report(self, losses: _CastLosses) -> None:
        if harm := losses.harm():
            warnings.warn(f"{self.name!r}: {harm}", RuntimeWarning, stacklevel=3)

    def convert(self, values: Array) -> Array:
        losses = _CastLosses(self.source.dtype, self.dtype)
        losses.count(values)
        self._report(losses)
        return super().convert(values)

    def chunks(self) -> Iterator[Array]:
        losses = _CastLosses(self.source.dtype, self.dtype)
        for chunk in self.source.chunks():
            losses.count(chunk)
            yield super().convert(chunk)
        self._report(losses)


def _widens(cast: Cast) -> bool:
    """ml_dtypes calls casts safe that are not, such as that of int8 to a 4-bit float."""
    return cast.dtype.in_numpy and np.can_cast(cast.source.dtype.numpy, cast.dtype.numpy)


def _harm(cast: Data) -> str:
    assert isinstance(cast, Cast)
    losses = _CastLosses(cast.source.dtype, cast.dtype)
    try:
        for chunk in cast.source.chunks():
            losses.count(chunk)
    except CorruptError:
        return ""  # as after any edit, reading or saving this tensor reports the damage
    return losses.harm()


def harmful(casts: Mapping[str, Cast]) -> dict[str, str]:
    """The casts that do more than round, each with what it does. A cast to a narrower dtype reads the values."""
    keys = [key for key, cast in casts.items() if not _widens(cast)]
    found = each(_harm, [casts[key] for key in keys], "Checking")
    return {key: harm for key, harm in zip(keys, found, strict=True) if harm}
