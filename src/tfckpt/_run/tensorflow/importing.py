"""Importing TensorFlow quietly, and a graph into it.

The saved graph is imported once, under its own names. Nodes that must not or cannot run are replaced by placeholders,
so that their outputs can be fed and the rest of the graph is unaffected.

Another form of the graph, such as the one for inference, joins it in a scope. The two share the nodes that have no
inputs, so they have the same variables, tables, queues and placeholders.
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

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import MISSING, Node, in_order
from tfckpt._graph.network import Network
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.workarounds import guard_layer_norms, modernize
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._lazy import extra
from tfckpt._model.program.names import dtype_taken
from tfckpt._model.program.program import Program, ops_run_by, why_opaque
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._writers.graph_def import node_names, to_graph_def
from tfckpt.errors import UnsupportedError

#: The name scope of the ops that tfckpt adds, and within it, that of each other form of the graph.
OWN_SCOPE = "tfckpt/"
FORM_SCOPE = re.compile(rf"{OWN_SCOPE}form(?:_\d+)?/")
_BLAMED = re.compile(r"[Nn]ode '([^']+)'|\{\{node ([^}]+)\}\}|of node (\S+) was passed|for '([^']+)' \(op")
_ATTEMPTS = 40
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
    text = FORM_SCOPE.sub("", str(getattr(error, "message", error)))
    lines = [line.strip() for line in text.split("Original stack trace")[0].splitlines()]
    noise = ("Graph execution error", "Detected at node", "File ", "Node: ", "[[", "2 root error", "(1) ")
    return " ".join([line for line in lines if line and not line.startswith(noise)][:2])[:500]


def _stand_in(rewriter: Rewriter, node: Node) -> None:
    """Placeholders in the node's place, so that whatever needs it fails and nothing else does."""
    types = tuple(dtype_taken(value) or BY_NAME["float32"] for value in node.outputs)
    if len(types) == 1:
        attrs = {"dtype": types[0], "shape": ShapeAttr(node.outputs[0].stated)}
        rewriter.copy(node, op="Placeholder", inputs=(), attrs=attrs).after = ()
        return
    build = Builder(rewriter.new, node.name)
    if types:
        holes = [build.placeholder("left_out", types[value.number], value.stated) for value in node.outputs]
        rewriter.copy(node, op="IdentityN", inputs=holes, attrs={"T": types}).after = ()
    else:
        hole = build.placeholder("left_out", BY_NAME["float32"], None)
        rewriter.copy(node, op="NoOp", inputs=(), attrs={}).after = [hole.node]


