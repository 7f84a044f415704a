"""The ONNX Runtime engine. Each choice of feeds and fetches is translated to ONNX when it is first run."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tfckpt._graph.graph import Node, Value, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array
from tfckpt._model.program.names import Target, name_of
from tfckpt._model.program.program import Program, by_name
from tfckpt._run.onnx_session import OnnxSession, onnx_runtime
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.onnx.files import for_running, in_memory
from tfckpt._translate.primitives.builder import graphs_in
from tfckpt.errors import UnsupportedError

NEEDS_TENSORFLOW = "needs TensorFlow. Run `pip install tensorflow` if you lack it, and leave out --engine onnx"
#: Each translation holds its own copy of the weights.
_KEPT_SESSIONS = 4


def _in_terms_of_run(advice: str) -> str:
    """The translation's advice is about the flags of `export`."""
    advice = re.sub(r"--input (?!NAME)('[^']*'|\S+)(?= --|$)", r"--feed \1=FILE.npy", advice, flags=re.MULTILINE)
    return advice.replace("--input", "--feed").replace("--output", "--fetch")


class OnnxEngine:
    def __init__(self, program: Program) -> None:
        onnx_runtime()
        self.program = program
        self._session_for = lru_cache(_KEPT_SESSIONS)(self._translate)

    def type_of(self, value: Value) -> tuple[DType | None, PartialShape | None]:
        return value.dtype, value.shape

    def _require_no_training(self, targets: Sequence[Target], nodes: set[Node]) -> None:
        steps = by_name(node for node in nodes if has(node, Trait.OPTIMIZES))
        for target in targets:
            if isinstance(target, Node) or steps or has(target.node, Trait.CHANGES_VARIABLE):
                cause = f"changes the model's state, and training {NEEDS_TENSORFLOW}"
                raise UnsupportedError(cause, file=self.program.file, tensor=name_of(target))

    def _translate(
        self, targets: tuple[Target, ...], ranks: tuple[tuple[Value, int], ...]
    ) -> tuple[OnnxSession, list[Value], list[Value]]:
        """The session, with the values that it takes and those that it gives."""
        fed = dict(ranks)
        outputs = [target for target in dict.fromkeys(targets) if isinstance(target, Value) and target not in fed]
        used = {value for node in needed(outputs, fed) for value in node.inputs}
        inputs = [value for value in fed if value in used or has(value.node, Trait.PLACEHOLDER | Trait.PIPELINE)]
        shapes = {value: (None,) * fed[value] for value in inputs if value.shape is None}
        named = [{value.short_name: value for value in side} for side in (inputs, outputs)]
        try:
            model = for_running(self.program, named[0], named[1], shapes)
            content, weights = in_memory(model)
        except UnsupportedError as error:
            raise UnsupportedError(_in_terms_of_run(error.cause), file=error.file, tensor=error.tensor) from None
        nodes = {node.name: node for graph in graphs_in(model.graph) for node in graph.nodes.values()}
        return OnnxSession(content, self.program.file, weights, nodes), inputs, outputs

    def run(
        self, targets: Sequence[Target], feeds: Mapping[Value, Array], keys: Mapping[str, Value]
    ) -> list[Array | None]:
        """`keys` are the names by which to ask for a missing feed."""
        program, nodes = self.program, needed(targets, feeds)
        self._require_no_training(targets, nodes)
        program.require_fed(program.unfed(nodes, targets, feeds), keys)
        if program.init_missing and (absent := by_name(nodes.intersection(program.state.missing))):
            cause = f"is not in the checkpoint, and giving it an initial value {NEEDS_TENSORFLOW}"
            raise UnsupportedError(cause, file=program.contents.origin, tensor=absent[0].name)
        results: dict[Target, Array] = dict(feeds.items())
        if any(target not in results for target in targets):
            ranks = tuple((value, array.ndim) for value, array in feeds.items())
            session, inputs, outputs = self._session_for(tuple(targets), ranks)
            results.update(zip(outputs, session.run({value.short_name: feeds[value] for value in inputs}), strict=True))
        return [results[target] for target in targets]

    def close(self) -> None:
        self._session_for.cache_clear()
