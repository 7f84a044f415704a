"""Choosing the engine. `auto` takes TensorFlow where it is installed and can do the job, and else ONNX Runtime."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeAlias

from tfckpt._graph.graph import OPAQUE, Value
from tfckpt._lazy import Array
from tfckpt._model.program.names import Target
from tfckpt._model.program.program import Program
from tfckpt.errors import Error, UnsupportedError, UsageError

if TYPE_CHECKING:
    from tfckpt._run.onnx_engine import OnnxEngine
    from tfckpt._run.tensorflow.engine import TensorFlowEngine

Engine: TypeAlias = "OnnxEngine | TensorFlowEngine"
#: Gives the arrays to feed, in the dtypes that an engine takes.
Feeds: TypeAlias = "Callable[[Engine], Mapping[Value, Array]]"
Results: TypeAlias = "list[Array | None]"

ENGINES = ("auto", "tensorflow", "onnx")
_NO_ENGINE = (
    "running a model needs ONNX Runtime or TensorFlow. Run `pip install onnxruntime`, which is small, or "
    "`pip install tensorflow`, which can also train"
)


def has_tensorflow() -> bool:
    if find_spec("tensorflow") is None:
        return False
    from tfckpt._run.tensorflow.importing import tensorflow

    try:
        tensorflow()
    except UnsupportedError:
        return False
    return True


class Engines:
    def __init__(self, program: Program, choice: str, outputs: Sequence[Target] | None, allow_unsafe: bool) -> None:
        """`outputs` limits what TensorFlow imports."""
        if choice not in ENGINES:
            raise UsageError(f"the engine must be one of {', '.join(ENGINES)}, not {choice!r}")
        self._program, self._choice = program, choice
        program.saved.allow_unsafe = allow_unsafe
        self.tensorflow: TensorFlowEngine | None = None
        self._onnx: OnnxEngine | None = None
        #: The runs that TensorFlow could not do.
        self._moved: set[Hashable] = set()
        #: Why TensorFlow could not import the graph.
        self._failure: Error | None = None
        if choice == "tensorflow" or (choice == "auto" and has_tensorflow()):
            self._start_tensorflow(outputs, allow_unsafe)
        elif choice == "auto":
            if not self._has_onnx():
                raise UnsupportedError(_NO_ENGINE)
            warnings.warn("running on ONNX Runtime, because TensorFlow is not installed", stacklevel=4)
        else:
            self._onnx_engine()
        #: The name of the engine that did the last run, or that will do the first.
        self.name = "tensorflow" if self.tensorflow else "onnx"

    def _start_tensorflow(self, outputs: Sequence[Target] | None, allow_unsafe: bool) -> None:
        from tfckpt._run.tensorflow.engine import TensorFlowEngine

        try:
            self.tensorflow = TensorFlowEngine(self._program, outputs, allow_unsafe)
        except UnsupportedError as error:
            if self._choice != "auto" or not self._has_onnx():
                raise
            self._failure = error
            warnings.warn(f"running on ONNX Runtime, because the graph {error.cause.split('. Try')[0]}", stacklevel=5)

    def _onnx_engine(self) -> OnnxEngine:
        from tfckpt._run.onnx_engine import OnnxEngine

        self._onnx = self._onnx or OnnxEngine()
        return self._onnx

    def _has_onnx(self) -> bool:
        try:
            self._onnx_engine()
        except UnsupportedError:
            return False
        return True

    def require_tensorflow(self, purpose: str) -> TensorFlowEngine:
        if self.tensorflow is None:
            from tfckpt._run.onnx_engine import NEEDS_TENSORFLOW

            raise self._failure or UnsupportedError(f"{purpose} {NEEDS_TENSORFLOW}", file=self._program.file)
        return self.tensorflow

    def run(
        self, key: Hashable, form: Program, targets: Sequence[Target], feeds: Feeds, keys: Mapping[str, Value]
    ) -> Results:
        """Run a form of the program. `key` is the same for runs with the same feeds and fetches."""
        first = self.tensorflow

        def run_on(engine: Engine) -> Results:
            return engine.run(form, targets, feeds(engine), keys)

        # ONNX Runtime would start from the stored weights, so it cannot take over once they have changed.
        if first is None or (key in self._moved and not first.changed):
            self.name = "onnx"
            return run_on(self._onnx_engine())
        try:
            self.name = "tensorflow"
            return run_on(first)
        except UnsupportedError as error:
            from tfckpt._run.tensorflow.engine import RefusedError

            if self._choice != "auto" or first.changed or isinstance(error, RefusedError):
                raise
            result = self._take_over(error, run_on)
        self._moved.add(key)
        self.name = "onnx"
        return result

    def _take_over(self, failure: UnsupportedError, work: Callable[[Engine], Results]) -> Results:
        blamed = self._program.graph.nodes.get(failure.tensor or "")
        if blamed is not None and blamed.op.startswith(OPAQUE):  # no engine has a Keras layer's code
            raise failure
        if not self._has_onnx():
            cause = f"{failure.cause}\nONNX Runtime may be able to run it: `pip install onnxruntime`"
            raise UnsupportedError(cause, file=failure.file, tensor=failure.tensor) from None
        try:
            result = work(self._onnx_engine())
        except Error as error:
            name = "the model" if error.tensor is None else repr(error.tensor)
            cause = f"{failure.cause}\nONNX Runtime cannot run it either: {name} {error.cause}"
            raise UnsupportedError(cause, file=failure.file, tensor=failure.tensor) from None
        name = "the model" if failure.tensor is None else repr(failure.tensor)
        warnings.warn(f"running on ONNX Runtime, because {name} {failure.cause.split('; feed its')[0]}", stacklevel=4)
        return result

    def close(self) -> None:
        for engine in (self.tensorflow, self._onnx):
            if engine is not None:
                engine.close()
