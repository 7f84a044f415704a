"""Writing a Keras file again with other values.

Only Keras knows how a model's layers map to groups, so the file that was read is the template: its groups
and attributes are copied, and its datasets are made anew.
"""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any

from tfckpt import _names
from tfckpt._checkpoint import Contents
from tfckpt._formats import manifest
from tfckpt._formats.keras import hdf5
from tfckpt._formats.keras.names import is_positional
from tfckpt._formats.keras.reader import WEIGHTS_MEMBER, weights_member
from tfckpt._formats.keras.roles import KerasBindings
from tfckpt._io.archives.zip_members import members, span_of
from tfckpt._io.files import File
from tfckpt._io.sniff import kind_of
from tfckpt._io.staging import staged_file
from tfckpt._tensors.batches import in_turn
from tfckpt._tensors.data import Data, as_bytes
from tfckpt.errors import UnsupportedError, UsageError

_OTHERWISE = "write .safetensors or .npz instead"
_LEGACY_OPTIMIZER = "optimizer_weights"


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
        return [member] if (member := weights_member(origin)) else []
    if kind_of(origin) == "manifest":
        return manifest.listed_shards(origin, manifest.read_manifest(origin)[1])
    return [origin]


def _check_ending(contents: Contents, target: File, positional: bool) -> None:
    """Keras chooses its reader by the ending."""
    assert contents.origin is not None
    endings = [".weights.h5", *[".keras"] * (contents.format == "keras_zip")] if positional else [".h5", ".hdf5"]
    own, wanted = (
        next((end for end in (".weights.h5", ".h5", ".hdf5", ".keras") if file.name.lower().endswith(end)), None)
        for file in (contents.origin, target)
    )
    if wanted not in (None, *endings) and (positional or wanted != own):
        cause = f"Keras could not load the layout of {contents.origin.name} under this ending; use"
        raise UsageError(f"{cause} {' or '.join(endings)}", file=target)


def _check_tensors(data: Mapping[str, Data], stored: hdf5.Listing, target: File, has_model: bool) -> None:
    def refuse(key: str, cause: str) -> UnsupportedError:
        return UnsupportedError(f"{cause}; {_OTHERWISE}", file=target, tensor=key)

    bindings = KerasBindings(stored.data, stored.names, None)
    state = {key for key, binding in bindings.items() if binding.role in ("optimizer", "average")}
    if new := data.keys() - stored.data.keys():
        raise refuse(min(new), "has no place in the Keras file that was read")
    if (absent := stored.data.keys() - data.keys()) and absent != state:
        raise refuse(min(absent - state or absent), "is needed by Keras: only the whole optimizer can be dropped")
    positional = is_positional(stored.data)
    for key, tensor in data.items():
        before, dtype = stored.data[key], tensor.dtype
        if has_model and tensor.shape != before.shape:
            raise refuse(key, "has a new shape, which the model's configuration in the file would contradict")
        usable = (dtype.in_numpy and dtype.kind != "opaque") or (dtype.name == "bfloat16" and positional)
        if not usable or (dtype.kind == "string") != (before.dtype.kind == "string"):
            raise refuse(key, f"is {dtype.name}, which Keras cannot load from this file")


def _copy_groups(template: File, root: Any, without: str | None) -> None:
    with hdf5.opened(template) as source:
        for path, group in [("/", source), *hdf5.walk(source, template)]:
            if isinstance(group, hdf5.library().Group) and path.partition("/")[0] != without:
                copy = root.require_group(path)
                for name in group.attrs:
                    copy.attrs.create(name, group.attrs[name], dtype=group.attrs.get_id(name).dtype)


def _reserve(root: Any, key: str, tensor: Data) -> int | None:
    """Make the dataset, and say where its bytes go. None means that nothing is left to write."""
    h5py = hdf5.library()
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


def _write_hdf5(out: IO[bytes], data: Mapping[str, Data], templates: Sequence[File]) -> None:
    trained = any(key.startswith(f"{_LEGACY_OPTIMIZER}/") for key in data)
    keys = sorted(data, key=lambda key: data[key].position)
    with hdf5.library().File(out, "w") as root:
        for template in templates:
            _copy_groups(template, root, None if trained else _LEGACY_OPTIMIZER)
        offsets = {key: offset for key in keys if (offset := _reserve(root, key, data[key])) is not None}
    for offset, tensor in zip(offsets.values(), in_turn(data[key] for key in offsets), strict=True):
        out.seek(offset)
        for chunk in tensor.chunks():
            out.write(as_bytes(chunk))


def _write_archive(out: IO[bytes], data: Mapping[str, Data], templates: Sequence[File], origin: File) -> None:
    with zipfile.ZipFile(out, "w") as archive, origin.open() as reader:
        for member in members(origin):
            entry = zipfile.ZipInfo(member.filename, member.date_time)
            entry.external_attr = 0o644 << 16
            with archive.open(entry, "w", force_zip64=True) as stream:
                if member.filename != WEIGHTS_MEMBER:
                    stream.writelines(span_of(reader, member).pieces(member.filename))
                    continue
                with tempfile.TemporaryFile() as weights:  # HDF5 seeks as it writes, and a zip member cannot
                    _write_hdf5(weights, data, templates)
                    weights.seek(0)
                    shutil.copyfileobj(weights, stream)


def write_keras(contents: Contents, target: File, overwrite: bool) -> None:
    templates = _templates(contents, target)
    assert contents.origin is not None
    listings = [hdf5.read_hdf5(template) for template in templates]
    stored = hdf5.Listing(
        {key: tensor for listing in listings for key, tensor in listing.data.items()},
        {path: name for listing in listings for path, name in listing.names.items()},
        frozenset(name for listing in listings for name in listing.attributes),
    )
    _check_ending(contents, target, is_positional(stored.data))
    zipped = contents.format == "keras_zip" and not target.name.lower().endswith(".h5")
    _check_tensors(contents.data, stored, target, zipped or "model_config" in stored.attributes)
    with staged_file(target, overwrite, contents.files) as out:
        if zipped:
            _write_archive(out, contents.data, templates, contents.origin)
        else:
            _write_hdf5(out, contents.data, templates)
