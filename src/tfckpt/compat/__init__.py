"""TensorFlow's checkpoint-reading functions, without TensorFlow: a script changes only its import.

Results are TensorFlow's. Paths are more forgiving, as everywhere in tfckpt, and failures are `tfckpt.Error`s.
"""

from __future__ import annotations

import glob
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tfckpt import _names
from tfckpt._collector import collector_paused
from tfckpt._lazy import np
from tfckpt._model.files.read import Path, contents_of
from tfckpt._names import printable
from tfckpt._storage import protobuf
from tfckpt._storage.formats import directory
from tfckpt._storage.formats.directory import STATE_NAME, read_state
from tfckpt._storage.io.files import file_at
from tfckpt._storage.tensors import dtypes
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

_POLL_SECONDS = 1.0
__all__ = [
    "CheckpointReader",
    "CheckpointState",
    "DType",
    "NewCheckpointReader",
    "checkpoint_exists",
    "checkpoints_iterator",
    "get_checkpoint_state",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "print_tensors_in_checkpoint_file",
]


class DType:
    """As much of `tf.DType` as scripts use. It equals its name, its number, its NumPy type and the real `tf.DType`."""

    def __init__(self, dtype: dtypes.DType) -> None:
        self._dtype = dtype
        self.name = dtype.name
        self.as_datatype_enum = dtype.enum
        self.size = dtype.itemsize
        self.is_floating = dtype.kind == "float"
        self.is_integer = dtype.kind == "int" and not dtype.quantized
        self.is_complex = dtype.kind == "complex"
        self.is_bool = dtype.kind == "bool"
        self.is_quantized = dtype.quantized

    @property
    def as_numpy_dtype(self) -> Any:
        return object if self._dtype.kind in ("string", "opaque") else self._dtype.numpy.type

    @property
    def base_dtype(self) -> DType:
        return self

    def __eq__(self, other: Any) -> bool:
        if type(other) is int:  # `tf.float32 == dtype` looks it up by hash in a table that has these numbers
            return other == self.as_datatype_enum
        if isinstance(other, str) or hasattr(other, "as_datatype_enum"):
            return bool(getattr(other, "name", other) == self.name)
        return isinstance(other, (type, np.dtype)) and not self.is_quantized and self._dtype.numpy == other

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"


def _text(name: str | bytes) -> str:
    return _names.decode(name) if isinstance(name, bytes) else name


class CheckpointReader:
    def __init__(self, filepattern: Path) -> None:
        self._contents = contents_of(filepattern, graph=False)

    def has_tensor(self, tensor_str: str | bytes) -> bool:
        return _text(tensor_str) in self._contents.data

    def get_tensor(self, tensor_str: str | bytes) -> Any:
        """An array; a NumPy scalar or `bytes` for rank 0."""
        name, data = _text(tensor_str), self._contents.data
        if name not in data:
            cause = f"Key {name} not found in checkpoint{_names.suggest(name, data)}"
            raise NotFoundError(cause, file=self._contents.origin)
        array = data[name].load()
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        with collector_paused():
            return {name: list(data.shape) for name, data in self._contents.data.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: DType(data.dtype) for name, data in self._contents.data.items()}

    def debug_string(self) -> bytes:
        """A line per tensor. Unlike TensorFlow's, it leaves out the binary keys of partitions."""
        enums = protobuf.new("TensorProto").DESCRIPTOR.fields_by_name["dtype"].enum_type.values_by_number
        lines = []
        for name, data in self._contents.data.items():
            dtype = enums[data.dtype.enum].name if data.dtype.enum in enums else data.dtype.name
            lines.append(f"{name} ({dtype}) [{','.join(map(str, data.shape))}]\n")
        return _names.encode("".join(lines))


def NewCheckpointReader(filepattern: Path) -> CheckpointReader:
    return CheckpointReader(filepattern)


class NoCheckpointError(NotFoundError, ValueError):
    """For a directory without a checkpoint, scripts expect TensorFlow's ValueError."""


def load_checkpoint(ckpt_dir_or_file: Path) -> CheckpointReader:
    try:
        return CheckpointReader(ckpt_dir_or_file)
    except NotFoundError as error:
        if not file_at(ckpt_dir_or_file).is_dir():
            raise
        raise NoCheckpointError(error.cause, file=error.file) from None


