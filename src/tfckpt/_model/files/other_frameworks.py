"""Sound model files that are not TensorFlow's or Keras's. Each is refused by name, with the way forward."""

from __future__ import annotations

from tfckpt._storage.io.files import File
from tfckpt.errors import UnsupportedError

#: Files that are worth a look when a directory holds nothing that tfckpt reads.
ENDINGS = (".pt", ".pth", ".bin", ".ckpt", ".onnx", ".tflite", ".gguf", ".pkl")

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


class OtherFrameworkError(UnsupportedError):
    """The file is not damaged: it belongs to another framework."""


def _cause(file: File) -> str | None:
    head = file.head(512)
    if head.startswith(b"PK\x03\x04"):
        first = head[_ZIP_NAME : _ZIP_NAME + int.from_bytes(head[26:28], "little")]
        # A state dict starts with its pickle. TorchScript starts with its first tensor.
        return _PYTORCH if first.endswith((b"/data.pkl", b"/data/0")) else None
    if head.startswith(_PICKLE_STARTS):
        return _PYTORCH if _TORCH_MAGIC in head[:32] else _PICKLE
    if head[4:8] == b"TFL3":
        return f"is a TensorFlow Lite model, {_ORIGINAL}"
    if head.startswith(b"GGUF"):
        return f"is a GGUF model, {_ORIGINAL}"
    if head.startswith(b"\x08") and file.name.lower().endswith(".onnx"):
        return f"is an ONNX model, {_ORIGINAL}"
    return None


def refuse_other_frameworks(file: File) -> None:
    if cause := _cause(file):
        raise OtherFrameworkError(cause, file=file)
