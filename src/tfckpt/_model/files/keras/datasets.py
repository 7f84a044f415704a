"""Writing tensors and lists of names to an HDF5 file, as Keras has them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeGuard

from tfckpt import _names
from tfckpt._lazy import np
from tfckpt._model.files.keras import hdf5
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.batches import in_turn
from tfckpt._storage.tensors.data import Data, as_bytes
from tfckpt.errors import UnsupportedError

OTHERWISE = "write .safetensors or .npz instead"
#: HDF5 cannot keep more than 64 KiB in an attribute, so Keras cuts a long list into NAME0, NAME1 and so on.
_ATTRIBUTE_BYTES = 64_000


def write_list(group: Any, attribute: str, names: list[str]) -> None:
    for name in [name for name in group.attrs if re.fullmatch(rf"{attribute}\d*", name)]:
        del group.attrs[name]
    values = np.array([_names.encode(name) for name in names], "S")
    step = max(1, _ATTRIBUTE_BYTES // values.itemsize)
    if len(values) <= step:
        group.attrs[attribute] = values
        return
    for number, start in enumerate(range(0, len(values), step)):
        group.attrs[f"{attribute}{number}"] = values[start : start + step]


def is_copied(tensor: Data) -> TypeGuard[hdf5.Dataset]:
    """Text and records that an author keeps in the file. They stay in their own HDF5 types."""
    return isinstance(tensor, hdf5.Dataset) and tensor.dtype.kind in ("string", "opaque")


def check_dtypes(data: Mapping[str, Data], target: File, takes_bfloat16: bool) -> None:
    for key, tensor in data.items():
        dtype = tensor.dtype
        usable = (dtype.in_numpy and dtype.kind != "opaque") or (dtype.name == "bfloat16" and takes_bfloat16)
        if not usable and not is_copied(tensor):
            raise wrong_dtype(key, tensor, target)


def wrong_dtype(key: str, tensor: Data, target: File) -> UnsupportedError:
    cause = f"is {tensor.dtype.name}, which Keras cannot load from this file; {OTHERWISE}"
    return UnsupportedError(cause, file=target, tensor=key)


def _reserve(root: Any, key: str, tensor: Data) -> int | None:
    """Make the dataset, and say where its bytes go. None means that nothing is left to write."""
    h5py = hdf5.library()
    if is_copied(tensor):
        with hdf5.opened(tensor.file, tensor.name) as old:
            root.copy(old[_names.encode(tensor.name)], root, _names.encode(key))
        return None
    if tensor.dtype.kind == "string":
        values = tensor.load()
        if any(b"\0" in item for item in values.flat):
            raise UnsupportedError(f"holds NUL, which HDF5 strings cannot; {OTHERWISE}", tensor=key)
        root.create_dataset(_names.encode(key), data=values, dtype=h5py.string_dtype("ascii"))
        return None
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    dtype = tensor.dtype.numpy if tensor.dtype.in_numpy else "V2"
    dataset = root.create_dataset(_names.encode(key), tensor.shape, dtype, dcpl=settings)
    if not tensor.dtype.in_numpy:
        dataset.attrs["dtype"] = "bfloat16"
    if not tensor.shape:  # h5py ignores the settings for a scalar
        dataset[()] = tensor.load().view(dtype)
        return None
    return int(dataset.id.get_offset()) if tensor.size else None


def write_hdf5(out: IO[bytes], data: Mapping[str, Data], describe: Callable[[Any], None]) -> None:
    """`describe` takes the root group, and gives the file all but its tensors."""
    keys = sorted(data, key=lambda key: data[key].position)
    with hdf5.library().File(out, "w") as root:
        describe(root)
        offsets = {key: offset for key in keys if (offset := _reserve(root, key, data[key])) is not None}
    for offset, tensor in zip(offsets.values(), in_turn(data[key] for key in offsets), strict=True):
        out.seek(offset)
        for chunk in tensor.chunks():
            out.write(as_bytes(chunk))
