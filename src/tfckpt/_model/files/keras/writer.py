"""Writing a Keras file again, after an edit.

Only Keras knows how a model's layers map to groups, so the file that was read is the template: its groups
and attributes are copied, and its datasets are made anew. An edited config replaces the template's.
"""

from __future__ import annotations

import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.config import STATE_GROUP
from tfckpt._model.files.keras.datasets import OTHERWISE, check_dtypes, is_copied, write_hdf5, write_list, wrong_dtype
from tfckpt._model.files.keras.joined.source import JoinedSource
from tfckpt._model.files.keras.joined.writer import write_joined
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.reader import hdf5_files
from tfckpt._model.files.keras.roles import KerasBindings
from tfckpt._readers.keras.source import LAYERS_GROUP, Edits, KerasSource, SavedConfig
from tfckpt._storage.io.archives.zip import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import CONFIG_MEMBER, WEIGHTS_MEMBER, is_in_keras_folder, keras_folder_members
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import UnsupportedError, UsageError

_ASSETS = "assets/"


class _Template:
    """What the new file takes over from the one that was read: all but the tensors."""

    def __init__(self, files: Sequence[File], source: KerasSource | None) -> None:
        """`files` are the HDF5 files that were read."""
        self.files, self.has_config = files, True
        self.edited, self.edits = (source.edited, source.edits) if source else (None, Edits())

    def member_name(self, name: str) -> str | None:
        """A layer's assets are in a folder with the path of its group."""
        if not name.startswith(_ASSETS):
            return name
        path = self.edits.moved(name.removeprefix(_ASSETS))
        return path and _ASSETS + path

    def listing(self) -> hdf5.H5Listing:
        """The template's tensors, under the paths that they have now."""
        stored, moved = hdf5.read_hdf5(*self.files), self.edits.moved
        data = {new: tensor for path, tensor in stored.data.items() if (new := moved(path))}
        names = {new: name for path, name in stored.names.items() if (new := moved(path))}
        return stored._replace(data=data, names=names)

    def copy_groups(self, root: Any, paths: Collection[str]) -> None:
        """`paths` are those of the tensors that will be written."""
        has_state = any(path.startswith(f"{STATE_GROUP}/") for path in paths)
        for file in self.files:
            with hdf5.opened(file) as old:
                for path, group in [("/", old), *hdf5.walk(old, file)]:
                    new = self.edits.moved(path)
                    if new is None or (path.partition("/")[0] == STATE_GROUP and not has_state):
                        continue
                    # Any other group is made along with the tensors in it.
                    if isinstance(group, hdf5.library().Group) and (len(group.attrs) or not len(group)):
                        _copy_attributes(group, root.require_group(_names.encode(new)))
        if self.edited and self.edited.groups is not None:
            _write_lists(root, self.edited, has_state)
        for path, name in self.edits.names.items():
            if "name" in getattr(root.get(f"{path}/vars"), "attrs", ()):
                root[f"{path}/vars"].attrs["name"] = name
        for name in () if self.has_config else ("model_config", "training_config"):
            root.attrs.pop(name, None)


def _copy_attributes(old: Any, new: Any) -> None:
    for name in old.attrs:
        new.attrs.create(name, old.attrs[name], dtype=old.attrs.get_id(name).dtype)


def _write_lists(root: Any, saved: SavedConfig, has_state: bool) -> None:
    """The attributes of an .h5 file that describe its model."""
    for name, text in (("model_config", saved.config), ("training_config", saved.training)):
        if text is None:
            root.attrs.pop(name, None)
        else:
            # Keras up to 2.4 decodes the attribute, so it has to stay bytes if it was.
            stored = root.attrs.get_id(name).dtype
            root.attrs.create(name, text, dtype=stored if stored.kind == "O" else hdf5.library().string_dtype("ascii"))
    assert saved.groups is not None
    write_list(root[LAYERS_GROUP], "layer_names", list(saved.groups))
    lists = {f"{LAYERS_GROUP}/{layer}": paths for layer, paths in saved.groups.items()}
    for group, paths in (lists | ({STATE_GROUP: saved.state} if has_state else {})).items():
        write_list(root[_names.encode(group)], "weight_names", [path.removeprefix(f"{group}/") for path in paths])


def _files_read(contents: Contents, target: File) -> Sequence[File]:
    origin = contents.origin
    if origin is None or contents.format not in ("keras_h5", "keras_zip"):
        raise UsageError(
            "only tensors that were read from a Keras file can be written as one. Save the model's weights from "
            "Keras, then fill them: `tfckpt match CKPT model.weights.h5 --save-map map.json` and "
            "`tfckpt assign model.weights.h5 --from CKPT --map map.json -o OUT.weights.h5`. "
            "For a whole model, run `tfckpt export MODEL -o NEW.keras`, and make any edits to that",
            file=target,
        )
    return hdf5_files(contents)


def _has_members(contents: Contents) -> bool:
    """Whether it was read from a .keras archive, or from the folder of one."""
    return contents.format == "keras_zip" or (contents.origin is not None and is_in_keras_folder(contents.origin))


def _check_ending(contents: Contents, target: File, positional: bool) -> None:
    """Keras chooses its reader by the ending."""
    assert contents.origin is not None
    endings = [".weights.h5"] if positional else [".h5", ".hdf5"]
    if positional and _has_members(contents):
        endings.append(".keras")
    own, wanted = (
        next((end for end in (".weights.h5", ".h5", ".hdf5", ".keras") if file.name.lower().endswith(end)), None)
        for file in (contents.origin, target)
    )
    if wanted not in (None, *endings) and (positional or wanted != own):
        cause = f"Keras could not load the layout of {contents.origin.name} under this ending; use"
        raise UsageError(f"{cause} {' or '.join(endings)}", file=target)


