"""ONNX Runtime, with arrays and errors as the rest of tfckpt has them.

The `onnx` package is never imported here: that alone takes longer than a small model's whole run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from types import ModuleType

from tfckpt._graph.graph import Node
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, extra, np
from tfckpt._storage.tensors.data import Data, strings
from tfckpt._translate.primitives.op_types import FAULT
from tfckpt.errors import UnsupportedError, UsageError

_FATAL_ONLY = 4
_CODE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Status Message:")
_SOURCE_PLACE = re.compile(r"\S+\.(?:h|cc):\d+ .*? was false\. ?")
_FAILED_NODE = re.compile(r"node\. Name:'(.*?)' Status Message:")
_BAD_INDEX = re.compile(r"out of data bounds|out of range|invalid (sequence )?ind|must be within", re.IGNORECASE)


def onnx_runtime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # its official builds report their use over the network
    return extra("onnxruntime", "onnx", "running a model without TensorFlow")


def _summary(error: Exception) -> str:
    """Its own words, without the error code and the place in its source."""
    text = " ".join(_CODE.sub("", str(error)).split())
    return _SOURCE_PLACE.sub("", text.replace("Non-zero status code returned while running", "at the"))[:500]


def _as_text(name: str, array: Array) -> Array:
    try:
        return np.array([item.decode() for item in array.flat], object).reshape(array.shape)
    except UnicodeDecodeError:
        raise UnsupportedError("holds bytes that are not UTF-8 text, which ONNX cannot take", tensor=name) from None


class OnnxSession:
    def __init__(
        self,
        model: bytes | str,
        file: object,
        weights: Mapping[str, Data] | None = None,
        nodes: Mapping[str, Node] = {},
    ) -> None:
        """`model` is the bytes or a path, and `weights` are those that the bytes lack.

        Errors name `file`, and the origin of the one of the model's `nodes` that failed.
        """
        runtime, self._file, self._nodes = onnx_runtime(), file, nodes
        options = runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY
        if weights:
            arrays = [data.load() for data in weights.values()]  # they must outlive the making of the session
            options.add_external_initializers(list(weights), list(map(runtime.OrtValue.ortvalue_from_numpy, arrays)))
        try:
            self._session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions have no common class
            raise UnsupportedError(f"cannot be loaded by ONNX Runtime: {_summary(error)}", file=file) from error

    @property
    def input_shapes(self) -> dict[str, PartialShape]:
        inputs = self._session.get_inputs()
        return {item.name: tuple(size if isinstance(size, int) else None for size in item.shape) for item in inputs}

    def _failure(self, error: Exception) -> UsageError:
        names = _FAILED_NODE.findall(str(error))  # a loop or a branch comes before the node in it
        node = self._nodes.get(names[-1]) if names else None
        if node is None or not isinstance(node.origin, Node):
            return UsageError(f"failed in ONNX Runtime: {_summary(error)}", file=self._file)
        fault = f"failed in ONNX Runtime: {_summary(error)}"
        if FAULT in node.attrs:
            fault = f"{node.attrs[FAULT]}; check the feeds"
        elif node.op.startswith(("Gather", "Scatter", "Sequence")) and _BAD_INDEX.search(str(error)):
            fault = "was given an index that is negative or too large; check the feeds"
        kind = node.origin.op.removeprefix("_")
        return UsageError(f"({kind}) {fault}", file=self._file, tensor=node.origin.name)

    def run(self, feeds: Mapping[str, Array]) -> list[Array]:
        """Every output, in order."""
        fed = {name: _as_text(name, array) if array.dtype == object else array for name, array in feeds.items()}
        try:
            results = self._session.run(None, fed)
        except Exception as error:
            raise self._failure(error) from error
        return [
            strings([text.encode() for text in array.flat], array.shape) if array.dtype == object else array
            for array in map(np.asarray, results)
        ]
