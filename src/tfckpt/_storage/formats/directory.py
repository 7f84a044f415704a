"""The TensorFlow checkpoints in a directory, and which of them is the latest.

The state file, `checkpoint`, is protobuf text that names the latest checkpoint and the ones kept.
"""

from __future__ import annotations

import re
import warnings

from tfckpt import _names
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File, Reader
from tfckpt._storage.io.sniff import kind_of, text_of
from tfckpt._storage.protobuf import Message
from tfckpt.errors import NotFoundError, UnsupportedError

STATE_NAME = "checkpoint"
_QUOTED = r"""(?m)^[ \t]*(all_)?model_checkpoint_paths?\s*+:\s*+["']?([^"'\r\n]+)"""
DATA_SHARD = re.compile(r"(.*)\.data-\d{5}-of-\d{5}(?:\.tempstate\d+)?", re.DOTALL)
_UNNAMED_FILE = r"\.(?:index|meta|data-\d{5}-of-\d{5})"
V1_SHARD = re.compile(r"(.*)-(\d{5}|\?{5})-of-(\d{5}|\?{5})", re.DOTALL)
SAFETENSORS_SHARD = re.compile(r"(.*)-\d{5}-of-\d{5,6}\.safetensors", re.DOTALL)
_KERAS_SHARD = re.compile(r"(.*)_\d{5}\.weights\.h5", re.DOTALL)
INDEX_ENDING = ".safetensors.index.json"
NPY_MANIFEST = "tensors.npy.json"
MANIFEST_ENDINGS = (INDEX_ENDING, ".weights.json", NPY_MANIFEST)
_STEP = re.compile(r"(.*)-(\d{1,18})(?:\.ckpt)?", re.DOTALL)
#: Content decides, but a directory may hold a whole data set, and each look costs a read.
_LOOKS = 2000


def _text(file: File) -> str | None:
    try:
        return text_of(file.read_all(limits.STATE_BYTES)) if file.is_file() else None
    except UnsupportedError:
        return None


def read_state(file: File) -> Message | None:
    """The CheckpointState message, or None where the file is absent or cannot be parsed."""
    text = _text(file)
    return None if text is None else protobuf.try_parse_text("CheckpointState", text)


def listed_paths(file: File) -> list[list[str]]:
    """The paths in a state file, latest first, each as the ways in which it can be meant.

    People type Windows paths into this file without doubling the backslashes, so the raw text counts too.
    """
    text = _text(file) or ""
    found = re.findall(_QUOTED, text)
    typed = [path for older, path in found if not older][-1:] + [path for older, path in found if older][::-1]
    state = protobuf.try_parse_text("CheckpointState", text)
    if state is None:
        return [[path] for path in typed]
    raw = [state.model_checkpoint_path, *reversed(state.all_model_checkpoint_paths)]
    parsed = [_names.decode(path) for path in raw if path]
    same = len(typed) == len(parsed)
    return [list(dict.fromkeys([path, typed[i] if same else path])) for i, path in enumerate(parsed)]


class _UnnamedPrefix(File):
    """What `saver.save(session, "model/")` writes: its files are `model/.index`, `model/.meta` and so on."""

    name = ""

    def __init__(self, directory: File) -> None:
        self.path, self.remote, self.gap = directory.path.rstrip("/") + "/", directory.remote, directory.gap
        self._directory = directory

    @property
    def parent(self) -> File:
        return self._directory

    def child(self, name: str) -> File:
        return self._directory.child(name)

    @property
    def container(self) -> File:
        return self if self._directory.container is self._directory else self._directory.container

    def is_file(self) -> bool:
        return False

    def open(self) -> Reader:
        raise NotFoundError("no such file", file=self)


def prefix_in(directory: File, name: str) -> File:
    """The prefix of that name, which may be empty."""
    return directory.child(name) if name else _UnnamedPrefix(directory)


