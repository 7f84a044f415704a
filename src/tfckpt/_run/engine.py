"""The TensorFlow session behind a model. It carries out plans, and decides nothing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt._graph.graph import CONTROL, PartialShape, Port
from tfckpt._io import progress
from tfckpt._lazy import Array, np
from tfckpt._run.importing import Importer, quiet, summary
from tfckpt._run.program import Plan, Program
from tfckpt._tensors import dtypes
from tfckpt._tensors.dtypes import DType
from tfckpt.errors import Error, NotFoundError, UnsupportedError, UsageError

#: The name scope of the ops that load and read variables.
OWN_SCOPE = "tfckpt/"
_BATCH_BYTES = 64 << 20


class Engine:
    def __init__(self, tf: Any, program: Program, keep: set[str], allow_unsafe: bool) -> None:
        self.tf, self.program = tf, program
        importer = Importer(tf, program, keep, allow_unsafe)
        self.graph, self.left_out = importer.run(), importer.left_out
        self.imported = {op.name for op in self.graph.get_operations()}
        # Placing only what runs lets a graph hold ops that have no kernel on this machine.
        config = tf.ConfigProto(allow_soft_placement=True, graph_options={"place_pruned_graph": True})
        with quiet():
            self.session = tf.Session(graph=self.graph, config=config)
        #: What plans have prepared so far.
        self.ready: set[object] = set()
        self._reads: dict[str, Any] = {}

    def element(self, tensor: Port) -> Any:
        """The tf.Tensor, or for a CONTROL port the tf.Operation."""
        op = self.graph.get_operation_by_name(tensor.node)
        if tensor.number == CONTROL or (tensor.number == 0 and not op.outputs):
            return op
        if tensor.number >= len(op.outputs):
            cause = f"does not exist: the node has {len(op.outputs)} outputs, numbered from 0"
            raise NotFoundError(cause, file=self.program.graph.file, tensor=str(tensor))
        return op.outputs[tensor.number]

    def type_of(self, tensor: Port) -> tuple[DType, PartialShape | None]:
        element = self.element(tensor)
        if not hasattr(element, "dtype"):
            raise UsageError("is an op with no value, so it cannot be fed", tensor=tensor.node)
        shape = None if element.shape.rank is None else tuple(element.shape.as_list())
        return dtypes.from_enum(element.dtype.as_datatype_enum), shape

    def value(self, tensor: Port) -> Any:
        """What to fetch for a tensor: of a resource variable, users want the value and not the handle."""
        element = self.element(tensor)
        if tensor.number == CONTROL or self.graph.get_operation_by_name(tensor.node).type != "VarHandleOp":
            return element
        if tensor.node not in self._reads:
            with self.graph.as_default(), self.graph.name_scope(OWN_SCOPE):
                read = self.tf.raw_ops.ReadVariableOp(resource=element, dtype=element.op.get_attr("dtype"))
            self._reads[tensor.node] = read
        return self._reads[tensor.node]

    def run(self, fetches: list[Any], feeds: Mapping[Any, Array]) -> list[Any]:
        try:
            return list(self.session.run(fetches, feeds))
        except (self.tf.errors.OpError, ValueError, TypeError) as error:
            node = getattr(getattr(error, "node_def", None), "name", None)
            kind: type[Error] = NotFoundError if isinstance(error, self.tf.errors.NotFoundError) else UsageError
            if isinstance(error, self.tf.errors.UnimplementedError) or "No OpKernel" in str(error):
                kind = UnsupportedError
            cause = f"failed in TensorFlow: {summary(error)}"
            raise kind(cause, file=self.program.graph.file, tensor=node) from error

    def read(self, variable: str) -> Array:
        [value] = self.run([self.value(Port(variable, 0))], {})
        return as_array(value)

    def _assignment(self, variable: str) -> tuple[Any, Any]:
        target, tf = self.element(Port(variable, 0)), self.tf
        with self.graph.as_default(), self.graph.name_scope(OWN_SCOPE):
            value = tf.placeholder(target.op.get_attr("dtype"))
            if target.op.type == "VarHandleOp":
                return tf.raw_ops.AssignVariableOp(resource=target, value=value), value
            return tf.raw_ops.Assign(ref=target, value=value, validate_shape=False).op, value

    def _load(self, variables: list[str]) -> None:
        state = self.program.state
        datas = {name: state.data(name) for name in variables}
        assignments = {name: self._assignment(name) for name in variables}
        batch: dict[str, Array] = {}
        size = 0
        with progress.task("Loading", sum(data.nbytes for data in datas.values())):
            for name in variables:
                batch[name], size = datas[name].load(), size + datas[name].nbytes
                if size >= _BATCH_BYTES or name == variables[-1]:
                    self.run([assignments[n][0] for n in batch], {assignments[n][1]: batch[n] for n in batch})
                    self.ready.update(map(state.identity, batch))
                    batch, size = {}, 0

    def prepare(self, plan: Plan, feeds: Mapping[Any, Array]) -> None:
        if plan.load:
            self._load(plan.load)
        for step in plan.steps:
            values = {self.element(t): self.program.state.piece(*where).load() for t, where in step.values.items()}
            self.run([self.element(Port(step.op, CONTROL))], {**feeds, **values})
            self.ready.add(step.op)
        self.ready |= plan.ready - set(map(self.program.state.identity, plan.absent))


def as_array(value: Any) -> Array:
    """TensorFlow hands back scalars as NumPy scalars or bytes."""
    return np.asarray(value, dtype=object if isinstance(value, bytes) else None)
