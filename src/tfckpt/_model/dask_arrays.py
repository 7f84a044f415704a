"""`to_dask`: tensors as Dask arrays, whose chunks are read by whichever worker needs them."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Mapping
from typing import Any

from tfckpt._lazy import Array, extra, np
from tfckpt._model.files.read import Source, opened, without_variants
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape, shape_of, tiles
from tfckpt._storage.tensors.tensor import Binding, Tensor


def to_dask(
    source: Source, storage_options: Mapping[str, Any] | None = None, *, verify: bool = False
) -> dict[str, Any]:
    """Every tensor as a lazy `dask.array.Array`. Variants are left out, with a warning.

    Chunks are runs of whole rows, each one byte range, of at most Dask's `array.chunk-size`. A checksum
    covers a whole tensor, so only a tensor that is read in one piece is verified. With `verify`, the
    checksum is verified before any part is handed out, at the cost of reading the tensor once more.
    """
    extra("dask.array", "dask", "to_dask")
    data = without_variants(opened(source, storage_options).data)
    return {key: _array(key, tensor, verify) for key, tensor in data.items()}


def _chunk_shape(data: Data) -> Shape:
    import dask

    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    return shape_of(next(tiles(data.shape, max(1, limit // data.dtype.itemsize))))


def _after(block: Array, _checked: None) -> Array:
    return block


def _array(key: str, data: Data, verify: bool) -> Any:
    import dask.array

    # Not a hash of the description: the same path may hold other values tomorrow.
    name, dtype = f"tfckpt-{uuid.uuid4().hex}", data.dtype.numpy
    meta = np.empty((0,) * len(data.shape), dtype)
    chunks = _chunk_shape(data) if data.dtype.itemsize and data.size > 1 else None
    if chunks is None or (verify and chunks == data.shape):
        loaded = dask.delayed(functools.partial(data.load), name=f"{name}-load")()
        return dask.array.from_delayed(loaded, data.shape, meta=meta, name=name)
    array = dask.array.from_array(Tensor(key, data, Binding("other")), chunks, name=name, meta=meta)
    if verify:
        checked = dask.delayed(functools.partial(data.check), name=f"{name}-check")()
        return array.map_blocks(_after, checked, meta=meta)
    return array
