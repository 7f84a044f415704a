"""What Teachable Machine's downloads have in common, whatever their format."""

from __future__ import annotations

from tfckpt._readers.usage import ClassNames, Preparation
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import text_of

#: Its library takes the middle square of a picture.
PICTURES = Preparation((-1,), (1,), "it is a model of Teachable Machine", crops=True)
#: The names that its downloads give a model.
_MODELS = (
    "keras_model.h5 model.savedmodel model.tflite model_unquant.tflite vww_96_grayscale_quantized.tflite "
    "soundclassifier.tflite"
)


def without_numbers(lines: list[str]) -> list[str] | None:
    """None unless the lines are numbered as it writes them: `0 Cat`, `1 Dog`."""
    parts = [line.partition(" ") for line in lines]
    is_numbered = all(first == str(number) and name for number, (first, _, name) in enumerate(parts))
    return [name.strip() for *_, name in parts] if parts and is_numbered else None


def labels_beside(model: File) -> ClassNames | None:
    """Any other labels.txt may belong to another model in the folder."""
    model = model.parent if model.name == "saved_model.pb" else model
    if model.name not in _MODELS.split() or not (file := model.parent.child("labels.txt")).is_file():
        return None
    names = without_numbers(text_of(file.read_all(limits.STATE_BYTES)).rstrip().splitlines())
    return None if names is None else ClassNames(file.path, names)
