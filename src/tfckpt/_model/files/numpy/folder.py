"""A folder with one .npy file per tensor, and a manifest that gives each file's tensor its name back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import IO, Any

from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.numpy.npy import write_npy
from tfckpt._model.files.numpy.npz import fit_numpy, noted
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.formats import manifest
from tfckpt._storage.formats.directory import NPY_MANIFEST
from tfckpt._storage.formats.portable import only
from tfckpt._storage.io.archives.zip_members import Span
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged
from tfckpt._storage.tensors.batches import in_threads, in_turn
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt.errors import CorruptError

_STEM_LENGTH = 120
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", re.IGNORECASE)  # on Windows, whatever follows
_OURS = re.compile(r"\w[\w.-]*\.npy", re.ASCII)


def file_names(names: Iterable[str]) -> dict[str, str]:
    """A name for each tensor's file that is safe on every system, and unique where case does not count."""
    chosen: dict[str, str] = {}
    taken: set[str] = set()
    counts: dict[str, int] = {}
    for name in names:
        dotted = re.sub(r"[./]+", ".", name.removesuffix(VALUE_SUFFIX))
        stem = re.sub(r"[^\w.-]", "_", dotted, flags=re.ASCII)[-_STEM_LENGTH:].lstrip(".-").rstrip(".") or "_"
        unique = stem = f"_{stem}" if _DEVICE.match(stem) else stem
        while unique.lower() in taken:
            counts[stem.lower()] = counts.get(stem.lower(), 1) + 1
            unique = f"{stem}-{counts[stem.lower()]}"
        taken.add(unique.lower())
        chosen[name] = f"{unique}.npy"
    return chosen


def read_npy_folder(index: File, entries: dict[str, Any]) -> Contents:
    def read(name: str) -> tuple[File, Data]:
        if not isinstance(entry := entries[name], dict):
            raise CorruptError("has a damaged entry; copy the folder again", file=index, tensor=name)
        file = manifest.listed_file(index, entry.get("file"))
        size = file.size()
        return file, noted(name, Span(file, 0, size, size), entry.get("note"))

    found = in_threads(read, list(entries), waiting=True) if index.remote else list(map(read, entries))
    data = {name: tensor for name, (_, tensor) in zip(entries, found, strict=True)}
    return Contents(by_key(data), "npy", index.parent, (*(file for file, _ in found), index))


def write_npy_folder(contents: Contents, directory: File, overwrite: bool) -> None:
    fitted, notes = fit_numpy(contents.data, ".npy")
    files = file_names(fitted)
    order = sorted(fitted, key=lambda name: fitted[name].position)

    def replaces() -> list[str]:
        directory.names()  # a store then answers for every file from one listing
        entries = manifest.previous_map(directory.child(NPY_MANIFEST), manifest.NPY_MAP).values()
        listed = [str(entry.get("file")) for entry in entries if isinstance(entry, dict)]
        old = dict.fromkeys(filter(_OURS.fullmatch, listed))
        refuse_strangers(directory, (name for name in files.values() if name not in old), "folder of tensors")
        return [*old, NPY_MANIFEST]

    checksums = Checksums(directory, NPY_MANIFEST)
    with staged(directory, replaces, overwrite, contents.inputs(), checksums=checksums) as stage:
        for name, tensor in zip(order, in_turn(fitted[name] for name in order), strict=True):
            with stage.create(files[name]) as out:
                write_npy(out, tensor)
        entries = {name: {"file": files[name]} | ({"note": notes[name]} if name in notes else {}) for name in fitted}
        stage.write(NPY_MANIFEST, manifest.encoded({**blank(len(files) + 1), manifest.NPY_MAP: entries}))


def write_one_npy(out: IO[bytes], data: Mapping[str, Data]) -> None:
    only(data, "an .npy file")
    write_npy(out, only(fit_numpy(data, ".npy")[0], "an .npy file")[1])
