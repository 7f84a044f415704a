"""The files that lie beside a checkpoint, and the config among them."""

from __future__ import annotations

import fnmatch
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.formats.directory import visible
from tfckpt._storage.io import limits
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ASSET_FOLDERS, ModelFolder
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import CorruptError, NotFoundError, UsageError

T = TypeVar("T")

_KINDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false", dict: "an object"}
#: A JSON file with none of these keys is about something else.
_SIGNS = {"hidden_size", "num_attention_heads", "n_head", "model_size", "model_hparam_overrides"}


class Neighbours:
    """The checkpoint's folder, with the assets of a SavedModel or a Hub module."""

    def __init__(self, contents: Contents) -> None:
        origin = contents.origin
        if origin is None or not contents.files:
            raise UsageError("a checkpoint in memory has no config or vocabulary beside it; save it in their folder")
        self.folder = origin if contents.format == "saved_model" or origin.is_dir() else origin.parent
        if origin.name == self.folder.name == "variables":
            self.folder = self.folder.parent
        self._own = ModelFolder(contents.files[0], self.folder)
        self._folders = [self.folder, *map(self.folder.child, ASSET_FOLDERS)]
        self._listed = {folder: visible(folder) for folder in self._folders}
        #: The files that were read, which no output may replace.
        self.used: list[File] = []

    def matching(self, pattern: str) -> list[File]:
        for folder, names in self._listed.items():
            # A web server lists nothing, but answers for a whole name.
            found = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern)] if names else [pattern]
            if files := [file for file in map(folder.child, found) if "*" not in file.name and file.is_file()]:
                return files
        return []

    def only(self, files: Sequence[File], what: str) -> File:
        if len(files) > 1:
            names = _names.quoted(file.name for file in files)
            raise UsageError(f"has several files that may be the {what}: {names}. Keep only one", file=self.folder)
        return files[0]

    def find(self, patterns: Sequence[str], what: str) -> File | None:
        """The file for the first pattern that has one."""
        files = next(filter(None, map(self.matching, patterns)), None)
        return self.only(files, what) if files else None

    def lacks(self, names: str, purpose: str, to_copy: str = "that") -> NotFoundError:
        advice = f"Copy {to_copy} here from the model that this one was trained from, since fine-tuning does not"
        return NotFoundError(f"has no {names}, which {purpose}. {advice}", file=self.folder)

    def read(self, file: File) -> bytes:
        self._own.require(file)
        self.used.append(file)
        return file.read_all(limits.HEADER_BYTES)

    def text(self, file: File) -> str:
        try:
            return text_of(self.read(file), "strict")
        except UnicodeDecodeError as error:
            raise CorruptError(f"is not UTF-8 at byte {error.start:,}; save it as UTF-8", file=file) from None

    def json_object(self, file: File) -> dict[str, Any]:
        text = self.text(file)
        try:
            found = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise CorruptError(accident(file) or f"is not valid JSON: {error}", file=file) from None
        if not isinstance(found, dict):
            raise CorruptError("should hold one JSON object, between { and }", file=file)
        return found


class StatedConfig:
    """What the config file says. Without such a file, it says nothing."""

    def __init__(self, values: Mapping[str, Any], file: File | None) -> None:
        self.values, self.file = values, file

    def get(self, key: str, kind: type[T]) -> T | None:
        value: Any = self.values.get(key)
        if type(value) is float and kind is int and value.is_integer():
            value = int(value)
        if value is None or type(value) is kind or (type(value) is int and kind is float):
            return cast("T | None", value)
        raise CorruptError(f"gives {key} as {json.dumps(value)[:50]}, but it must be {_KINDS[kind]}", file=self.file)

    def number(self, key: str, default: float) -> float:
        value = self.get(key, float)
        if value is not None and not 0 <= value <= 1:
            raise CorruptError(f"gives {key} as {value}, but it must be from 0 to 1", file=self.file)
        return default if value is None else float(value)

    def require(self, sizes: Mapping[str, int], source: str) -> None:
        """Refuse a config that gives other sizes than the `source` has."""
        stated = {key: self.get(key, int) for key in sizes}
        wrong = [
            f"{key} is {stated[key]}, not {size}" for key, size in sizes.items() if stated[key] not in (None, size)
        ]
        if wrong:
            raise self.contradicts(f"does not fit {source}: its {', and its '.join(wrong)}")

    def contradicts(self, cause: str) -> CorruptError:
        return CorruptError(f"{cause}. Use the config that this checkpoint was trained with", file=self.file)


def read_config(neighbours: Neighbours, usual_name: str) -> StatedConfig:
    for pattern in (usual_name, "config.json", "hparams.json", "*config*.json"):
        configs = {file: neighbours.json_object(file) for file in neighbours.matching(pattern)}
        if files := [file for file, values in configs.items() if pattern == usual_name or values.keys() & _SIGNS]:
            file = neighbours.only(files, "config")
            overrides = StatedConfig(configs[file], file).get("model_hparam_overrides", dict)  # ELECTRA's
            return StatedConfig({**configs[file], **(overrides or {})}, file)
    return StatedConfig({}, None)
