"""The rows of run.py that run and export models, beside TensorFlow, tf2onnx and PyTorch."""

import json
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
TFCKPT = Path(sys.executable).with_name("tfckpt")
OUTPUT = "MobilenetV1/Predictions"
#: For inference: each model's input shape.
SHAPES = {"mobilenet": [1, 224, 224, 3], "lstm": [8, 100], "transformer": [1, 128]}


def made(bench, name, *sources):
    """The folder of one of the inputs in onnx_models.py."""
    place = bench.folder / f"onnx_{name}"
    if not place.exists():
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            Path(scratch, name).mkdir()
            bench.python(HERE / "onnx_models.py", name, Path(scratch, name), *sources)
            Path(scratch, name).rename(place)
    return place


def exporters(bench, name, folder):
    """The two commands that write tfckpt.onnx and tf2onnx.onnx. Both are told the names, if the model needs them."""
    ours, theirs = [TFCKPT, "export"], [sys.executable, "-m", "tf2onnx.convert"]
    if name == "mobilenet":
        prefix = bench.input(name)
        ours += [prefix, "--input", "input", "--output", OUTPUT]
        meta = made(bench, "importable", prefix) / "model.meta"
        theirs += ["--checkpoint", meta, "--inputs", "input:0", "--outputs", f"{OUTPUT}:0"]
    elif name == "lite":
        ours += [made(bench, name) / "model.tflite"]
        theirs += ["--tflite", made(bench, name) / "model.tflite"]
    else:
        ours += [made(bench, name) / "saved"]
        theirs += ["--saved-model", made(bench, name) / "saved"]
    return {"tfckpt": [*ours, "-o", folder / "tfckpt.onnx"], "tf2onnx": [*theirs, "--output", folder / "tf2onnx.onnx"]}


def first_answer(bench):
    prefix, x = bench.input("mobilenet"), made(bench, "picture") / "x.npy"
    ours = [TFCKPT, "run", prefix, "--engine", "onnx", "--feed", f"input={x}", "--fetch", OUTPUT]
    # This script imports only the forward pass. TensorFlow cannot import the whole graph, which would be slower too.
    script = bench.python("-m", "tfckpt", "graph", prefix, "--code")
    return bench.processes({"tfckpt": ours, "TensorFlow": [sys.executable, "-c", script]})


def export(name):
    return lambda bench: bench.processes(exporters(bench, name, bench.out))


def inference(name):
    def measure(bench):
        with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
            for command in exporters(bench, name, Path(scratch)).values():
                bench.once(*command)
            files = Path(scratch, "tfckpt.onnx"), Path(scratch, "tf2onnx.onnx")
            return json.loads(bench.python(HERE / "onnx_calls.py", *files, SHAPES[name], 4 * bench.rounds)), None

    return measure


def generated_encoder(bench):
    with tempfile.TemporaryDirectory(dir=bench.folder) as scratch:
        folder = Path(scratch, "torch")
        bench.python("-m", "tfckpt", "export", made(bench, "encoder") / "saved", "--to", "torch", "-o", folder)
        return json.loads(bench.python(HERE / "torch_calls.py", folder, 2 * bench.rounds)), None


def big_export(bench):
    """The target is for memory. A copy is the least that an export could take."""
    folder = made(bench, "big")
    copy = ["sh", "-c", 'cp "$0"/model.data-* "$1" && sync', folder, bench.out]
    return bench.processes({"tfckpt": [TFCKPT, "export", folder, "-o", bench.out / "model.onnx"], "cp and sync": copy})


#: The arguments of `against_others` in run.py.
ROWS = {
    "run": ("run of mobilenet to its first answer, whole process", first_answer, "TensorFlow", 4, None),
    "export": ("export of mobilenet to ONNX, whole process", export("mobilenet"), "tf2onnx", 5, None),
    "tflite": ("export of a MobileNetV2 .tflite to ONNX, whole process", export("lite"), "tf2onnx", 8, None),
    "cnn": ("mobilenet in ONNX Runtime", inference("mobilenet"), "tf2onnx", 0.95, None),
    "lstm": ("an LSTM in ONNX Runtime", inference("lstm"), "tf2onnx", 0.95, None),
    "transformer": ("a transformer in ONNX Runtime", inference("transformer"), "tf2onnx", 0.95, None),
    "torch": ("the PyTorch code of a 12-layer transformer", generated_encoder, "PyTorch", 0.9, None),
    "big": ("export of 2.5 GB to ONNX, whole process", big_export, "cp and sync", 0, 500),
}