def visible(directory: File) -> list[str]:
    """Hidden entries are macOS's `._` twins, and saves in progress. The files of an unnamed prefix do count."""
    return [name for name in directory.names() if not name.startswith(".") or re.fullmatch(_UNNAMED_FILE, name)]


def stem_and_step(name: str) -> tuple[str, int]:
    found = _STEP.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, -1)


def v1_shards(prefix: File) -> list[File]:
    """The shards of `prefix` that exist."""
    found = ((name, V1_SHARD.fullmatch(name)) for name in prefix.parent.names())
    return [prefix.parent.child(name) for name, match in found if match and match[1] == prefix.name]


def all_v1_shards(prefix: File, count: str) -> tuple[File, ...]:
    """The shards that `prefix` should have. `count` is the five digits that end their names."""
    return tuple(prefix.plus(f"-{number:05d}-of-{count}") for number in range(max(1, int(count))))


def data_shards(prefix: File) -> list[File]:
    """The prefix's data files that exist, those left by earlier or unfinished saves included."""
    found = map(DATA_SHARD.fullmatch, prefix.parent.names())
    return [prefix.parent.child(shard[0]) for shard in found if shard and shard[1] == prefix.name]


def manifest_of(shard: File) -> File | None:
    """The index of a safetensors or Keras shard, if the name is a shard's and the index is beside it."""
    for pattern, ending in ((SAFETENSORS_SHARD, INDEX_ENDING), (_KERAS_SHARD, ".weights.json")):
        if (found := pattern.fullmatch(shard.name)) and (index := shard.parent.child(found[1] + ending)).is_file():
            return index
    return None


def first_shard(pattern: File) -> File:
    """Shard 0 of `PREFIX-?????-of-NNNNN`, which can be found where nothing can be listed."""
    return pattern.parent.child(pattern.name.replace("-?????-of-", "-00000-of-"))


def exists(prefix: File) -> bool:
    if prefix.plus(".index").is_file():
        return True
    pattern = V1_SHARD.fullmatch(prefix.name)
    if pattern and "?" in prefix.name:
        return first_shard(prefix).is_file() or bool(v1_shards(prefix.parent.child(pattern[1])))
    return (prefix.is_file() and prefix.name != STATE_NAME) or bool(v1_shards(prefix))


def checkpoints(directory: File) -> list[File]:
    """Every prefix in the directory, oldest first: by step within one run, otherwise by time."""
    names = visible(directory)
    found = {name.removesuffix(".index"): name for name in names if name.endswith(".index")}
    others = [name for name in names if not DATA_SHARD.fullmatch(name) and not name.endswith(".index")]
    others.sort(key=lambda name: (name.endswith(".meta"), "ckpt" not in name))
    for name in () if found and directory.remote else others[:_LOOKS]:
        file = directory.child(name)
        if file.is_file() and is_table(file):
            shard = V1_SHARD.fullmatch(name)
            found.setdefault(shard[1] if shard else name, name)
    newest: dict[str, float] = {}
    for prefix, name in found.items():
        stem, file = stem_and_step(prefix)[0], directory.child(name)
        newest[stem] = max(newest.get(stem, 0.0), file.modified() if file.is_file() else -1.0)

    def age(prefix: str) -> tuple[object, ...]:
        stem, step = stem_and_step(prefix)
        return newest[stem], _names.natural(stem), step

    return [prefix_in(directory, p) for p in sorted(found, key=age) if directory.child(found[p]).is_file()]


def is_table(file: File) -> bool:
    try:
        return kind_of(file) == "table"
    except PermissionError:
        return False


