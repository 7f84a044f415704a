"""Finding the files that hold a group of weights, and reading them as one."""

from __future__ import annotations

import re
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from tfckpt import _names
from tfckpt._storage.io import damage
from tfckpt._storage.io.base import File, Reader, parts_of
from tfckpt._storage.io.model_folder import ModelFolder
from tfckpt.errors import CorruptError, UnsupportedError

#: The size of the converter's shards, unless it is given another.
_USUAL_BYTES = 4 << 20
_ELSEWHERE = re.compile(r"[/\\]|.*[:\0]", re.DOTALL)
#: What a browser adds to the name of a download, if that name is taken.
_COPY = re.compile(r" ?\((\d{1,4})\)|-(\d{1,4})(?=\.\w+$)")


class JoinedShards(File):
    """A group's shards, end to end. An error names the first."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files, first = tuple(files), files[0]
        self.path, self.remote, self.gap = first.path, first.remote, first.gap
        #: Where each shard starts, and where the last one ends.
        self.bounds = list(accumulate((file.size() for file in files), initial=0))

    @property
    def name(self) -> str:
        return self.files[0].name

    @property
    def parent(self) -> File:
        return self.files[0].parent

    def child(self, name: str) -> File:
        return self.files[0].child(name)

    def is_file(self) -> bool:
        return True

    def open(self) -> Reader:
        return _JoinedReader(self)

    def shard_at(self, offset: int) -> int:
        """The number of the shard that has this byte."""
        return min(bisect_right(self.bounds, offset), len(self.files)) - 1


class _JoinedReader(Reader):
    file: JoinedShards

    def __init__(self, file: JoinedShards) -> None:
        self.file, self.size = file, file.bounds[-1]

    def read_into(self, buffer: memoryview, offset: int) -> None:
        if offset + len(buffer) > self.size:
            raise self.too_short(offset + len(buffer))
        while buffer:
            number = self.file.shard_at(offset)
            start, end = self.file.bounds[number : number + 2]
            piece, buffer = buffer[: end - offset], buffer[end - offset :]
            with self.file.files[number].open() as reader:
                reader.read_into(piece, offset - start)
            offset += len(piece)


def shard_named(description: File, path: str, size: int | None) -> File:
    """`size` is known for a model's only shard, which is how a browser saves it."""
    if _ELSEWHERE.match(path) or ".." in parts_of(path) or not parts_of(path):
        cause = f"lists the shard {path[:200]!r}, which is outside the model's folder"
        raise UnsupportedError(f"{cause}; put the shard beside this file, and list it by its name", file=description)
    file = description.parent.child("/".join(parts_of(path)))
    if size is not None and len(parts_of(path)) == 1:
        file = _downloaded_with(description, file, size)
    if not file.is_file():
        file.explain_absence()
        raise CorruptError(f"is missing, and {description.name} lists it; copy it too", file=file)
    if not ModelFolder(description).holds(file):
        cause = "is hidden, or is a link that leads outside the model's folder; put the shard itself in its place"
        raise UnsupportedError(cause, file=file)
    file.pin()
    return file


def _copies(file: File) -> dict[str, File]:
    """The files beside it that were downloaded under the same name, by their numbers. The first has ""."""
    found, plain = {}, _COPY.sub("", file.name)
    for name in file.parent.names():
        if _COPY.sub("", name) == plain and (copy := file.parent.child(name)).is_file():
            found["".join(map("".join, _COPY.findall(name)))] = copy
    return found


def _downloaded_with(description: File, listed: File, size: int) -> File:
    """A browser saves a second model as `model (1).json`, which still lists the first one's `model.weights.bin`."""
    if not listed.name.endswith(".weights.bin") or _COPY.search(listed.name):
        return listed
    is_renamed = _COPY.sub("", description.name) == listed.name.replace(".weights.bin", ".json") != description.name
    if not is_renamed and listed.is_file():
        return listed
    descriptions, shards = _copies(description), _copies(listed)
    if descriptions.keys() == shards.keys():
        fitting = [shards[number] for number, file in descriptions.items() if file == description]
    else:
        fitting = [file for file in shards.values() if file.size() == size]
    if len(fitting) > 1:
        raise UnsupportedError(
            f"may belong with any of {_names.quoted(file.name for file in fitting)}; "
            f"put it in a folder with the right one, and call that {listed.name!r}",
            file=description,
        )
    if not fitting or fitting[0] == listed:
        return listed
    warnings.warn(
        f"{description} lists {listed.name!r}; using {fitting[0].name!r}, as a browser renames it", stacklevel=2
    )
    return fitting[0]


def _odd_one(shards: JoinedShards) -> File:
    """All shards but the last are written with one size, and the last is no larger."""
    sizes = [end - start for start, end in zip(shards.bounds, shards.bounds[1:], strict=False)]
    if len(sizes) > 1:
        counts = Counter(sizes[:-1])
        usual = max(counts, key=lambda size: (counts[size], size))
        if len(sizes) == 2 and sizes[1] > usual:
            return shards.files[0]
        return next((file for file, size in zip(shards.files, sizes, strict=True) if size != usual), shards.files[-1])
    return shards.files[0]


def _story(file: File) -> str | None:
    with file.open() as reader:
        sample = damage.sample(reader)
    if sample.all_crlf:
        return damage.LINE_ENDS_GROWN.partition(", or undo")[0]
    return damage.accident(file) or (damage.REENCODED if sample.reencoded else None)


def sound_start(description: File, paths: Sequence[str]) -> list[File]:
    """The first shards of a damaged group, as far as their bytes are known to be in their places.

    Only the JSON's total says how long a shard should be. One is whole if it has the usual size, or the next one's.
    """
    files: list[File] = []
    with suppress(CorruptError):
        for path in paths:
            if _story(file := shard_named(description, path, None)):
                break
            files.append(file)
    sizes = [file.size() for file in files]
    if len(sizes) < 2 or sizes[0] not in (_USUAL_BYTES, sizes[1]):
        return files[:1]
    odd = next((number for number, size in enumerate(sizes) if size != sizes[0]), None)
    return files if odd is None else files[: odd + (sizes[odd] < sizes[0])]


def too_short(shards: JoinedShards, tensor: str, end: int) -> CorruptError:
    """For the first tensor that the shards cannot hold."""
    file, size = _odd_one(shards), shards.bounds[-1]
    whose = "this shard has" if len(shards.files) == 1 else f"the {len(shards.files)} shards have"
    advice = "copy this shard again, from the same save as the JSON file"
    if len(shards.files) == 2 and file == shards.files[1] and shards.bounds[1] != _USUAL_BYTES:  # either may be cut
        advice = advice.replace("shard", f"shard and {shards.files[0].name}")
    cause = f"ends at byte {end:,} but {whose} {size:,}"
    story = _story(file)
    return CorruptError(f"{cause}: this file {story}" if story else f"{cause}; {advice}", file=file, tensor=tensor)


def check_surplus(shards: JoinedShards, description: File, end: int) -> None:
    """TensorFlow.js ignores the bytes after the last weight. But they may show that the others have moved."""
    if (surplus := shards.bounds[-1] - end) <= 0:
        return
    file = _odd_one(shards)
    if story := _story(file):
        raise CorruptError(story, file=file)
    cause = f"has {surplus:,} bytes more than {description.name} lists"
    if file != shards.files[-1]:
        raise CorruptError(f"{cause}; copy this shard again, from the same save", file=file)
    warnings.warn(f"{file} {cause}, so the two may be from different saves", stacklevel=2)