def _check_tensors(data: Mapping[str, Data], stored: hdf5.H5Listing, target: File, source: KerasSource | None) -> None:
    """Both go by the paths of the file that is being written."""

    def refuse(key: str, cause: str) -> UnsupportedError:
        return UnsupportedError(f"{cause}; {OTHERWISE}", file=target, tensor=key)

    if new := data.keys() - stored.data.keys():
        raise refuse(min(new), "has no place in the Keras file that was read")
    if absent := stored.data.keys() - data.keys():
        bindings = KerasBindings(stored.data, stored.names, None)
        state = {key for key, binding in bindings.items() if binding.role in ("optimizer", "average")}
        if absent != state:
            raise refuse(min(absent - state or absent), "is needed by Keras: only the whole optimizer can be dropped")
    has_bfloat16 = any(tensor.dtype.name == "bfloat16" for tensor in data.values())
    takes_bfloat16 = has_bfloat16 and is_positional(data) and not (source and source.saved.version.startswith("2."))
    check_dtypes(data, target, takes_bfloat16)
    for key, tensor in data.items():
        if not is_copied(tensor) and (tensor.dtype.kind == "string") != (stored.data[key].dtype.kind == "string"):
            raise wrong_dtype(key, tensor, target)


def _keeps_config(contents: Contents, reshaped: list[str], target: File, zipped: bool) -> bool:
    """For a file that had a config. An .h5 file can do without one that no longer fits, if the user left it out."""
    source = contents.source_as(KerasSource)
    if source and source.outdated and (zipped or not reshaped):
        raise UnsupportedError(f"cannot be written. {source.outdated}, or {OTHERWISE}", file=target)
    if not reshaped or (source and source.edited and not source.outdated):
        return True
    if zipped or source:
        advice = "write .weights.h5 instead" if zipped else "pass --no-graph (no_graph=True) to write the weights alone"
        cause = f"has a new shape, which the model's config would contradict; {advice}"
        raise UnsupportedError(cause, file=target, tensor=reshaped[0])
    warnings.warn(f"{target} gets the weights alone, as --no-graph asks", stacklevel=4)
    return False


def _members_of(contents: Contents) -> Iterator[tuple[zipfile.ZipInfo, Iterator[bytes | bytearray]]]:
    """Each member's name and date, and its bytes, which are read only if they are asked for."""
    origin = contents.origin
    assert origin is not None
    if contents.format == "keras_zip":
        with origin.open() as reader:
            for member in members(origin):
                yield member, span_of(reader, member).pieces(member.filename)
    else:
        for name, file in keras_folder_members(origin.parent).items():
            with file.open() as reader:
                yield zipfile.ZipInfo(name), reader.pieces(0, reader.size)


def _write_archive(out: IO[bytes], data: Mapping[str, Data], template: _Template, contents: Contents) -> None:
    with zipfile.ZipFile(out, "w") as archive:
        for member, pieces in _members_of(contents):
            name = template.member_name(member.filename)
            if name is None:
                continue
            entry = zipfile.ZipInfo(name, member.date_time)
            entry.external_attr = 0o644 << 16
            with archive.open(entry, "w", force_zip64=True) as stream:
                if name == WEIGHTS_MEMBER:
                    with tempfile.TemporaryFile() as weights:  # HDF5 seeks as it writes, and a zip member cannot
                        write_hdf5(weights, data, partial(template.copy_groups, paths=data))
                        weights.seek(0)
                        shutil.copyfileobj(weights, stream)
                elif name == CONFIG_MEMBER and template.edited:
                    stream.write(str(template.edited.config).encode())
                else:
                    stream.writelines(pieces)


def write_keras(contents: Contents, target: File, overwrite: bool) -> None:
    if (joined := contents.source_as(JoinedSource)) and _wants_whole(contents, joined, target):
        write_joined(contents, joined, target, overwrite)
    else:
        _write_like_original(replace(contents, source=None) if joined else contents, target, overwrite)


def _wants_whole(contents: Contents, source: JoinedSource, target: File) -> bool:
    """Weights stay a file of weights for as long as the config that was found beside them is still theirs."""
    endings = (".weights.h5",) if is_positional(contents.data) else (".h5", ".hdf5")
    is_like_original = contents.format == "keras_h5" and target.name.lower().endswith(endings)
    return source.is_named or source.is_changed or not is_like_original


def _write_like_original(contents: Contents, target: File, overwrite: bool) -> None:
    source = contents.source_as(KerasSource)
    template = _Template(_files_read(contents, target), source)
    stored = template.listing()
    _check_ending(contents, target, is_positional(stored.data))
    data = {source.place(key) if source else key: tensor for key, tensor in contents.data.items()}
    zipped = _has_members(contents) and not target.name.lower().endswith(".h5")
    if zipped or stored.with_config:
        reshaped = [key for key, tensor in data.items() if stored.data.get(key, tensor).shape != tensor.shape]
        template.has_config = _keeps_config(contents, reshaped, target, zipped)
    _check_tensors(data, stored, target, source)
    with staged_file(target, overwrite, contents.inputs()) as out:
        if zipped:
            _write_archive(out, data, template, contents)
        else:
            write_hdf5(out, data, partial(template.copy_groups, paths=data))
