"""Loading an exported model as its users will."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._export.check.references import Runner, keras_runner
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, extra, np
from tfckpt._run.engines import has_tensorflow
from tfckpt._run.onnx_session import OnnxSession
from tfckpt._run.restore import restore
from tfckpt.errors import CorruptError

#: For each format, the module that loads it. The others are loaded by either engine.
_LOADERS = {"onnx": "onnxruntime", "torch": "torch", "keras": "keras"}


class Loaded(NamedTuple):
    #: What runs it.
    name: str
    run: Runner
    #: The inputs' shapes, where the file says more than the graph.
    shapes: Mapping[str, PartialShape] = {}


def require_loader(to: str) -> None:
    """Before the export, which may be long."""
    module = _LOADERS.get(to) or ("tensorflow" if has_tensorflow() else "onnxruntime")
    if importlib.util.find_spec(module) is None:
        extra(module, "onnx" if module == "onnxruntime" else "dev", "--check")


def _onnx(path: str) -> Loaded:
    if importlib.util.find_spec("onnx"):
        checker: Any = importlib.import_module("onnx.checker")
        try:
            checker.check_model(path, full_check=True)
        except Exception as error:
            raise CorruptError(f"fails ONNX's checker: {str(error)[:500]}", file=path) from error
    session = OnnxSession(path, path)
    return Loaded("ONNX Runtime", session.run, session.input_shapes)


def _torch(path: str) -> Loaded:
    """The code is our own, and was written a moment ago."""
    torch: Any = importlib.import_module("torch")
    spec = importlib.util.spec_from_file_location("tfckpt_exported_model", os.path.join(path, "model.py"))
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    was_off, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        spec.loader.exec_module(module)
    finally:
        sys.dont_write_bytecode = was_off
    model = module.load()

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        with torch.no_grad():
            results = model(*map(torch.from_numpy, feeds.values()))
        return [np.asarray(result) for result in (results if isinstance(results, tuple) else [results])]

    return Loaded("PyTorch", run)


def _tensorflow_file(path: str, inputs: Sequence[str], outputs: Sequence[str]) -> Loaded:
    engine = "tensorflow" if has_tensorflow() else "onnx"

    def run(feeds: Mapping[str, Array]) -> list[Array]:
        with restore(path, engine=engine) as model:
            results: list[Array] = model.run(list(outputs), dict(zip(inputs, feeds.values(), strict=False)))
        return results

    return Loaded("TensorFlow" if engine == "tensorflow" else "ONNX Runtime", run)


def load_exported(to: str, path: str, inputs: Sequence[str], outputs: Sequence[str]) -> Loaded:
    """The names are those in the file."""
    if to == "onnx":
        return _onnx(path)
    if to == "torch":
        return _torch(path)
    if to == "keras":
        return Loaded("Keras", keras_runner("keras", path))
    return _tensorflow_file(path, inputs, outputs)
