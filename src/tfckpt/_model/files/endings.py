"""Refusing an output whose ending promises another format than it would have."""

from __future__ import annotations

import shlex

from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import FORMATS
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import ARCHIVE_ENDINGS, File
from tfckpt.errors import UsageError

_BY_SAVED_MODEL = "Google's converter makes one from a SavedModel:\ntfckpt export {model} --to saved_model -o saved\n"
#: For the formats that only Google's converters write: what such a model is called, and the commands that give it.
_WAYS = {
    "tflite": (
        "a TensorFlow Lite model",
        _BY_SAVED_MODEL + "python -c \"import tensorflow as tf; open('model.tflite', 'wb')"
        ".write(tf.lite.TFLiteConverter.from_saved_model('saved').convert())\"",
    ),
    "tfjs": (
        "a TensorFlow.js model",
        _BY_SAVED_MODEL + "TF_ENABLE_ONEDNN_OPTS=0 tensorflowjs_converter --input_format=tf_saved_model saved web",
    ),
}
#: Endings that need their own advice: what they stand for, the formats that may have them, and what to do instead.
_KINDS: tuple[tuple[str, str, tuple[str, ...], str], ...] = (
    (".onnx", "an ONNX model", ("onnx",), "To write one, run:\ntfckpt export {model} -o {out}"),
    (".pb", "a frozen graph", ("frozen",), "To write one, run:\ntfckpt export {model} -o {out}"),
    (".keras", "a Keras model", (), "To write one, run:\ntfckpt export {model} -o {out}"),
    (
        ".pt .pth .ptl .pte .torch",
        "a PyTorch file",
        (),
        "For PyTorch code with its weights, or for the weights alone, run:\n"
        "tfckpt export {model} --to torch -o FOLDER\ntfckpt convert {model} --layout torch -o model.safetensors",
    ),
    (".tflite .lite", _WAYS["tflite"][0], (), f"tfckpt writes none. {_WAYS['tflite'][1]}"),
    (
        ".mlmodel .mlpackage .gguf .ggml .engine .trt .ort .caffemodel .pdparams .nemo .rknn",
        "another framework's model",
        (),
        "tfckpt writes none. For a converter that takes ONNX, run:\ntfckpt export {model} -o model.onnx",
    ),
    (".h5 .hdf5", "a Keras HDF5 file", (), "`tfckpt convert` writes one from a Keras file"),
    (
        ".pkl .pickle .joblib .msgpack .mat .hdf .he5 .parquet .xlsx .tsv",
        "a format that tfckpt does not write",
        (),
        "`tfckpt convert` writes the tensors as .npz, .safetensors or .csv",
    ),
    (".meta .pbtxt", "a checkpoint's graph", (), "Leave the ending out; the graph of PREFIX is PREFIX.meta"),
    (".html .htm", "a web page", ("page",), "`tfckpt view` writes one"),
    (".png .jpg .jpeg .svg .pdf", "a picture", (), "`tfckpt view` draws the model as an .html page"),
    (" ".join((*ARCHIVE_ENDINGS, ".gz", ".xz", ".bz2", ".7z")), "an archive", (), "Write a folder, and pack that"),
)
#: Any single file may have one of these, but not an output that is no file.
_FILE_ENDINGS = (".bin", ".json", ".txt", ".xml", ".yaml", ".yml", ".py", ".js")
_SEVERAL_FILES = {
    "checkpoint": "the prefix of a TensorFlow checkpoint",
    "saved_model": "a SavedModel's folder",
    "torch": "a folder with PyTorch code",
    "transformers": "a folder for transformers",
}
_OTHER_WORDS = {"frozen": "a frozen graph", "page": "an HTML page"}


def _as_typed(contents: Contents | None) -> str:
    """The arguments that give a command this model."""
    if contents is None or contents.origin is None or contents.changes:
        return "MODEL"
    origin, graph = contents.origin, contents.source_as(GraphSource)
    is_apart = graph and graph.file not in (origin, origin.plus(".meta"), origin.child(graph.file.name))
    return shlex.join([origin.path, *(["--graph", graph.file.path] if graph and is_apart else [])])


def refuse_converted_format(target: File, format: str | None, contents: Contents) -> None:
    """`format` is the one that an export was asked for, if any."""
    name = target.name.lower()
    implied = "tflite" if name.endswith((".tflite", ".lite")) else "tfjs" if name == "model.json" else None
    if way := _WAYS.get(format or implied or ""):
        kind, advice = way
        cause = f"would be {kind}, which tfckpt does not write. {advice.format(model=_as_typed(contents))}"
        raise UsageError(cause, file=target)


def refuse_other_ending(target: File, format: str, contents: Contents | None = None) -> None:
    name = target.name.lower()
    known = next((known for known in FORMATS.values() if name.endswith(known.endings)), None)
    if known and known.saved_as == format:
        return
    result = _SEVERAL_FILES.get(format) or _OTHER_WORDS.get(format) or f"in the format {format}"
    for endings, kind, formats, advice in _KINDS:
        if name.endswith(tuple(endings.split())) and format not in formats:
            advice = advice.format(model=_as_typed(contents), out=shlex.quote(target.path))
            raise UsageError(f"has the ending of {kind}, but would be {result}. {advice}", file=target)
    if known:
        advice = "`tfckpt convert` writes the tensors in that format" if known.writer else "tfckpt writes none"
        raise UsageError(f"has the ending of a {known.title} file, but would be {result}. {advice}", file=target)
    if format in _SEVERAL_FILES and name.endswith(_FILE_ENDINGS):
        advice = "Leave the ending out, or for one file of tensors, end it in .npz or .safetensors"
        raise UsageError(f"has the ending of a single file, but would be {result}. {advice}", file=target)
