"""Fitting TensorFlow's dtypes into a format that has fewer, and saying so."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping

from tfckpt import _names
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Converted, Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import UnsupportedError, UsageError


def carrier(dtype: DType) -> DType | None:
    """An ordinary type that holds every value of an unusual one exactly."""
    if dtype.quantized:
        return dtypes.BY_NAME[dtype.numpy_name]
    if not dtype.in_numpy:
        return dtypes.BY_NAME["float32" if dtype.kind == "float" else "uint8" if dtype.name[0] == "u" else "int8"]
    return None


def report(what: str, names: list[str]) -> None:
    if names:
        warnings.warn(f"{what}: {_names.quoted(names, 20)}", stacklevel=3)


def cannot_hold(name: str, dtype: DType, target: str) -> UnsupportedError:
    cause = f"is {dtype.name}, which {target} cannot hold. Write an .npz or a checkpoint, or choose the other tensors"
    return UnsupportedError(cause, tensor=name)


def fit(data: Mapping[str, Data], holds: Callable[[DType], bool], target: str) -> Mapping[str, Data]:
    """The tensors that the target can hold, widened where need be. Numbers are never left out."""
    if all(map(holds, {tensor.dtype for tensor in data.values()})):
        return data
    fitted: dict[str, Data] = {}
    notes: dict[str, list[str]] = {}
    for name, tensor in data.items():
        dtype = tensor.dtype
        if holds(dtype):
            fitted[name] = tensor
        elif wider := carrier(dtype):
            fitted[name] = Converted(tensor, wider)
            notes.setdefault(f"{target} has no {dtype.name}; written exactly, as {wider.name}", []).append(name)
        elif dtype.kind in ("string", "opaque"):
            notes.setdefault(f"{target} has no {dtype.name}; left out", []).append(name)
        else:
            raise cannot_hold(name, dtype, target)
    for what, names in notes.items():
        report(what, names)
    return fitted


def only(data: Mapping[str, Data], target: str) -> tuple[str, Data]:
    """The tensor, for a format that holds one."""
    if len(data) != 1:
        choice = f"; name one of {_names.quoted(data)}" if data else ""
        raise UsageError(f"{target} holds one tensor, not {len(data):,}{choice}")
    ((name, tensor),) = data.items()
    if tensor.dtype.kind == "opaque":
        raise UnsupportedError(f"is a {tensor.dtype.name}, which {target} cannot hold", tensor=name)
    return name, tensor


def restored(data: Data, original: object) -> Data:
    """Undo `fit`, given the original dtype's name as the file records it."""
    dtype = dtypes.BY_NAME.get(original) if isinstance(original, str) else None
    return Converted(data, dtype) if dtype and carrier(dtype) == data.dtype else data
