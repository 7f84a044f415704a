"""Adding primitives to a graph. `op_types.py` lists them.

The result differs from a TensorFlow graph in three ways. A `Const` node's `Data` is read only when a file is written. A
body uses values of the graphs around it directly. An optional input that is left out is an `ABSENT` node.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from tfckpt._graph.graph import ARGUMENT, FreshNames, Graph, Node, Value
from tfckpt._graph.shapes import PartialShape, inverse, without_ones
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import Data, InMemory
from tfckpt._storage.tensors.dtypes import BOOL, FLOAT32, INT64, DType
from tfckpt._translate.primitives import op_types
from tfckpt._translate.primitives.operand import Operand, Order, Size, same
from tfckpt._translate.primitives.table import LOWERINGS, OWN_LOWERINGS, Lowering, Untranslatable

ABSENT = "_Absent"
#: Equal constants of up to this many elements are stored once.
_SMALL = 64


def bodies_of(node: Node) -> list[Graph]:
    return [item for item in node.attrs.values() if isinstance(item, Graph)]


def primitives_in(graph: Graph) -> Iterator[Node]:
    """In running order: the nodes of a body come straight after the node that runs it."""
    for node in graph.nodes.values():
        yield node
        for body in bodies_of(node):
            yield from primitives_in(body)


def graphs_in(graph: Graph) -> list[Graph]:
    """A graph of primitives, and its bodies at any depth."""
    return [graph, *(body for node in primitives_in(graph) for body in bodies_of(node))]


class OpBuilder:
    def __init__(self, file: object, expansions: Mapping[str, Callable[..., Any]], target: str = "") -> None:
        """`expansions` has the writer's function for each primitive that it wants said in others.

        Such a function takes the builder, the op, the inputs and the attributes, and gives what the primitive would.
        """
        self.top, self._expansions = Graph("", file), dict(expansions)
        self.lowerings: Mapping[str, Lowering] = LOWERINGS | OWN_LOWERINGS[target]
        #: The TensorFlow node that is being lowered. New nodes are named after it.
        self.source: Node | None = None
        #: The `source` that each primitive was made for.
        self.sources: dict[Node, Node] = {}
        #: The TensorFlow nodes that could not be lowered, each with the reason or "".
        self.refused: dict[Node, str] = {}
        #: The int64 values that are sizes, and so come back unchanged from TensorFlow's int32.
        self.sizes: set[Value] = set()
        #: For a vector that is the shape of a tensor, that tensor.
        self.shape_of: dict[Value, Operand] = {}
        #: Two Reshapes in a row are written as one. For its result, what the second was given.
        self.skipped: dict[Value, Value] = {}
        #: The values that are to go through a `_Boundary`, each with whether its channels come first there.
        self.boundaries: Mapping[Value, bool] = {}
        self._graphs = [self.top]
        self._made: list[dict[Hashable, Node]] = [{}]
        #: ONNX wants names to differ throughout the model, bodies included.
        self.fresh_name = FreshNames().new

    @property
    def graph(self) -> Graph:
        return self._graphs[-1]

    def _name_for(self, op: str) -> str:
        return self.fresh_name(f"{self.source.name}/{op}" if self.source else op)

    @contextmanager
    def body(self, part: str) -> Iterator[Graph]:
        """Add ops to a new branch or loop body."""
        source, graph = self.source, Graph(self._name_for(part), self.top.file)
        self._graphs.append(graph)
        self._made.append({})
        try:
            yield graph
        finally:
            del self._graphs[-1], self._made[-1]
            self.source = source

    def argument(self, name: str, dtype: DType | None, shape: PartialShape | None) -> Operand:
        value = self.graph.add(self.fresh_name(name), ARGUMENT, (), {}, [(dtype, shape)]).outputs[0]
        self.graph.arguments.append(value)
        return Operand(self, value)

    def give(self, results: Sequence[Operand]) -> None:
        """Set the graph's results. ONNX wants each to be a value of its own, which a node of that graph makes."""
        for tensor in results:
            value = tensor.plain().value
            is_made_here = value.node.graph is self.graph and value.node.op not in ("Const", ARGUMENT)
            if not is_made_here or value in self.graph.results:
                shape, value = value.shape, self._add("Identity", [value], {}, [value.dtype], None).outputs[0]
                value.shape = shape
            self.graph.results.append(value)

    def repeated(self, turns: Size, carried: Sequence[Operand], step: Callable[..., list[Operand]]) -> list[Operand]:
        """A Loop. `step(turn, *carried)` gives their next values, and then any others, which are stacked."""
        with self.body("body") as body:
            turn, going_on = self.argument(f"{body.name}/turn", INT64, ()), self.argument(f"{body.name}/on", BOOL, ())
            self.give([going_on, *step(turn, *(self.argument(f"{body.name}/x", x.dtype, None) for x in carried))])
        return self.node("Loop", [turns, None, *carried], [value.dtype for value in body.results[1:]], body=body)

    def _add(
        self, op: str, inputs: list[Value], attrs: dict[str, Any], types: Sequence[DType | None], key: Hashable
    ) -> Node:
        """The same op on the same inputs is added once. A `key` of None says that this one is like no other."""
        for made in self._made if key is not None else ():
            if key in made:
                return made[key]
        node = self.graph.add(self._name_for(op), op, inputs, attrs, [(dtype, None) for dtype in types])
        if self.source is not None:
            self.sources[node], attrs["_source"] = self.source, self.source.name
            if "_layer" in self.source.attrs:
                attrs["_layer"] = self.source.attrs["_layer"]
        self._made[-1][key] = node
        return node

    def constant(self, values: Any, dtype: DType | None = None) -> Operand:
        """From an array or plain numbers. Plain numbers are int64 or float32 unless `dtype` is given."""
        array = np.asarray(values, dtype and dtype.numpy)
        if dtype is None and array.dtype == np.float64 and not isinstance(values, (np.ndarray, np.generic)):
            array = array.astype(np.float32) if array.size else array.astype(np.int64)
        data = InMemory(array)
        small = array.size <= _SMALL and array.dtype != object
        key = (data.dtype, array.shape, array.tobytes()) if small else None
        node = self._add("Const", [], {"value": data}, [data.dtype], key)
        node.outputs[0].shape = data.shape
        return Operand(self, node.outputs[0])

    def weight(self, data: Data, like: Node, key: Hashable = None) -> Operand:
        """A constant of the model's own, with the name, the private attributes and the checkpoint key of another.

        It lies at the top, where every body can use it.
        """
        key = id(data) if key is None else key
        if key not in self._made[0]:
            private = {name: like.attrs[name] for name in like.attrs if name.startswith("_")}
            attrs = {"_name": like.name, **private, "value": data}
            node = self.top.add(self.fresh_name(like.name), "Const", (), attrs, [(data.dtype, data.shape)])
            node.stored = like.stored
            self._made[0][key] = node
        return Operand(self, self._made[0][key].outputs[0])

    def tensor(self, item: Any, dtype: DType | None = None) -> Operand:
        """A tensor as it is, a list of sizes as a vector, and anything else as a constant."""
        if isinstance(item, Operand):
            return item
        if isinstance(item, (list, tuple)) and any(isinstance(part, Operand) for part in item):
            return self.vector(item)
        return self.constant(item, dtype)

    def vector(self, sizes: Sequence[Size]) -> Operand:
        """An int64 vector of numbers, some of which may be known only when the model runs."""
        if not any(isinstance(size, Operand) for size in sizes):
            return self.constant(sizes, INT64)
        if (whole := self._whole_shape(sizes)) is not None:
            return whole
        parts = [self.tensor(size, INT64).cast(INT64).unsqueezed([0]) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0).known((len(parts),))

    def _whole_shape(self, sizes: Sequence[Size]) -> Operand | None:
        """The Shape op that gives these very sizes, if there is one."""
        first = next(size for size in sizes if isinstance(size, Operand)).made_by("Gather")
        if first is None or first.inputs[0].node.op != "Shape":
            return None
        whole = Operand(self, first.inputs[0])
        own = Operand(self, whole.value.node.inputs[0])
        fits = own.shape is not None and own.rank == len(sizes) and all(map(same, own.sizes(), sizes))
        return whole.known((len(sizes),)) if fits else None

    def _expanded(self, op: str, inputs: Sequence[Any], attrs: dict[str, Any]) -> Any:
        """An expansion may use its own op, which is then added as it is."""
        expansion = self._expansions.pop(op)
        try:
            return expansion(self, op, *inputs, **attrs)
        finally:
            self._expansions[op] = expansion

    def node(self, op: str, inputs: Sequence[Any], types: Sequence[DType | None], /, **attrs: Any) -> list[Operand]:
        """Add an op in the types that are given. None stands for an optional input that is left out."""
        if op in self._expansions:
            outputs = self._expanded(op, inputs, attrs)
            return outputs if isinstance(outputs, list) else [outputs]
        absent = self._add(ABSENT, [], {}, [None], ABSENT).outputs[0] if any(x is None for x in inputs) else None
        values = [self.tensor(item).plain().value if item is not None else absent for item in inputs]
        attrs = {name: tuple(item) if isinstance(item, list) else item for name, item in attrs.items()}
        key = None if op in op_types.RANDOM else (op, *values, *attrs.items(), len(types))
        node = self._add(op, [value for value in values if value], attrs, types, key)
        return [Operand(self, value) for value in node.outputs]

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Operand:
        """Add an op with one output, in a type that it takes.

        An elementwise op keeps its inputs' layout, and its plain numbers take the type of its tensors.
        """
        if op in self._expansions:
            return cast(Operand, self._expanded(op, inputs, attrs))
        typed = [slot for slot in op_types.typed_inputs(op, len(inputs)) if inputs[slot] is not None]
        dtype = next((inputs[slot].dtype for slot in typed if isinstance(inputs[slot], Operand)), None)
        elementwise = op in op_types.ELEMENTWISE
        tensors = [None if x is None else self.tensor(x, dtype if elementwise else None) for x in inputs]
        dtype = dtype or next((x.dtype for slot in typed if (x := tensors[slot]) is not None), FLOAT32)
        working = op_types.working_type(op, dtype)
        if not op_types.is_exact(op, dtype):
            raise Untranslatable(f"on {dtype.name} values, which {op} cannot take without changing them")
        for slot in typed if working != dtype else ():
            if (x := tensors[slot]) is not None and x.dtype == dtype:
                tensors[slot] = x.cast(working)
        other = attrs.get("to") or (BOOL if op in op_types.TESTS else INT64 if op in op_types.GIVE_INT64 else None)
        if elementwise:
            tensors, order = _in_one_layout(tensors)
            result = self.node(op, tensors, [other or working], **attrs)[0].known(_broadcast_shape(tensors))
            result = Operand(self, result.value, order)
        else:
            result = self.node(op, tensors, [other or working], **attrs)[0]
        return result if other else result.cast(dtype)

    def as_sizes(self, sizes: Size | Sequence[Size], dtype: DType | None) -> Operand:
        """A size or several, in the integer type that TensorFlow has them in."""
        tensor = self.tensor(sizes, INT64)
        self.sizes.add(tensor.value)
        return tensor.cast(dtype or INT64)

    def where(self, test: Operand, chosen: Any, otherwise: Any) -> Operand:
        return self.op("Where", test, chosen, otherwise)

    def choose(self, test: Operand | bool, chosen: Size, otherwise: Size) -> Size:
        """One of two sizes, with no op if the test is known now."""
        if isinstance(test, Operand):
            return self.where(test, self.tensor(chosen, INT64), otherwise)
        return chosen if test else otherwise

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.op("Max", a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return a if same(a, b) else self.op("Min", a, b)

    def range(self, count: Size) -> Operand:
        """0 to count - 1, in int64."""
        if isinstance(count, int) and count <= _SMALL:
            return self.constant(np.arange(count, dtype=np.int64))
        return self.op("Range", 0, count, 1).known((count if isinstance(count, int) else None,))

    def filled(self, shape: Operand | Sequence[Size], value: Any, dtype: DType) -> Operand:
        """Given another tensor's shape, it lies in memory as that one does, since the two are likely to meet."""
        like = self.shape_of.get(shape.value) if isinstance(shape, Operand) else None
        if like is not None and like.order is not None:
            return self.filled(like.stored.dims(), value, dtype).known(like.stored.shape).laid_out_like(like)
        if isinstance(shape, Operand) and (listed := shape.listed()) is not None:
            shape = listed
        known = None if isinstance(shape, Operand) else tuple(size if isinstance(size, int) else None for size in shape)
        sizes = shape.cast(INT64) if isinstance(shape, Operand) else self.vector(shape)
        if isinstance(value, Operand) or dtype.kind == "string" or not dtype.in_numpy:
            return self.op("Expand", self.tensor(value, dtype), sizes).known(known)
        filling = InMemory(np.full(1, value, dtype.numpy))
        return self.node("ConstantOfShape", [sizes], [dtype], value=filling)[0].known(known)

    def zeros(self, shape: Operand | Sequence[Size], dtype: DType) -> Operand:
        return self.filled(shape, b"" if dtype.kind == "string" else 0, dtype)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        if len(parts) == 1:
            return parts[0]
        laid_out, order = _in_one_layout([x.with_rank_of(parts) for x in parts], broadcast=False)
        axis = axis if order is None else order[axis]
        joined = self.op("Concat", *laid_out, axis=axis)
        if shapes := [x.shape for x in laid_out if x is not None and x.shape is not None]:
            sizes = [next((size for size in column if size is not None), None) for column in zip(*shapes, strict=True)]
            lengths = [shape[axis] for shape in shapes]
            sizes[axis] = None if None in lengths or len(shapes) < len(parts) else sum(size or 0 for size in lengths)
            joined.known(tuple(sizes))
        return Operand(self, joined.value, order)

    def stack(self, parts: Sequence[Operand], axis: int) -> Operand:
        return self.concat([x.unsqueezed([axis]) for x in parts], axis)


def _in_one_layout(
    tensors: Sequence[Operand | None], broadcast: bool = True
) -> tuple[list[Operand | None], Order | None]:
    """Tensors that broadcast together, as they would lie in one layout, and that layout's order."""
    given = [x for x in tensors if x is not None]
    if all(x.order is None for x in given) or any(x.shape is None for x in given):
        return list(tensors), None
    rank = max(x.rank for x in given)
    owing = [x for x in given if x.order is not None and x.rank == rank and x.data is None]
    if not owing:
        return list(tensors), None
    order = max(owing, key=lambda x: len(without_ones(x.shape or ()))).order
    assert order is not None

    def laid_out(x: Operand) -> Operand:
        if not without_ones(x.shape or ()):
            return x.stored
        turned = x.unsqueezed(range(rank - x.rank)).transposed(inverse(order)).plain()
        if turned.data is None or not broadcast:
            return turned
        leading = next(axis for axis, size in enumerate(turned.data.shape) if size != 1)
        return turned.squeezed(range(leading))

    return [None if x is None else laid_out(x) for x in tensors], order


def _broadcast_shape(tensors: Sequence[Operand | None]) -> PartialShape | None:
    given = [x.shape for x in tensors if x is not None]
    shapes = [shape for shape in given if shape is not None]
    if len(shapes) < len(given):
        return None
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    return tuple(
        next((size for size in column if size not in (1, None)), None if None in column else 1) for column in columns
    )
