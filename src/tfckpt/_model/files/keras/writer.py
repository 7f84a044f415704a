"""Writing a Keras file again, after an edit.

Only Keras knows how a model's layers map to groups, so the file that was read is the template: its groups
and attributes are copied, and its datasets are made anew. An edited config replaces the template's.
"""

from __future__ import annotations

import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, TypeGuard

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.folder import CONFIG_MEMBER, WEIGHTS_MEMBER, folder_members, is_in_folder
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.reader import weights_member
from tfckpt._model.files.keras.roles import KerasBindings
from tfckpt._model.files.keras.template import FileTemplate
from tfckpt._readers.keras.source import KerasSource
from tfckpt._storage.formats import manifest
from tfckpt._storage.io.archives.zip_members import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import kind_of
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.batches import in_turn
from tfckpt._storage.tensors.data import Data, as_bytes
from tfckpt.errors import UnsupportedError, UsageError

_OTHERWISE = "write .safetensors or .npz instead"


def _templates(contents: Contents, target: File) -> Sequence[File]:
    origin = contents.origin
    if origin is None or contents.format not in ("keras_h5", "keras_zip"):
        raise UsageError(
            "only tensors that were read from a Keras file can be written as one. Save the model's weights from "
            "Keras, then fill them: `tfckpt match CKPT model.weights.h5 --save-map map.json` and "
            "`tfckpt assign model.weights.h5 --from CKPT --map map.json -o OUT.weights.h5`",
            file=target,
        )
    if contents.format == "keras_zip":
        return [weights_member(origin)]
    if kind_of(origin) == "manifest":
        return manifest.listed_shards(origin, manifest.read_manifest(origin)[1])
    return [origin]


def _has_members(contents: Contents) -> bool:
    """Whether it was read from a .keras archive, or from the folder of one."""
    return contents.format == "keras_zip" or (contents.origin is not None and is_in_folder(contents.origin))


def _check_ending(contents: Contents, target: File, positional: bool) -> None:
    """Keras chooses its reader by the ending."""
    assert contents.origin is not None
    endings = [".weights.h5", *[".keras"] * _has_members(contents)] if positional else [".h5", ".hdf5"]
    own, wanted = (
        next((end for end in (".weights.h5", ".h5", ".hdf5", ".keras") if file.name.lower().endswith(end)), None)
        for file in (contents.origin, target)
    )
    if wanted not in (None, *endings) and (positional or wanted != own):
        cause = f"Keras could not load the layout of {contents.origin.name} under this ending; use"
        raise UsageError(f"{cause} {' or '.join(endings)}", file=target)


def _is_copied(tensor: Data) -> TypeGuard[hdf5.Dataset]:
    """Text and records that an author keeps in the file. They stay in their own HDF5 types."""
    return isinstance(tensor, hdf5.Dataset) and tensor.dtype.kind in ("string", "opaque")


def _check_tensors(data: Mapping[str, Data], stored: hdf5.H5Listing, target: File, source: KerasSource | None) -> None:
    """Both go by the paths of the file that is being written."""

    def refuse(key: str, cause: str) -> UnsupportedError:
        return UnsupportedError(f"{cause}; {_OTHERWISE}", file=target, tensor=key)

    if new := data.keys() - stored.data.keys():
        raise refuse(min(new), "has no place in the Keras file that was read")
    if absent := stored.data.keys() - data.keys():
        bindings = KerasBindings(stored.data, stored.names, None)
        state = {key for key, binding in bindings.items() if binding.role in ("optimizer", "average")}
        if absent != state:
            raise refuse(min(absent - state or absent), "is needed by Keras: only the whole optimizer can be dropped")
    takes_bfloat16 = any(t.dtype.name == "bfloat16" for t in data.values()) and _is_keras_3(stored, source)
    for key, tensor in (item for item in data.items() if not _is_copied(item[1])):
        dtype = tensor.dtype
        usable = (dtype.in_numpy and dtype.kind != "opaque") or (dtype.name == "bfloat16" and takes_bfloat16)
        if not usable or (dtype.kind == "string") != (stored.data[key].dtype.kind == "string"):
            raise refuse(key, f"is {dtype.name}, which Keras cannot load from this file")


