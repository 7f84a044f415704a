"""What Teachable Machine and ml5 say about a model, in a JSON file beside it."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tfckpt._readers.keras.entries import MALFORMED
from tfckpt._readers.source import ModelSource
from tfckpt._readers.teachable_machine import PICTURES
from tfckpt._readers.usage import ClassNames, Preparation, takes_no_pictures
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError, Error


@contextmanager
def _fields(file: File, flag: str) -> Iterator[dict[str, Any]]:
    """Empty if the file is absent, or is another program's. `flag` is what makes it needless."""
    try:
        root = json.loads(file.read_all(limits.HEADER_BYTES)) if file.is_file() else None
        yield root if isinstance(root, dict) else {}
    except Error:
        raise
    except MALFORMED as error:
        cause = f"cannot be read ({str(error)[:200]}); copy it again, or pass {flag} to do without it"
        raise CorruptError(cause, file=file) from None


def _teachable_file(model: File) -> File:
    return model.parent.child("metadata.json")


def _ml5_file(model: File) -> File:
    return model.parent.child(f"{model.name.removesuffix('.json')}_meta.json")


def _only_column(fields: dict[str, Any], side: str) -> dict[str, Any]:
    """ml5 joins all the columns of a side into one tensor."""
    columns = list(fields[side].values()) if "inputUnits" in fields and side in fields else []
    return dict(columns[0]) if len(columns) == 1 else {}


def _ml5_preparation(fields: dict[str, Any]) -> Preparation | None:
    """Its pictures are arrays of 0..255. If it normalises them, it maps the least and the greatest it saw to 0..1."""
    column = _only_column(fields, "inputs")
    if column.get("dtype") != "array" or not isinstance(units := fields["inputUnits"], list) or len(units) != 3:
        return None
    least, most = float(column["min"]), float(column["max"])
    if not (0 <= least < most <= 255 and most > 1 and most == math.floor(most)):
        return None  # the author prepared the pixels in some other way
    if not fields.get("isNormalized"):
        return Preparation((0,), (255,), "ml5 trained it on that")
    return Preparation((-least / (most - least) + 0,), ((255 - least) / (most - least),), "ml5 trained it on that")


def _named(file: File, names: Any) -> ClassNames:
    if not isinstance(names, list) or not all(isinstance(name, (str, int, float)) for name in names):
        raise ValueError("its labels are not a list of names")
    return ClassNames(file.path, [str(name) for name in names])


class WebSource(ModelSource):
    """What layers models and graph models share. Those programs write models with one input and one output."""

    def preparation(self, signature: str, position: int) -> Preparation | None:
        with _fields(_teachable_file(self.file), "--scale") as fields:
            package, is_audio = (
                fields.get("packageName"),
                "tfjsSpeechCommandsVersion" in fields or "wordLabels" in fields,
            )
        if is_audio or package == "@teachablemachine/pose":
            raise takes_no_pictures(_teachable_file(self.file), "a spectrogram" if is_audio else "PoseNet's outputs")
        if package == "@teachablemachine/image":
            return PICTURES
        with _fields(_ml5_file(self.file), "--scale") as fields:
            return _ml5_preparation(fields)

    def class_names(self, signature: str, position: int) -> ClassNames | None:
        with _fields(file := _teachable_file(self.file), "--labels") as fields:
            for key in ("labels", "wordLabels", *["words"] * ("frameSize" in fields)):  # the last two are for sound
                if fields.get(key):
                    return _named(file, fields[key])
        with _fields(file := _ml5_file(self.file), "--labels") as fields:
            if names := _only_column(fields, "outputs").get("uniqueValues"):
                return _named(file, names)
        with _fields(self.file, "--labels") as fields:  # where ml5's feature extractor keeps them
            names = fields.get("ml5Specs", {}).get("mapStringToIndex")
            return _named(self.file, names) if names else None
