"""The table of formats. A format's own code is imported only when a file of that format is met."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt._readers.tfjs.description import format_described
from tfckpt._storage.formats.directory import INDEX_ENDING, NPY_MANIFEST
from tfckpt._storage.io.files import File
from tfckpt.errors import CorruptError, UnsupportedError


class Probe:
    """What a file is recognised by."""

    def __init__(self, file: File) -> None:
        self.file, self.head = file, file.head(512)

    @cached_property
    def members(self) -> set[str]:
        """The names in it, if it is a sound zip file."""
        if not self.head.startswith(b"PK\x03\x04"):
            return set()
        from tfckpt._storage.io.archives.zip import members

        try:
            return {member.filename for member in members(self.file)}
        except CorruptError:  # whatever opens it will say so
            return set()

    @cached_property
    def tfjs(self) -> str | None:
        """Which of TensorFlow.js's formats it has, if any."""
        return format_described(self.file)


class Format(NamedTuple):
    #: For people, as in "a ... file".
    title: str
    #: They choose it for an output, and no output of another format may have them.
    endings: tuple[str, ...] = ()
    #: Whether a file has this format. TensorFlow's own formats are several files, which `locate` finds.
    recognises: Callable[[Probe], bool] | None = None
    #: "module:function". It takes the file, and returns `Opened`.
    reader: str | None = None
    #: Likewise. It takes `Contents`, the target and `overwrite`, and returns the file to open if that is another.
    writer: str | None = None
    #: What `save` and `convert` call it, if the user may choose it.
    saved_as: str | None = None
    #: The file's name, if the output is given as a folder.
    default_name: str | None = None
    #: Whether a folder is searched for files with its endings.
    is_model: bool = True
    #: What is asked for where a folder cannot be listed.
    usual_names: tuple[str, ...] = ()
    has_checksums: bool = False
    why_no_graph: str = "it holds only arrays"


_TENSORFLOW_WRITER = "tfckpt._model.files.tensorflow_writer"
_BUNDLE = Format(
    "Checkpoint",
    writer=f"{_TENSORFLOW_WRITER}:write_checkpoint",
    saved_as="checkpoint",
    has_checksums=True,
    why_no_graph="no .meta or graph.pbtxt lies beside it",
)
_KERAS_WEIGHTS = "this Keras file holds only weights. Use the file that model.save wrote"

#: By the name that `Checkpoint.format` gives.
FORMATS = {
    "v1": _BUNDLE._replace(title="V1 checkpoint", writer=None, saved_as=None),
    "bundle": _BUNDLE,
    "object": _BUNDLE._replace(
        title="Object-based checkpoint",
        why_no_graph="a TF2 checkpoint holds only values, and the model is in the Python code that wrote it",
    ),
    "saved_model": Format(
        "SavedModel", writer=f"{_TENSORFLOW_WRITER}:write_saved_model", saved_as="saved_model", has_checksums=True
    ),
    "frozen_graph": Format("Frozen graph", writer=f"{_TENSORFLOW_WRITER}:write_frozen_graph"),
    "graph": Format("Graph without its weights"),
    "npz": Format(
        "NumPy .npz",
        (".npz",),
        lambda probe: bool(probe.members) and all(name.endswith(".npy") for name in probe.members),
        reader="tfckpt._storage.formats.npy:read_npz",
        writer="tfckpt._storage.formats.npy:write_npz",
        saved_as="npz",
        default_name="model.npz",
        has_checksums=True,
    ),
    "safetensors": Format(
        "safetensors",
        (".safetensors", INDEX_ENDING),
        lambda probe: probe.head[4:9] == b"\0\0\0\0{",
        reader="tfckpt._storage.formats.safetensors:read_safetensors",
        writer="tfckpt._storage.formats.safetensors:write_file",
        saved_as="safetensors",
        default_name="model.safetensors",
        usual_names=(f"model{INDEX_ENDING}", "model.safetensors"),
    ),
    "npy": Format(
        "NumPy .npy",
        (".npy",),
        lambda probe: probe.head.startswith(b"\x93NUMPY"),
        reader="tfckpt._storage.formats.npy:read_npy",
        writer="tfckpt._storage.formats.npy:write_npy",
        saved_as="npy",
        is_model=False,
        usual_names=(NPY_MANIFEST,),
    ),
    "csv": Format(
        "CSV",
        (".csv",),
        writer="tfckpt._storage.formats.csv:write_csv",
        saved_as="csv",
        default_name="model.csv",
        is_model=False,
    ),
    "keras_h5": Format(
        "Keras HDF5",
        (".h5", ".hdf5"),
        lambda probe: probe.head.startswith(b"\x89HDF\r\n\x1a\n"),
        reader="tfckpt._model.files.keras.reader:read_h5",
        writer="tfckpt._model.files.keras.writer:write_keras",
        saved_as="keras",
        usual_names=("model.weights.h5",),
        why_no_graph=f"{_KERAS_WEIGHTS}, or put the model's JSON beside it",
    ),
    "keras_zip": Format(
        "Keras archive",
        (".keras",),
        lambda probe: "model.weights.h5" in probe.members or {"config.json", "model.weights.npz"} <= probe.members,
        reader="tfckpt._model.files.keras.reader:read_archive",
        writer="tfckpt._model.files.keras.writer:write_keras",
        saved_as="keras",
        why_no_graph=_KERAS_WEIGHTS,
    ),
    "tfjs_layers": Format(
        "TensorFlow.js layers model",
        recognises=lambda probe: probe.tfjs == "tfjs_layers",
        reader="tfckpt._readers.tfjs.reader:read_layers_model",
        usual_names=("model.json",),
    ),
    "tfjs_graph": Format(
        "TensorFlow.js graph model",
        recognises=lambda probe: probe.tfjs == "tfjs_graph",
        reader="tfckpt._readers.tfjs.reader:read_graph_model",
    ),
    "tfjs_weights": Format(
        "TensorFlow.js weights",
        recognises=lambda probe: probe.tfjs == "tfjs_weights",
        reader="tfckpt._readers.tfjs.reader:read_weights_alone",
        why_no_graph="this TensorFlow.js file lists only weights, and the model is in the JavaScript that loads them",
    ),
    "tflite": Format(
        "TFLite",
        (".tflite",),
        lambda probe: probe.head[4:8] == b"TFL3",
        reader="tfckpt._readers.tflite.source:read_tflite",
        usual_names=("model.tflite",),
    ),
}
#: The formats whose tensors are the constants of their graph, under the names of their nodes.
FROZEN = ("frozen_graph", "tfjs_graph")
#: The formats whose files are named after a prefix, and all that TensorFlow restores from.
PREFIXED = ("v1", "bundle", "object")
RESTORABLE = (*PREFIXED, "saved_model")

