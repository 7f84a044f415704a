"""The ONNX Runtime engine. Each choice of feeds and fetches is translated to ONNX when it is first run.

The `onnx` package is never imported here: that alone takes longer than a small model's whole run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import ModuleType

from tfckpt._graph.graph import Node, Value, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, extra, np
from tfckpt._model.program.names import Target, name_of
from tfckpt._model.program.program import Program, by_name
from tfckpt._storage.tensors.data import Data, strings
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.onnx.files import for_running, in_memory
from tfckpt._translate.primitives.op_types import FAULT
from tfckpt.errors import UnsupportedError, UsageError

NEEDS_TENSORFLOW = "needs TensorFlow. Run `pip install tensorflow` if you lack it, and leave out --engine onnx"
#: Each translation holds its own copy of the weights.
_KEPT_SESSIONS = 4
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
        self, model: bytes | str, file: object, weights: Mapping[str, Data] = {}, sources: Mapping[Node, Node] = {}
    ) -> None:
        """`model` is the bytes or a path, and `weights` are those that the bytes lack.

        Errors name `file`, and the TensorFlow node that `sources` has for the primitive that failed.
        """
        runtime, self._file, self._sources = onnx_runtime(), file, sources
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
        node = next((node for node in self._sources if names and node.name == names[-1]), None)
        fault = f"failed in ONNX Runtime: {_summary(error)}"
        if node is None:
            return UsageError(fault, file=self._file)
        if FAULT in node.attrs:
            fault = f"{node.attrs[FAULT]}; check the feeds"
        elif node.op.startswith(("Gather", "Scatter", "Sequence")) and _BAD_INDEX.search(str(error)):
            fault = "was given an index that is negative or too large; check the feeds"
        source = self._sources[node]
        return UsageError(f"({source.op.removeprefix('_')}) {fault}", file=self._file, tensor=source.name)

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


def _in_terms_of_run(advice: str) -> str:
    """The translation's advice is about the flags of `export`."""
    advice = re.sub(r"--input (?!NAME)('[^']*'|\S+)(?= --|$)", r"--feed \1=FILE.npy", advice, flags=re.MULTILINE)
    return advice.replace("--input", "--feed").replace("--output", "--fetch")


def _require_no_training(program: Program, targets: Sequence[Target], nodes: set[Node]) -> None:
    takes_step = any(has(node, Trait.OPTIMIZES) for node in nodes)
    for target in targets:
        if isinstance(target, Node) or takes_step or has(target.node, Trait.CHANGES_VARIABLE):
            cause = f"changes the model's state, and training {NEEDS_TENSORFLOW}"
            raise UnsupportedError(cause, file=program.file, tensor=name_of(target))


def _as_saved(program: Program, node: Node) -> Node:
    """A layer op is ours. The user knows the model's own node of that name."""
    return program.graph.nodes.get(node.name, node) if node.op.startswith("_") else node


def _translated(
    program: Program, targets: tuple[Target, ...], ranks: tuple[tuple[Value, int], ...]
) -> tuple[OnnxSession, list[Value], list[Value]]:
    """The session, with the values that it takes and those that it gives."""
    fed = dict(ranks)
    outputs = [target for target in dict.fromkeys(targets) if isinstance(target, Value) and target not in fed]
    used = {value for node in needed(outputs, fed) for value in node.inputs}
    inputs = [value for value in fed if value in used or has(value.node, Trait.PLACEHOLDER | Trait.PIPELINE)]
    shapes = {value: (None,) * fed[value] for value in inputs if value.shape is None}
    try:
        model = for_running(program, inputs, outputs, shapes)
        content, weights = in_memory(model)
    except UnsupportedError as error:
        raise UnsupportedError(_in_terms_of_run(error.cause), file=error.file, tensor=error.tensor) from None
    sources = {node: _as_saved(program, source) for node, source in model.sources.items()}
    return OnnxSession(content, program.file, weights, sources), inputs, outputs


class OnnxEngine:
    def __init__(self) -> None:
        onnx_runtime()
        self._session_for = lru_cache(_KEPT_SESSIONS)(_translated)

    def type_of(self, value: Value) -> tuple[DType | None, PartialShape | None]:
        return value.dtype, value.shape

    def run(
        self, program: Program, targets: Sequence[Target], feeds: Mapping[Value, Array], keys: Mapping[str, Value]
    ) -> list[Array | None]:
        """`keys` are the names by which to ask for a missing feed."""
        nodes = needed(targets, feeds)
        _require_no_training(program, targets, nodes)
        program.require_fed(program.unfed(nodes, targets, feeds), keys)
        if program.init_missing and (absent := by_name(nodes.intersection(program.state.missing))):
            cause = f"is not in the checkpoint, and giving it an initial value {NEEDS_TENSORFLOW}"
            raise UnsupportedError(cause, file=program.contents.origin, tensor=absent[0].name)
        results: dict[Target, Array] = dict(feeds.items())
        if any(target not in results for target in targets):
            ranks = tuple((value, array.ndim) for value, array in feeds.items())
            session, inputs, outputs = self._session_for(program, tuple(targets), ranks)
            results.update(zip(outputs, session.run({value.short_name: feeds[value] for value in inputs}), strict=True))
        return [results[target] for target in targets]

    def close(self) -> None:
        self._session_for.cache_clear()
