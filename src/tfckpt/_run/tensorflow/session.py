"""The TensorFlow session behind a model. It carries out plans, and decides nothing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tfckpt._graph.graph import Graph, Node, Value, ancestors
from tfckpt._lazy import Array, np
from tfckpt._model.program.names import Target
from tfckpt._model.program.program import Program, RunPlan
from tfckpt._model.program.state import identity
from tfckpt._run.tensorflow.importing import FORM_SCOPE, OWN_SCOPE, Importer, quiet, summary
from tfckpt._storage.io import progress
from tfckpt.errors import Error, NotFoundError, UnsupportedError, UsageError

_BATCH_BYTES = 64 << 20
#: How TensorFlow says that an op cannot run on this machine, when it does not raise UnimplementedError.
_UNREGISTERED = re.compile(r"No OpKernel was registered to support Op '(\w+)' used by (?:\{\{)?node ([^ }]+)")
_NO_KERNEL = re.compile(r"No OpKernel|No registered|(?i:only)\b.{0,30}\bND?HWC|\bNCD?HW\b.{0,40}not (yet )?supported")


class Session:
    def __init__(self, tf: Any, program: Program, keep: set[Node], allow_unsafe: bool) -> None:
        self.tf, self.program = tf, program
        self.graph, self._allow_unsafe = tf.Graph(), allow_unsafe
        self._importer = Importer(tf, program, keep, allow_unsafe)
        self._importer.run(self.graph)
        self.left_out = self._importer.left_out
        #: For each other form of the graph, the names that its nodes have in TensorFlow, and why some were left out.
        self._forms = WeakKeyDictionary[Graph, tuple[dict[str, str], dict[str, str]]]()
        self.imported = {op.name for op in self.graph.get_operations()}
        # Placing only what runs lets a graph hold ops that have no kernel on this machine.
        config = tf.ConfigProto(allow_soft_placement=True, graph_options={"place_pruned_graph": True})
        with quiet():
            self.session = tf.Session(graph=self.graph, config=config)
        #: What plans have prepared so far.
        self.ready: set[object] = set()
        self._reads: dict[str, Any] = {}

    def take_in(self, form: Program, nodes: set[Node]) -> dict[Node, str]:
        """Import what these nodes of a form of the program need. Returns why some of them had to be left out."""
        if form is self.program:
            return self.left_out
        names, left_out = self._forms.get(form.graph, ({}, {}))
        if any(node.name not in names for node in nodes):
            importer = Importer(self.tf, form, ancestors(nodes), self._allow_unsafe)
            importer.join(self.graph, self._importer)
            names, left_out = importer.names, {node.name: why for node, why in importer.left_out.items()}
            self._forms[form.graph] = names, left_out
        return {form.graph.nodes[name]: why for name, why in left_out.items()}

    def operation(self, node: Node) -> Any:
        names = self._forms[node.graph][0] if node.graph in self._forms else self._importer.names
        return self.graph.get_operation_by_name(names.get(node.name, node.name))

    def element(self, target: Target) -> Any:
        """The tf.Tensor or the tf.Operation."""
        if isinstance(target, Node):
            return self.operation(target)
        op = self.operation(target.node)
        if target.number == 0 and not op.outputs:  # an op that only this TensorFlow knows
            return op
        if target.number >= len(op.outputs):
            cause = f"does not exist: the node has {len(op.outputs)} outputs, numbered from 0"
            raise NotFoundError(cause, file=self.program.file, tensor=target.name)
        return op.outputs[target.number]

    def fetch(self, target: Target) -> Any:
        """What to fetch for a target. Of a resource variable, users want the value and not the handle."""
        element = self.element(target)
        if not isinstance(target, Value) or target.node.op != "VarHandleOp":
            return element
        if target.name not in self._reads:
            with self.graph.as_default(), self.graph.name_scope(OWN_SCOPE):
                read = self.tf.raw_ops.ReadVariableOp(resource=element, dtype=element.op.get_attr("dtype"))
            self._reads[target.name] = read
        return self._reads[target.name]

    def run(self, fetches: list[Any], feeds: Mapping[Any, Array]) -> list[Any]:
        errors = self.tf.errors
        try:
            return list(self.session.run(fetches, feeds))
        except (errors.OpError, ValueError, TypeError) as error:
            node = FORM_SCOPE.sub("", getattr(getattr(error, "node_def", None), "name", "")) or None
            if lacking := _UNREGISTERED.search(FORM_SCOPE.sub("", str(error))):
                cause = f"is a {lacking[1]} op that TensorFlow cannot run on this machine; it may need a GPU"
                raise UnsupportedError(cause, file=self.program.file, tensor=lacking[2]) from error
            kind: type[Error] = NotFoundError if isinstance(error, errors.NotFoundError) else UsageError
            if isinstance(error, errors.UnimplementedError) or _NO_KERNEL.search(str(error)):
                kind = UnsupportedError
            raise kind(f"failed in TensorFlow: {summary(error)}", file=self.program.file, tensor=node) from error

    def read(self, variable: Node) -> Array:
        [value] = self.run([self.fetch(variable.outputs[0])], {})
        return as_array(value)

    def _assignment(self, variable: Node) -> tuple[Any, Any]:
        target, tf = self.element(variable.outputs[0]), self.tf
        with self.graph.as_default(), self.graph.name_scope(OWN_SCOPE):
            value = tf.placeholder(target.op.get_attr("dtype"))
            if variable.op == "VarHandleOp":
                return tf.raw_ops.AssignVariableOp(resource=target, value=value), value
            return tf.raw_ops.Assign(ref=target, value=value, validate_shape=False).op, value

    def _load(self, variables: list[Node]) -> None:
        datas = {node: self.program.state.data(node) for node in variables}
        assignments = {node: self._assignment(node) for node in variables}
        batch: dict[Node, Array] = {}
        size = 0
        with progress.task("Loading", sum(data.nbytes for data in datas.values())):
            for node in variables:
                batch[node], size = datas[node].load(), size + datas[node].nbytes
                if size >= _BATCH_BYTES or node is variables[-1]:
                    self.run([assignments[n][0] for n in batch], {assignments[n][1]: batch[n] for n in batch})
                    self.ready.update(map(identity, batch))
                    batch, size = {}, 0

    def prepare(self, plan: RunPlan, feeds: Mapping[Any, Array]) -> None:
        if plan.load:
            self._load([self.program.own(node) for node in plan.load])
        piece = self.program.state.piece
        for step in plan.steps:
            values = {self.element(value): piece(*where).load() for value, where in step.values.items()}
            self.run([self.element(step.op)], {**feeds, **values})
            self.ready.add(step.op.name)
        self.ready |= plan.ready - set(map(identity, plan.absent))


def as_array(value: Any) -> Array:
    """TensorFlow hands back scalars as NumPy scalars or bytes."""
    return np.asarray(value, dtype=object if isinstance(value, bytes) else None)
