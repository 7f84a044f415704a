"""The datasets of an HDF5 file as tensors.

h5py reads the structure. Keras stores each array in one byte range, which is then read like any other
tensor; only chunked, compressed and string datasets go back through h5py. Nothing outside the file is read:
external links, external storage, virtual datasets and filter plug-ins are refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._lazy import Array, extra, np
from tfckpt._storage.io import limits
from tfckpt._storage.io.base import SeekingReader
from tfckpt._storage.io.files import File
from tfckpt._storage.io.progress import advance
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape, shape_of, slices, tiles, whole
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, Error, UnsupportedError

#: deflate, shuffle, fletcher32, szip, n-bit, scale-offset and LZF. Any other would make HDF5 load a plug-in.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_UNWRITTEN_BYTES = 1 << 20  # a dataset that was never written takes no room, whatever its shape
_BAND_BYTES = 16 << 20
_UNKNOWN = DType(0, "opaque", 0, "opaque", "object")


class H5Listing(NamedTuple):
    data: dict[str, Data]
    #: The `name` attribute of each group that has one.
    names: dict[str, str]
    #: The file that has a model's config among its attributes, if one does.
    with_config: File | None


def library() -> Any:
    return extra("h5py", "keras", "A Keras file")


@contextmanager
def opened(file: File, tensor: str | None = None) -> Iterator[Any]:
    """The root group. Whatever HDF5 makes of damage inside the block becomes a CorruptError."""
    h5py = library()
    with file.open() as reader:
        stream = SeekingReader(reader)
        try:
            with h5py.File(stream, "r") as root:
                yield root
        except (Error, InterruptedError):
            raise
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, SystemError) as error:
            cause = f"{'cannot be read: this file ' if tensor else ''}is damaged or cut short ({error}); copy it again"
            raise stream.failure or CorruptError(cause, file=file, tensor=tensor) from None


def walk(root: Any, file: File) -> Iterator[tuple[str, Any]]:
    """Every group and dataset with its path, parents first. A soft link only repeats one of them."""
    h5py = library()
    links: list[tuple[bytes, int]] = []
    root.id.links.visit(lambda path, info: links.append((path, info.type)), info=True)
    for path, kind in links:
        if kind == h5py.h5l.TYPE_HARD:
            yield _names.decode(path), root[path]
        elif kind != h5py.h5l.TYPE_SOFT:
            raise _outside(file, _names.decode(path))


def _outside(file: File, name: str) -> UnsupportedError:
    cause = "is a link to another file, which is never followed; save the weights again as one file"
    return UnsupportedError(cause, file=file, tensor=name)


def text_attribute(item: Any, name: str) -> str | None:
    # The type is looked at first, since an attribute can claim any size.
    if name not in item.attrs or item.attrs.get_id(name).shape != ():
        return None
    value = item.attrs[name]
    return _names.decode(value) if isinstance(value, bytes) else value if isinstance(value, str) else None


def _dtype(dataset: Any) -> DType:
    stored = dataset.dtype
    if library().check_string_dtype(stored):
        return dtypes.STRING
    if stored.kind == "V" and stored.itemsize == 2 and text_attribute(dataset, "dtype") == "bfloat16":
        return dtypes.BY_NAME["bfloat16"]
    return dtypes.BY_NAME.get(stored.name, _UNKNOWN) if stored.kind in "biufc" else _UNKNOWN


def _refuse_outside(dataset: Any, file: File, name: str) -> None:
    settings = dataset.id.get_create_plist()
    if settings.get_layout() == library().h5d.VIRTUAL or settings.get_external_count():
        raise _outside(file, name)
    if not {settings.get_filter(i)[0] for i in range(settings.get_nfilters())} <= _BUILT_IN_FILTERS:
        raise UnsupportedError("is compressed by an HDF5 plug-in; save it again with gzip", file=file, tensor=name)


def _tensor(name: str, dataset: Any, shard: Shard) -> Data:
    _refuse_outside(dataset, shard.file, name)
    dtype, stored = _dtype(dataset), dataset.id.get_storage_size()
    shape = (0,) if dataset.shape is None else checked_shape(dataset.shape, shard.file, name)
    general = Dataset(name, dtype, shape, shard.file, min(stored, shard.expected))
    if not dtype.itemsize or not stored or stored != general.nbytes or not dataset.dtype.isnative:
        return general
    usual = not dtype.in_numpy or dataset.id.get_type() == library().h5t.py_create(dataset.dtype, logical=True)
    offset = dataset.id.get_offset() if usual else None
    return general if offset is None else Packed(name, dtype, shape, shard, offset, stored, None)


def read_hdf5(*files: File) -> H5Listing:
    """One file, or all the shards of one."""
    h5py, with_config = library(), None
    data: dict[str, Data] = {}
    names = {}
    for file in files:
        shard = Shard(file, expected=file.size())
        with opened(file) as root:
            for path, item in walk(root, file):
                if path in data:
                    raise CorruptError("is in two shards; copy them from one save", file=file, tensor=path)
                if isinstance(item, h5py.Dataset):
                    data[path] = _tensor(path, item, shard)
                elif name := text_attribute(item, "name"):
                    names[path] = name
            with_config = file if "model_config" in root.attrs else with_config
    return H5Listing(data, names, with_config)


class Dataset(Data):
    """A dataset that only HDF5 can decode. `stored` is the room that it takes in the file."""

    def __init__(self, name: str, dtype: DType, shape: Shape, file: File, stored: int) -> None:
        self.name, self.dtype, self.shape, self.file, self.stored = name, dtype, shape, file, stored

    def check_size(self) -> None:
        if self.size * (self.dtype.itemsize or 1) > self.stored * limits.DEFLATE_RATIO + _UNWRITTEN_BYTES:
            raise CorruptError("claims more values than the file holds", file=self.file, tensor=self.name)

    def read(self, region: Region) -> Array:
        if self.dtype.kind == "opaque":
            raise UnsupportedError("has an HDF5 type that TensorFlow lacks", file=self.file, tensor=self.name)
        self.check_size()
        if 0 in shape_of(region):
            return np.empty(shape_of(region), self.dtype.numpy)
        with opened(self.file, self.name) as root:
            dataset = root[_names.encode(self.name)]
            _refuse_outside(dataset, self.file, self.name)
            values = dataset[slices(region)]
        advance(values.nbytes)
        if self.dtype.kind == "string":
            return InMemory(values, self.name).load()
        convert = values.astype if self.dtype.in_numpy else values.view
        return np.asarray(convert(self.dtype.numpy))

    def load(self) -> Array:
        return self.read(whole(self.shape))

    def chunks(self) -> Iterator[Array]:
        self.check_size()
        for region in tiles(self.shape, _BAND_BYTES // (self.dtype.itemsize or 16)):
            yield self.read(region).reshape(-1)

    def check(self, region: Region | None = None) -> None:
        """Decoding is the only check there is."""
        for _ in self.chunks() if self.dtype.kind != "opaque" else ():
            pass

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.dtype.itemsize else self.stored

    @property
    def position(self) -> tuple[str, int]:
        return self.file.path, 0
