"""Refusing an output whose ending promises another format than it would have."""

from __future__ import annotations

from tfckpt._io.files import ARCHIVE_ENDINGS, File
from tfckpt.errors import UsageError

_EXPORT = "`tfckpt export MODEL{}` (tfckpt.export) writes"
_CONVERT = "`tfckpt convert` writes the tensors in that format"

#: The endings, what they stand for, the formats that may have them, and what to do instead.
_KINDS: tuple[tuple[str, str, tuple[str, ...], str], ...] = (
    (".onnx", "an ONNX model", ("onnx",), f"{_EXPORT.format(' -o model.onnx')} one"),
    (".pb", "a frozen graph", ("frozen", "frozen_graph"), f"{_EXPORT.format(' -o frozen.pb')} one"),
    (
        ".pt .pth .ptl .pte .torch",
        "a PyTorch file",
        (),
        f"{_EXPORT.format(' --to torch -o FOLDER')} the model for PyTorch, and "
        "`tfckpt convert MODEL --layout torch -o model.safetensors` its weights",
    ),
    (
        ".tflite .lite",
        "a TensorFlow Lite model",
        (),
        f"tfckpt writes none. {_EXPORT.format(' --to saved_model -o FOLDER')} what TensorFlow's converter takes",
    ),
    (
        ".mlmodel .mlpackage .gguf .ggml .engine .trt .ort .caffemodel .pdparams .nemo .rknn",
        "another framework's model",
        (),
        f"tfckpt writes none. {_EXPORT.format(' -o model.onnx')} what most converters take",
    ),
    (".keras", "a Keras model", ("keras",), f"{_EXPORT.format(' -o model.keras')} one from a Keras model"),
    (".h5 .hdf5", "a Keras HDF5 file", ("keras",), "`tfckpt convert` writes one from a Keras file"),
    (".safetensors", "a safetensors file", ("safetensors",), _CONVERT),
    (".npz", "a NumPy archive", ("npz",), _CONVERT),
    (".npy", "a NumPy array", ("npy",), _CONVERT),
    (".csv", "a table", ("csv",), _CONVERT),
    (
        ".pkl .pickle .joblib .msgpack .mat .hdf .he5 .parquet .xlsx .tsv",
        "a format that tfckpt does not write",
        (),
        "`tfckpt convert` writes the tensors as .npz, .safetensors or .csv",
    ),
    (".meta .pbtxt", "a checkpoint's graph", (), "A checkpoint's prefix has no such ending; its graph is PREFIX.meta"),
    (".html .htm", "a web page", ("page",), "`tfckpt view` writes one"),
    (".png .jpg .jpeg .svg .pdf", "a picture", (), "`tfckpt view MODEL -o page.html` draws the model"),
    (" ".join((*ARCHIVE_ENDINGS, ".gz", ".xz", ".bz2", ".7z")), "an archive", (), "Write a folder, and pack that"),
)
#: Any single file may have one of these, but not an output that is no file.
_FILE_ENDINGS = (".bin", ".json", ".txt", ".xml", ".yaml", ".yml", ".py", ".js")
_SEVERAL_FILES = {
    "checkpoint": "the prefix of a TensorFlow checkpoint",
    "saved_model": "a SavedModel's folder",
    "torch": "a folder with PyTorch code",
}
_OTHER_WORDS = {"frozen": "a frozen graph", "frozen_graph": "a frozen graph", "page": "an HTML page"}


def refuse_other_ending(target: File, format: str) -> None:
    name = target.name.lower()
    result = _SEVERAL_FILES.get(format) or _OTHER_WORDS.get(format) or f"in the format {format}"
    for endings, kind, formats, advice in _KINDS:
        if name.endswith(tuple(endings.split())) and format not in formats:
            cause = f"has the ending of {kind}, but would be {result}. Choose another name. {advice}"
            raise UsageError(cause, file=target)
    if format in _SEVERAL_FILES and name.endswith(_FILE_ENDINGS):
        advice = "Leave the ending out, or for one file of tensors, end it in .npz or .safetensors"
        raise UsageError(f"has the ending of a single file, but would be {result}. {advice}", file=target)