#: Files that are worth a look when a directory holds nothing that tfckpt reads.
OTHER_ENDINGS = (".pt", ".pth", ".bin", ".ckpt", ".onnx", ".gguf", ".pkl")

_PYTORCH = (
    "is a PyTorch file. It is a pickle, which tfckpt never loads. If you trust it, convert its state dict with "
    "`safetensors.torch.save_file(torch.load(PATH, weights_only=True), 'model.safetensors')` and open that"
)
_PICKLE = "is a Python pickle, which tfckpt never loads. If you trust it, load it and save its arrays with numpy.savez"
_ORIGINAL = "which tfckpt does not read. Open the checkpoint, SavedModel or Keras file that it was made from"
#: torch.save before 1.6 starts by pickling this number.
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_ZIP_NAME = 30  # where a zip file has the name of its first member


def format_of(file: File) -> str | None:
    probe = Probe(file)
    return next((name for name, format in FORMATS.items() if format.recognises and format.recognises(probe)), None)


def model_endings() -> tuple[str, ...]:
    return tuple(ending for format in FORMATS.values() if format.is_model for ending in format.endings)


def writable() -> dict[str, Format]:
    """By the name that the user chooses it by."""
    return {format.saved_as: format for format in FORMATS.values() if format.saved_as}


def imported(function: str | None) -> Any:
    """A format's reader or writer."""
    from pkgutil import resolve_name

    assert function is not None
    return resolve_name(function)


class OtherFrameworkError(UnsupportedError):
    """The file is not damaged: it belongs to another framework."""


def _other_framework(file: File) -> str | None:
    head = file.head(512)
    if head.startswith(b"PK\x03\x04"):
        first = head[_ZIP_NAME : _ZIP_NAME + int.from_bytes(head[26:28], "little")]
        # A state dict starts with its pickle. TorchScript starts with its first tensor.
        return _PYTORCH if first.endswith((b"/data.pkl", b"/data/0")) else None
    if head.startswith(_PICKLE_STARTS):
        return _PYTORCH if _TORCH_MAGIC in head[:32] else _PICKLE
    if head.startswith(b"GGUF"):
        return f"is a GGUF model, {_ORIGINAL}"
    if head.startswith(b"\x08") and file.name.lower().endswith(".onnx"):
        return f"is an ONNX model, {_ORIGINAL}"
    return None


def refuse_other_frameworks(file: File) -> None:
    """A sound model file that is in none of the formats is refused by name, with the way forward."""
    if cause := _other_framework(file):
        raise OtherFrameworkError(cause, file=file)
