"""Numbers, shapes and types as Python source."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.primitives.table import Untranslatable

_TYPES = ("float16", "bfloat16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool")
_LARGEST_SINGLE = 3.4028234663852886e38


def number(value: Any) -> str:
    """A float32 is given with the fewest digits that still mean it."""
    if isinstance(value, (bool, np.bool_, int, np.integer)):
        return repr(value if isinstance(value, int) else value.item())
    if not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    if isinstance(value, np.float64):
        return repr(float(value))
    if abs(float(value)) == _LARGEST_SINGLE:  # in fewer digits it would be too large
        return f"torch.finfo(torch.float32).{'max' if value > 0 else 'min'}"
    is_single = abs(float(value)) <= _LARGEST_SINGLE and float(np.float32(value)) == float(value)
    return repr(float(str(np.float32(value))) if is_single else float(value))


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def as_tuple(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({listed(texts)})"


def one_or_each(items: Iterable[object]) -> str:
    """PyTorch takes one number where all axes have the same."""
    texts = list(map(str, items))
    return texts[0] if len(set(texts)) == 1 else as_tuple(texts)


def torch_type(dtype: DType | None, only_held: bool = False) -> str:
    """PyTorch holds wide unsigned integers and converts them, but does not compute with them."""
    if only_held and dtype is not None and dtype.name in ("uint16", "uint32", "uint64"):
        return f"torch.{dtype.name}"
    if dtype is None or dtype.numpy_name.removeprefix("ml_dtypes.") not in _TYPES:
        raise Untranslatable(f"on {dtype.name if dtype else 'unknown'} values, which PyTorch cannot compute with")
    return f"torch.{dtype.numpy_name.removeprefix('ml_dtypes.')}"


def call(function: str, *arguments: object, **keywords: object) -> str:
    """A keyword that is None is left out."""
    named = (f"{name}={value}" for name, value in keywords.items() if value is not None)
    return f"{function}({listed([*arguments, *named])})"
