"""Checking a value against the tensor that it is fed to."""

from __future__ import annotations

import shlex
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import PartialShape, fits, shape_text
from tfckpt._lazy import Array, np
from tfckpt._model.program.state import variable_type
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import BY_NAME, DType
from tfckpt.errors import Error, UsageError


def _converted(value: Any, dtype: DType, name: str) -> Array:
    try:
        array = np.asarray(value, dtype=object if dtype.kind == "string" and not hasattr(value, "dtype") else None)
        if dtype.kind == "string":
            return InMemory(array.astype(object), name).load()
    except Error:
        raise UsageError("takes strings, and the value holds something else", tensor=name) from None
    except ValueError as error:
        raise UsageError(f"was given a value that is not an array: {error}", tensor=name) from None
    if array.dtype.kind in "OSUT" or (array.dtype.kind == "c" and dtype.kind != "complex") or dtype.kind == "opaque":
        given = "text" if array.dtype.kind in "SUT" else array.dtype
        raise UsageError(f"takes {dtype.name}, and the value is {given}", tensor=name)
    with np.errstate(invalid="ignore"):
        converted = array.astype(dtype.numpy, copy=False)
    if dtype.kind in ("int", "bool") and converted is not array and not np.array_equal(converted, array):
        raise UsageError(f"takes {dtype.name}, which cannot hold these {array.dtype} values", tensor=name)
    return converted


def checked(value: Any, dtype: DType | None, shape: PartialShape | None, name: str) -> Array:
    """The value in the tensor's dtype. Floats may be rounded; nothing else may change."""
    array = _converted(value, dtype or BY_NAME["float32"], name)  # the output of an unknown op is most likely float
    if fits(array.shape, shape):
        return array
    batched = fits((1, *array.shape), shape)
    if batched and array.dtype == object and not array.shape:
        return array.reshape(1)
    advice = "; add the batch axis, as in value[None]" if batched else ""
    if not batched and shape and array.ndim > 1 and fits(array.shape[1:], shape[1:]):
        sizes = ",".join("?" if size is None else str(size) for size in (None, *shape[1:]))
        advice = f". To free the batch size, run `tfckpt resize MODEL {shlex.quote(f'{name}={sizes}')} -o OUT`"
    raise UsageError(f"takes shape {shape_text(shape)}, and the value has {list(array.shape)}{advice}", tensor=name)


def setting_for(value: Value, given: Any, name: str) -> Array:
    """The constant that is to take the place of an input, or of a variable's contents."""
    dtype, shape = variable_type(value.node) if has(value.node, Trait.VARIABLE) else (value.dtype, value.shape)
    if isinstance(given, str) and dtype and dtype.kind == "bool":
        given = {"true": True, "false": False}.get(given.lower(), given)
    return checked(given, dtype, shape, name)
