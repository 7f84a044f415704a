"""Importing TensorFlow quietly, and a graph into it.

A graph is imported once, because a second import would rename nodes. Nodes that must not or cannot run
are replaced by placeholders, so that their outputs can be fed and the rest of the graph is unaffected.
"""

from __future__ import annotations

import importlib
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tfckpt import _proto
from tfckpt._graph.functions import Library
from tfckpt._graph.graph import Graph, Port, attr
from tfckpt._graph.prune import new_node, placeholder, unpin_all, unused_name
from tfckpt._graph.shapes import Shapes
from tfckpt._lazy import extra
from tfckpt._proto import Message
from tfckpt._run.program import Program
from tfckpt._run.retired import modernized
from tfckpt._tensors import dtypes
from tfckpt.errors import UnsupportedError

_BLAMED = re.compile(r"[Nn]ode '([^']+)'|\{\{node ([^}]+)\}\}|of node (\S+) was passed|for '([^']+)' \(op")
_ATTEMPTS = 40
_MOST_OUTPUTS = 4096
#: Collections whose entries are plain data. Others can name Python objects or hold a saver's own paths.
_PARSED_COLLECTIONS = re.compile(r"(\w+_)?variables|global_step|(cond|while)_context|queue_runners")


@contextmanager
def quiet() -> Iterator[None]:
    """TensorFlow's C++ side writes to descriptor 2, some of it before it reads its own settings."""
    logger = logging.getLogger("tensorflow")
    was_disabled, logger.disabled = logger.disabled, True
    with tempfile.TemporaryFile() as sink, warnings.catch_warnings(action="ignore"):
        saved = None
        with suppress(OSError, AttributeError):  # there may be no standard error
            sys.stderr.flush()
            saved = os.dup(2)
            os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            logger.disabled = was_disabled
            if saved is not None:
                sys.stderr.flush()
                os.dup2(saved, 2)
                os.close(saved)


def tensorflow() -> Any:
    """`tf.compat.v1`, with no global setting changed: the caller may be using eager TensorFlow too."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with quiet():
        return extra("tensorflow", "run", "running a graph").compat.v1


def summary(error: Exception) -> str:
    """TensorFlow's own words, without the node dumps and stack traces around them."""
    text = str(getattr(error, "message", error))
    lines = [line.strip() for line in text.split("Original stack trace")[0].splitlines()]
    noise = ("Graph execution error", "Detected at node", "File ", "Node: ", "[[", "2 root error", "(1) ")
    return " ".join([line for line in lines if line and not line.startswith(noise)][:2])[:500]


class Importer:
    """`left_out` says, for each node that was replaced, why."""

    def __init__(self, tf: Any, program: Program, keep: set[str], allow_unsafe: bool) -> None:
        self.tf, self.program, self.keep = tf, program, keep
        graph = self.graph = program.graph
        self._library = Library(graph)
        registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
        ops = {op: registry.get(op) for op in self._library.run_by(graph.nodes.values()) - graph.functions.keys()}
        known = (_proto.parse("OpDef", found.SerializeToString(), None) for found in ops.values() if found is not None)
        self.shapes = Shapes(graph, known)
        unknown = {op for op, found in ops.items() if found is None}
        self.left_out: dict[str, str] = {} if allow_unsafe else dict(program.safety.hazards)
        for name in keep if unknown else ():
            if lacking := sorted(self._library.run_by([graph.nodes[name]]) & unknown):
                self.left_out[name] = f"needs the op {lacking[0]}, which TensorFlow {tf.__version__} lacks"

    def _output_types(self, name: str) -> list[int]:
        if (types := self.shapes.output_types(name)) is not None:
            return [dtypes.from_enum(enum).enum for enum in types]
        uses = [use for use in self.graph.uses[name] if 0 <= use.number < _MOST_OUTPUTS]
        count = max([self.shapes.count(name) or 1, *(use.number + 1 for use in uses)])
        taken = {use.number: attr(self.graph.nodes[use.node], "T").type for use in uses}
        guesses = (self.shapes.dtype(Port(name, number)) for number in range(count))
        return [taken.get(number) or (guess.enum if guess else 1) for number, guess in enumerate(guesses)]

    def _stand_in(self, name: str) -> list[Message]:
        types = self._output_types(name)
        if len(types) == 1:
            return [placeholder(name, types[0], self.shapes.shape(Port(name, 0)))]
        holes = [
            placeholder(unused_name(f"{name}/left_out_{k}", self.graph.nodes), enum, self.shapes.shape(Port(name, k)))
            for k, enum in enumerate(types or [1])
        ]
        names = [hole.name for hole in holes]
        return [
            *holes,
            new_node(name, "IdentityN", names, T=types) if types else new_node(name, "NoOp", ["^" + names[0]]),
        ]

    def _graph_def(self) -> Any:
        source, graph_def = self.graph.graph_def, _proto.new("GraphDef")
        graph_def.versions.CopyFrom(source.versions)
        for name, node in self.graph.nodes.items():
            if name in self.keep:
                usable = name not in self.left_out
                graph_def.node.extend(
                    modernized(node, self.program.flow.inputs[name]) if usable else self._stand_in(name)
                )
        self._library.copy_to(graph_def)
        unpin_all(graph_def)
        return self.tf.GraphDef.FromString(graph_def.SerializeToString())

    def run(self) -> Any:
        """A tf.Graph. A node that TensorFlow rejects is left out too, and only matters if a fetch needs it."""
        rejected_ops: set[str] = set()
        for _ in range(_ATTEMPTS):
            graph = self.tf.Graph()
            try:
                with quiet(), graph.as_default():
                    self.tf.import_graph_def(self._graph_def(), name="")
                return graph
            except (ValueError, TypeError, self.tf.errors.OpError) as error:
                cause = summary(error)
                blamed = [name for match in _BLAMED.findall(str(error)) for name in match if name in self.keep]
            if not blamed or blamed[0] in self.left_out:
                break
            op = self.graph.op(blamed[0])
            # The same fault tends to repeat in every layer's gradient.
            alike = self.program.finder.anatomy.gradients if op in rejected_ops else ()
            for name in [blamed[0], *(name for name in alike if self.graph.op(name) == op)]:
                self.left_out[name] = f"is rejected by TensorFlow {self.tf.__version__}: {cause}"
            rejected_ops.add(op)
        raise UnsupportedError(
            f"cannot be imported by TensorFlow {self.tf.__version__}: {cause}. "
            "Try importing only what you need, with restore(..., outputs=[...])",
            file=self.graph.file,
        )


def add_collections(graph: Graph, target: Any) -> None:
    """Variables, loops and lists of nodes, so that `tf.trainable_variables()` and `tf.gradients` work."""
    ops = importlib.import_module("tensorflow.python.framework.ops")
    with quiet(), target.as_default():
        for key in sorted(graph.meta.collection_def):
            collection = graph.collection(key)
            parse: Any = ops.get_from_proto_function(key) if _PARSED_COLLECTIONS.fullmatch(key) else None
            for name in collection.node_list.value:
                with suppress(KeyError, ValueError):  # it names a node that was pruned
                    target.add_to_collection(key, target.as_graph_element(name))
            for value in collection.bytes_list.value if parse else ():
                with suppress(Exception):  # likewise, or the entry is damaged; the graph runs without it
                    target.add_to_collection(key, parse(ops.get_collection_proto_type(key).FromString(value)))