def _meant(directory: File, path: str) -> File | None:
    """The checkpoint that a state file's path stands for.

    One of that name in the directory itself wins: after a copy, an absolute path leads to the original.
    A path is never taken as a URL, so a state file cannot send us to another host.
    """
    if (path == "." or path.endswith(("/", "\\"))) and exists(unnamed := _UnnamedPrefix(directory)):
        return unnamed
    parts = [part for part in re.split(r"[\\/]+", path) if part not in ("", ".")]
    if not parts or "\0" in path or parts[-1] == "..":
        return None
    absolute = bool(re.match(r"[\\/]|[A-Za-z][\w+.-]*:", path))
    tails = ["/".join(parts[-count:]) for count in range(1, min(len(parts), 4) + 1) if ".." not in parts[-count:]]
    tails = [tail for tail in tails if ":" not in tail.partition("/")[0] or "/" not in tail]
    if directory.remote:
        options = tails
    elif absolute:
        options = [*tails, path] if re.match("/[^/]", path) else tails
    else:
        options = ["/".join(parts), *tails]
    return next((prefix for prefix in map(directory.child, options) if exists(prefix)), None)


def unindexed(directory: File) -> list[File]:
    """The prefixes that have data but no index, by name and step."""
    names = visible(directory)
    found = {shard[1] for shard in map(DATA_SHARD.fullmatch, names) if shard}
    found -= {name.removesuffix(".index") for name in names if name.endswith(".index")}
    return [prefix_in(directory, name) for name in sorted(found, key=_names.natural)]


def named_but_unindexed(state: File) -> File | None:
    """The checkpoint that a state file calls the latest, if its data is beside that file and its index is not."""
    names = {re.split(r"[\\/]", path)[-1] for ways in listed_paths(state)[:1] for path in ways}
    return next((prefix for prefix in unindexed(state.parent) if prefix.name in names), None) if names else None


def _run_of(path: str) -> str:
    """What the names of one run's checkpoints have in common: all but their steps and scores."""
    return re.sub(r"[-_.]?\d+", "", re.split(r"[\\/]", path)[-1])


def latest(directory: File, state: File | None = None) -> File | None:
    """The checkpoint that the state file names, or else the last of the only run, with a warning."""
    state = state or directory.child(STATE_NAME)
    listed = listed_paths(state)
    for position, ways in enumerate(listed):
        if prefix := next(filter(None, (_meant(directory, path) for path in ways)), None):
            if position:
                warnings.warn(_passed_over(state, listed[0][0], prefix), stacklevel=2)
            return prefix
    found = checkpoints(directory)
    if not found:
        return None
    # Among different runs, only the files' times could decide, and a copy or a download changes those.
    named = [prefix for prefix in found if listed and _run_of(prefix.name) == _run_of(listed[0][0])]
    found = named or found
    if len(runs := {_run_of(prefix.name): prefix.name for prefix in found}) > 1:
        cause = "holds the checkpoints of several runs, and no state file says which is the latest; name one, such as"
        raise NotFoundError(f"{cause} {_names.quoted(runs.values(), 8)}", file=directory)
    if listed:
        warnings.warn(_passed_over(state, listed[0][0], found[-1]), stacklevel=2)
    elif len(found) > 1:
        cause = f"has {len(found)} checkpoints and no usable state file; using {found[-1].name!r}"
        warnings.warn(f"{directory} {cause}", stacklevel=2)
    return found[-1]


def _passed_over(state: File, named: str, used: File) -> str:
    why = "has lost its index (see `tfckpt repair`)" if named_but_unindexed(state) else "is absent"
    return f"{state} names {named!r}, which {why}; using {used.name!r}"


def graph_beside(prefix: File) -> File | None:
    """PREFIX.meta; or the .meta of another step, since people save the graph once; or graph.pbtxt."""
    if (meta := prefix.plus(".meta")).is_file():
        return meta
    stem = stem_and_step(prefix.name)[0]
    metas = [name for name in visible(prefix.parent) if name.endswith(".meta")]
    steps = [(found[1], name) for name in metas if (found := stem_and_step(name.removesuffix(".meta")))[0] == stem]
    other = prefix.parent.child(max(steps)[1] if steps else "graph.pbtxt")
    return other if other.is_file() else None
