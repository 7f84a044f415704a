"""The way back for cells that the recogniser does not know, which are Cudnn's.

Their weights reach the op through one packed buffer. To learn where each goes, the code is written for a copy of the
model in which every value tells its own position.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from tfckpt._edit.torch_weights.code import ModelCode
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, InMemory

_MANTISSA_BITS, _FIRST_EXPONENT = 23, 64
_MANTISSA = (1 << _MANTISSA_BITS) - 1


def _marks(count: int) -> Array:
    """A float32 for each position. Its exponent is even, so a value that has been halved is known by its odd one."""
    positions = np.arange(count, dtype=np.uint32)
    exponents = _FIRST_EXPONENT + 2 * (positions >> _MANTISSA_BITS)
    marks: Array = (exponents << _MANTISSA_BITS | positions & _MANTISSA).astype(np.uint32).view(np.float32)
    return marks


def _positions_and_shares(marks: Array) -> tuple[Array, Array]:
    bits = marks.view(np.uint32).astype(np.int64)
    exponents = (bits >> _MANTISSA_BITS) - _FIRST_EXPONENT
    return (exponents + 1) // 2 << _MANTISSA_BITS | bits & _MANTISSA, np.where(exponents % 2, 0.5, 1.0)


def _flat(datas: Sequence[Data]) -> Array:
    return np.concatenate([data.load().astype(np.float32).reshape(-1) for data in datas])


def unpacked(code: ModelCode, keys: Sequence[str], new: Mapping[str, Data]) -> dict[str, Data] | None:
    """The keys' values, from `new` ones for all the tensors that are made from them. None if there is no way back.

    TensorFlow gives Cudnn half of a bias twice, so those two are added.
    """
    stored = [code.contents.data[key] for key in keys]
    ends = list(accumulate(data.size for data in stored))

    def by_key(values: Array) -> dict[str, Data]:
        triples = zip(keys, stored, np.split(values, ends[:-1]), strict=True)
        return {key: InMemory(part.reshape(data.shape)) for key, data, part in triples}

    if any(data.dtype.name != "float32" for data in stored):
        return None
    marked = ModelCode(replace(code.contents, data={**code.contents.data, **by_key(_marks(ends[-1]))}), code.naming)
    positions, shares = _positions_and_shares(_flat([marked.tensors[name] for name in new]))
    if positions.min() < 0 or positions.max() >= ends[-1]:
        return None
    old, totals = _flat(stored), np.bincount(positions, shares, ends[-1])
    explains_the_code = np.allclose(
        old[positions] * shares, _flat([code.tensors[name] for name in new]), equal_nan=True
    )
    if not (explains_the_code and np.isin(totals, (0, 1)).all()):
        return None
    return by_key(np.where(totals, np.bincount(positions, _flat(list(new.values())), ends[-1]), old).astype(np.float32))