class Importer:
    """`left_out` says, for each node that was replaced, why."""

    def __init__(self, tf: Any, program: Program, keep: set[Node], allow_unsafe: bool) -> None:
        self.tf, self.program = tf, program
        #: The names of the nodes that an earlier import has brought.
        self._shared: dict[str, str] = {}
        self.nodes = in_order(node for node in program.graph.nodes.values() if node in keep)
        #: Each node's name in TensorFlow.
        self.names: dict[str, str] = {}
        self.left_out: dict[Node, str] = {} if allow_unsafe else dict(program.safety.hazards)
        registry = importlib.import_module("tensorflow.python.framework.op_def_registry")
        unknown = {op for op in ops_run_by(self.nodes) if registry.get(op) is None}
        for node in self.nodes:
            if unknown and (lacking := sorted(ops_run_by([node]) & unknown)):
                lacks = f"needs the op {lacking[0]}, which TensorFlow {tf.__version__} lacks"
                self.left_out[node] = why_opaque(node) or lacks
            elif absent := [value.name for value in node.inputs if value.node.op == MISSING]:
                self.left_out[node] = f"takes {absent[0]!r}, which the graph does not hold"

    def _leave_shared(self, rewriter: Rewriter, node: Node) -> bool:
        if node.name in self._shared:
            _stand_in(rewriter, node)
            rewriter.waits[node] = []  # it has no inputs, so there is nothing to wait for
        return node.name in self._shared

    def _graph_def(self, scope: str) -> Any:
        rewriter, network = Rewriter(self.program.graph), self.program.network
        for node in self.nodes:
            if node in self.left_out:
                _stand_in(rewriter, node)
            elif not modernize(rewriter, node):
                rewriter.copy(node)
        rewriter.close_loops()
        graph = rewriter.new if self.program.state.variables else guard_layer_norms(rewriter.new)
        graph = rewrite(graph, self._leave_shared) if self._shared else graph
        self.names = node_names(graph)
        # All forms share one library of functions.
        graph_def = to_graph_def(graph, network.producer, f"{scope}body_".replace("/", "_"))
        return self.tf.GraphDef.FromString(protobuf.serialize(graph_def))

    def _blamed(self, error: Exception) -> Node | None:
        nodes = {self.names[node.name]: node for node in self.nodes}
        blamed = _BLAMED.findall(FORM_SCOPE.sub("", str(error)))
        return next((nodes[name] for match in blamed for name in match if name in nodes), None)

    def join(self, graph: Any, first: Importer) -> None:
        """Import into the graph that `first` has filled."""
        sources = {node.name: node for node in first.nodes if not node.sources and len(node.outputs) == 1}
        for node in self.nodes:
            twin = sources.get(node.name)
            if twin is not None and twin.attrs is node.attrs and twin not in first.left_out:
                self._shared[node.name] = first.names[node.name]
        scope = self.run(graph, f"{OWN_SCOPE}form")
        self.names = {name: f"{scope}{own}" for name, own in self.names.items()} | self._shared

    def _import(self, graph: Any, scope: str) -> str:
        with quiet(), graph.as_default(), graph.name_scope(scope) as unused_scope:
            graph_def = self._graph_def(unused_scope)
            shared = {
                f"{self.names[name]}:0": graph.get_tensor_by_name(f"{own}:0") for name, own in self._shared.items()
            }
            self.tf.import_graph_def(graph_def, shared, name=unused_scope)
        return str(unused_scope)

    def run(self, graph: Any, scope: str = "") -> str:
        """Import into a tf.Graph, and return the scope that was used.

        A node that TensorFlow rejects is left out too, and only matters if a fetch needs it.
        """
        rejected_ops: set[str] = set()
        for _ in range(_ATTEMPTS):
            try:
                return self._import(graph, scope)
            except (ValueError, TypeError, self.tf.errors.OpError) as error:
                cause, blamed = summary(error), self._blamed(error)
            if blamed is None or blamed in self.left_out:
                break
            # The same fault tends to repeat in every layer's gradient.
            alike = backward_nodes(self.program.graph) if blamed.op in rejected_ops else ()
            for node in [blamed, *(node for node in alike if node.op == blamed.op)]:
                self.left_out[node] = f"is rejected by TensorFlow {self.tf.__version__}: {cause}"
            rejected_ops.add(blamed.op)
        raise UnsupportedError(
            f"cannot be imported by TensorFlow {self.tf.__version__}: {cause}. "
            "Try importing only what you need, with restore(..., outputs=[...])",
            file=self.program.file,
        )


def add_collections(network: Network, target: Any) -> None:
    """Variables, loops and lists of nodes, so that `tf.trainable_variables()` and `tf.gradients` work."""
    if not isinstance(network, TensorFlowNetwork):
        return
    ops = importlib.import_module("tensorflow.python.framework.ops")
    with quiet(), target.as_default():
        for key in network.collections:
            records = network.collection_records(key)
            for name in () if records else network.collection(key):
                with suppress(KeyError, ValueError):  # it names a node that was pruned
                    target.add_to_collection(key, target.as_graph_element(name))
            parse: Any = ops.get_from_proto_function(key) if _PARSED_COLLECTIONS.fullmatch(key) else None
            for record in records if parse else ():
                with suppress(Exception):  # likewise, or the entry is damaged; the graph runs without it
                    target.add_to_collection(key, parse(ops.get_collection_proto_type(key).FromString(record)))