def _is_keras_3(stored: hdf5.H5Listing, source: KerasSource | None) -> bool:
    return is_positional(stored.data) and not (source and source.saved.version.startswith("2."))


def _keeps_config(contents: Contents, reshaped: list[str], target: File, zipped: bool) -> bool:
    """For a file that had a config. An .h5 file can do without one that no longer fits, if the user left it out."""
    source = contents.source_as(KerasSource)
    if source and source.outdated and (zipped or not reshaped):
        raise UnsupportedError(f"cannot be written. {source.outdated}, or {_OTHERWISE}", file=target)
    if not reshaped or (source and source.edits and not source.outdated):
        return True
    if zipped or source:
        advice = "write .weights.h5 instead" if zipped else "pass --no-graph (no_graph=True) to write the weights alone"
        cause = f"has a new shape, which the model's config would contradict; {advice}"
        raise UnsupportedError(cause, file=target, tensor=reshaped[0])
    warnings.warn(f"{target} gets the weights alone, as --no-graph asks", stacklevel=4)
    return False


def _reserve(root: Any, key: str, tensor: Data) -> int | None:
    """Make the dataset, and say where its bytes go. None means that nothing is left to write."""
    h5py = hdf5.library()
    if _is_copied(tensor):
        with hdf5.opened(tensor.file, tensor.name) as old:
            root.copy(old[_names.encode(tensor.name)], root, _names.encode(key))
        return None
    if tensor.dtype.kind == "string":
        values = tensor.load()
        if any(b"\0" in item for item in values.flat):
            raise UnsupportedError(f"holds NUL, which HDF5 strings cannot; {_OTHERWISE}", tensor=key)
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


def _write_hdf5(out: IO[bytes], data: Mapping[str, Data], template: FileTemplate) -> None:
    keys = sorted(data, key=lambda key: data[key].position)
    with hdf5.library().File(out, "w") as root:
        template.copy_groups(root, data)
        offsets = {key: offset for key in keys if (offset := _reserve(root, key, data[key])) is not None}
    for offset, tensor in zip(offsets.values(), in_turn(data[key] for key in offsets), strict=True):
        out.seek(offset)
        for chunk in tensor.chunks():
            out.write(as_bytes(chunk))


def _members_of(contents: Contents) -> Iterator[tuple[zipfile.ZipInfo, Iterator[bytes | bytearray]]]:
    """Each member's name and date, and its bytes, which are read only if they are asked for."""
    origin = contents.origin
    assert origin is not None
    if contents.format == "keras_zip":
        with origin.open() as reader:
            for member in members(origin):
                yield member, span_of(reader, member).pieces(member.filename)
    else:
        for name, file in folder_members(origin.parent).items():
            with file.open() as reader:
                yield zipfile.ZipInfo(name), reader.pieces(0, reader.size)


def _write_archive(out: IO[bytes], data: Mapping[str, Data], template: FileTemplate, contents: Contents) -> None:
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
                        _write_hdf5(weights, data, template)
                        weights.seek(0)
                        shutil.copyfileobj(weights, stream)
                elif name == CONFIG_MEMBER and template.config:
                    stream.write(template.config.encode())
                else:
                    stream.writelines(pieces)


def write_keras(contents: Contents, target: File, overwrite: bool) -> None:
    template = FileTemplate(_templates(contents, target), contents.source_as(KerasSource))
    stored = template.listing()
    _check_ending(contents, target, is_positional(stored.data))
    source = contents.source_as(KerasSource)
    data = {source.place(key) if source else key: tensor for key, tensor in contents.data.items()}
    zipped = _has_members(contents) and not target.name.lower().endswith(".h5")
    if zipped or "model_config" in stored.attributes:
        reshaped = [key for key, tensor in data.items() if stored.data.get(key, tensor).shape != tensor.shape]
        template.has_config = _keeps_config(contents, reshaped, target, zipped)
    _check_tensors(data, stored, target, source)
    with staged_file(target, overwrite, contents.inputs()) as out:
        if zipped:
            _write_archive(out, data, template, contents)
        else:
            _write_hdf5(out, data, template)
