"""Adding TensorFlow ops to a graph."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.inference import infer_node
from tfckpt._graph.ops.signatures import Argument, signature_of
from tfckpt._graph.ops.slices import strided_masks
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import StoredAt
from tfckpt._lazy import np
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.dtypes import DType

_PLAIN_TYPES = {"i": "int32", "f": "float32", "b": "bool"}


class Body(Graph):
    """A loop's body or a branch. A value from outside becomes another argument when it is first used."""

    def __init__(self, name: str, outer: Graph) -> None:
        super().__init__(name, outer.file)
        self.captured: dict[Value, Value] = {}

    def own(self, value: Value) -> Value:
        if value.node.graph is self:
            return value
        if value not in self.captured:
            name = value.node.name.removesuffix("/read").rpartition("/")[2]
            self.captured[value] = self.add_argument(name, value.dtype)
            self.captured[value].shape = value.shape
        return self.captured[value]


class Builder:
    """Adds nodes under a scope, which may be "". Each gets `origin`, and a name that is not yet taken.

    Each value has its `shape` at once, as far as the op's rule can tell it.

    build = Builder(graph, "dense")
    y = build.op("Mul", build.op("MatMul", x, kernel, transpose_b=True), 0.5)
    """

    #: Whether the bodies that its nodes are given were made for those nodes alone. Their shapes are then inferred too.
    owns_bodies = False

    def __init__(self, graph: Graph, scope: str = "", origin: Any = None) -> None:
        self.graph, self.scope, self.origin = graph, scope, origin

    def within(self, scope: str, graph: Graph | None = None) -> Self:
        """With `graph`, a builder for that body."""
        inner = copy.copy(self)
        inner.graph, inner.scope = (self.graph, self._scoped(scope)) if graph is None else (graph, scope)
        return inner

    def _scoped(self, name: str) -> str:
        return f"{self.scope}/{name}" if self.scope else name

    def add(
        self, name: str, op: str, inputs: list[Value], attrs: Mapping[str, Any], *outputs: tuple[DType | None, Any]
    ) -> Node:
        """For an op that has no signature. Each output is a dtype, and a shape that its rule may not know."""
        graph, had_shapes = self.graph, self.graph.has_shapes
        inputs = list(map(graph.own, inputs)) if isinstance(graph, Body) else inputs
        node = graph.add(graph.fresh_name(self._scoped(name)), op, inputs, attrs, outputs)
        node.origin = self.origin
        if op != "Const":
            infer_node(node, owns_bodies=self.owns_bodies)
        is_whole = all(value.shape is not None for value in node.outputs) and (self.owns_bodies or not node.bodies)
        graph.has_shapes = had_shapes and is_whole
        return node

    def node(self, op: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Node:
        """Give one argument for each input of the op: a value, or a list of them where it takes a list.

        Anything else becomes a constant. Attributes for types and counts are worked out from the arguments.
        """
        signature = signature_of(op)
        assert signature is not None, op
        attrs = {key: tuple(item) if isinstance(item, list) else item for key, item in attrs.items()}
        groups = [
            (declared, list(given) if declared.number or declared.mixed else [given])
            for declared, given in zip(signature.inputs, arguments, strict=True)
        ]
        for declared, items in groups:  # values go first, so that constants take their type
            _note_types(declared, [item for item in items if isinstance(item, Value)], attrs, len(items))
        inputs = []
        for declared, items in groups:
            dtype = None if declared.mixed else next(iter(declared.dtypes(attrs)), None)
            label = f"{name or op}/{declared.name}"
            values = [item if isinstance(item, Value) else self.constant(item, dtype, label) for item in items]
            _note_types(declared, values, attrs, len(values))
            inputs += values
        attrs = {**signature.defaults, **attrs}
        return self.add(name or op, op, inputs, attrs, *((dtype, None) for dtype in signature.output_dtypes(attrs)))

    def op(self, op: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Value:
        """As `node`, but gives the first output."""
        return self.node(op, *arguments, name=name, **attrs).outputs[0]

    def constant(self, values: Any, dtype: DType | None = None, name: str = "Const") -> Value:
        """From `Data`, an array or plain numbers. Plain numbers are int32 or float32 unless `dtype` is given."""
        if not isinstance(values, Data):
            if dtype is None and not isinstance(values, (np.ndarray, np.generic)):
                kind = np.asarray(values).dtype.kind if np.size(values) else "i"
                dtype = dtypes.BY_NAME[_PLAIN_TYPES.get(kind, "string")]
            values = InMemory(values if dtype is None else np.asarray(values, dtype.numpy))
        attrs = {"dtype": values.dtype, "value": values}
        return self.add(name, "Const", [], attrs, (values.dtype, values.shape)).outputs[0]

    def placeholder(self, name: str, dtype: DType, shape: PartialShape | None) -> Value:
        attrs = {"dtype": dtype, "shape": ShapeAttr(shape)}
        return self.add(name, "Placeholder", [], attrs, (dtype, shape)).outputs[0]

    def variable(self, name: str, key: str, dtype: DType, shape: PartialShape) -> Value:
        """The contents of a new variable, whose values are the checkpoint's `key`."""
        handle = self.node("VarHandleOp", name=name, dtype=dtype, shape=ShapeAttr(shape))
        handle.attrs, handle.stored = {**handle.attrs, "shared_name": handle.name}, StoredAt(key)
        return self.op("ReadVariableOp", handle.outputs[0], name=f"{name}/read", dtype=dtype)

    def vector(self, sizes: Sequence[int | Value]) -> Value:
        if any(isinstance(size, Value) for size in sizes):
            return self.op("Pack", list(sizes))
        return self.constant(sizes, dtypes.BY_NAME["int32"], "shape")

    def size(self, value: Value, axis: int) -> Value:
        return self.slice(self.op("Shape", value), axis)

    def slice(self, value: Value, *index: Any) -> Value:
        """As `value[index]` in Python. Positions and bounds may be values."""
        bounds: list[tuple[Any, Any, Any]] = []
        for item in index:
            if isinstance(item, slice):
                bounds.append((item.start or 0, item.stop or 0, 1 if item.step is None else item.step))
            elif item is None or item is ...:
                bounds.append((0, 0, 1))
            else:
                bounds.append((item, self.op("AddV2", item, 1) if isinstance(item, Value) else item + 1, 1))
        vectors = [self.vector(column) for column in zip(*bounds, strict=True)]
        return self.op("StridedSlice", value, *vectors, **strided_masks(index))


def _note_types(declared: Argument, values: list[Value], attrs: dict[str, Any], count: int) -> None:
    if declared.number:
        attrs[declared.number] = count
    if not isinstance(declared.type, str):
        return
    if declared.mixed:
        attrs[declared.type] = tuple(value.dtype for value in values)
    elif dtype := next((value.dtype for value in values if value.dtype), None):
        attrs.setdefault(declared.type, dtype)