def list_variables(ckpt_dir_or_file: Path) -> list[tuple[str, list[int]]]:
    """Sorted (name, shape) pairs."""
    with collector_paused():
        return list(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: Path, name: str) -> Any:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def print_tensors_in_checkpoint_file(
    file_name: Path,
    tensor_name: str | None = "",
    all_tensors: bool = False,
    all_tensor_names: bool = False,
    count_exclude_pattern: str = "",
) -> None:
    """Print one tensor, all of them, or their names. Where TensorFlow prints a failure, this raises it."""
    reader = CheckpointReader(file_name)
    shapes, types = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    if all_tensors or all_tensor_names:
        names, values = list(shapes), all_tensors
    elif tensor_name:
        if tensor_name not in shapes:
            raise NotFoundError(f"Tensor {tensor_name} not found in checkpoint", file=file_name)
        names, values = [tensor_name], True
    else:
        names, values = [], False
        print("\n".join(map(printable, reader.debug_string().decode("utf-8", "ignore").split("\n"))))
    for name in names:
        print(f"tensor: {printable(name)} ({types[name].name}) {shapes[name]}")
        if values:
            try:
                print(reader.get_tensor(name))
            except UnsupportedError:
                print("<not convertible to a numpy dtype>")
    sizes = {name: math.prod(shape) for name, shape in shapes.items()}
    if count_exclude_pattern:
        excluded = [sizes.pop(name) for name in shapes if re.search(count_exclude_pattern, name)]
        counts = f"{len(excluded)} tensors ({sum(excluded)} params)"
        print(f"# Excluding {counts} that match {count_exclude_pattern} when counting.")
    print(f"# Total number of params: {sum(sizes.values())}")


@dataclass
class CheckpointState:
    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]
    all_model_checkpoint_timestamps: list[float]
    last_preserved_timestamp: float


def get_checkpoint_state(checkpoint_dir: Path, latest_filename: str | None = None) -> CheckpointState | None:
    """What the state file says, with relative paths joined to the directory; None if absent or unparsable."""
    folder = os.fsdecode(checkpoint_dir)
    file = file_at(folder).child(latest_filename or STATE_NAME)
    state = read_state(file)
    if state is None:
        return None
    if not state.model_checkpoint_path:
        raise CorruptError("names no checkpoint; `tfckpt repair` can write a new state file", file=file)
    raw = [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
    latest, *paths = (os.path.join(folder, _names.decode(path)) for path in raw)
    return CheckpointState(latest, paths, list(state.all_model_checkpoint_timestamps), state.last_preserved_timestamp)


def latest_checkpoint(checkpoint_dir: Path, latest_filename: str | None = None) -> str | None:
    """The prefix that the state file names, or None. It is found in a directory that has moved, too."""
    folder = os.fsdecode(checkpoint_dir)
    state = get_checkpoint_state(folder, latest_filename)
    if state is None:
        return None
    stated = state.model_checkpoint_path
    beside = os.path.join(folder, stated.replace("\\", "/").rpartition("/")[2])
    # As with every state file, what it says must not lead to another host.
    paths = [beside] if "://" in stated and not stated.startswith(folder) else [stated, beside]
    return next((path for path in paths if directory.exists(file_at(path))), None)


def checkpoint_exists(checkpoint_prefix: Path) -> bool:
    """Whether PREFIX.index or PREFIX itself exists. As in TensorFlow, a local prefix may have wildcards."""
    prefix = os.fsdecode(checkpoint_prefix)
    if not prefix:
        return False
    place = file_at(prefix)
    if place.plus(".index").is_file() or place.is_file() or place.is_dir():
        return True
    return place.on_disk and bool(glob.glob(prefix + ".index") or glob.glob(prefix))


def checkpoints_iterator(
    checkpoint_dir: Path,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yield the latest checkpoint whenever it changes. After `timeout` idle seconds, stop if `timeout_fn` agrees."""
    previous, idle_since = None, time.monotonic()
    while True:
        prefix = latest_checkpoint(checkpoint_dir)
        if prefix not in (None, previous):
            previous, yielded = prefix, time.monotonic()
            yield str(prefix)
            time.sleep(max(0.0, yielded + min_interval_secs - time.monotonic()))
        elif timeout is None or time.monotonic() + _POLL_SECONDS <= idle_since + timeout:
            time.sleep(_POLL_SECONDS)
            continue
        elif timeout_fn is None or timeout_fn():
            return
        idle_since = time.monotonic()
