"""What a Keras file that is being written takes over from the one that was read: all but the tensors."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

from tfckpt import _names
from tfckpt._lazy import np
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.config import STATE_GROUP
from tfckpt._readers.keras.source import LAYERS_GROUP, KerasSource, SavedConfig
from tfckpt._storage.io.files import File

#: HDF5 cannot keep more than 64 KiB in an attribute, so Keras cuts a long list into NAME0, NAME1 and so on.
_ATTRIBUTE_BYTES = 64_000
_ASSETS = "assets/"


class FileTemplate:
    def __init__(self, files: Sequence[File], source: KerasSource | None) -> None:
        """`files` are the HDF5 files that were read."""
        self.files = files
        self.source = source if source and source.edits else None
        self.has_config = True

    @property
    def config(self) -> str | None:
        """The JSON that replaces the template's, after an edit."""
        return str(self.source.saved.config) if self.source else None

    def _moved(self, path: str) -> str | None:
        return self.source.moved(path) if self.source else path

    def member_name(self, name: str) -> str | None:
        """A layer's assets are in a folder with the path of its group."""
        if not name.startswith(_ASSETS):
            return name
        path = self._moved(name.removeprefix(_ASSETS))
        return path and _ASSETS + path

    def listing(self) -> hdf5.H5Listing:
        """The template's tensors, under the paths that they have now."""
        listings = [hdf5.read_hdf5(file) for file in self.files]
        return hdf5.H5Listing(
            {new: tensor for one in listings for path, tensor in one.data.items() if (new := self._moved(path))},
            {new: name for one in listings for path, name in one.names.items() if (new := self._moved(path))},
            frozenset(name for one in listings for name in one.attributes),
        )

    def copy_groups(self, root: Any, paths: Collection[str]) -> None:
        """`paths` are those of the tensors that will be written."""
        has_state = any(path.startswith(f"{STATE_GROUP}/") for path in paths)
        for file in self.files:
            with hdf5.opened(file) as old:
                for path, group in [("/", old), *hdf5.walk(old, file)]:
                    new = self._moved(path)
                    if new is None or (path.partition("/")[0] == STATE_GROUP and not has_state):
                        continue
                    # Any other group is made along with the tensors in it.
                    if isinstance(group, hdf5.library().Group) and (len(group.attrs) or not len(group)):
                        _copy_attributes(group, root.require_group(_names.encode(new)))
        if self.source and self.source.saved.groups is not None:
            _write_lists(root, self.source.saved, has_state)
        for path, name in self.source.edits.names.items() if self.source and self.source.edits else ():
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
    _write_list(root[LAYERS_GROUP], "layer_names", list(saved.groups))
    lists = {f"{LAYERS_GROUP}/{layer}": paths for layer, paths in saved.groups.items()}
    for group, paths in (lists | ({STATE_GROUP: saved.state} if has_state else {})).items():
        _write_list(root[_names.encode(group)], "weight_names", [path.removeprefix(f"{group}/") for path in paths])


def _write_list(group: Any, attribute: str, names: list[str]) -> None:
    for name in [name for name in group.attrs if re.fullmatch(rf"{attribute}\d*", name)]:
        del group.attrs[name]
    values = np.array([_names.encode(name) for name in names], "S")
    step = max(1, _ATTRIBUTE_BYTES // values.itemsize)
    if len(values) <= step:
        group.attrs[attribute] = values
        return
    for number, start in enumerate(range(0, len(values), step)):
        group.attrs[f"{attribute}{number}"] = values[start : start + step]
