"""tf.data pipelines. A dataset or an iterator is a store, with a shape for each component of its elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tfckpt._graph.axes.dims import Dim, Dims, Store, Value, sizes
from tfckpt._graph.axes.op import UNCHANGEABLE, Op, Output, Rule, rule
from tfckpt._graph.axes.rules_state import stated_dims
from tfckpt._graph.graph import attr
from tfckpt._proto import Message


def _dataset_rule(names: str) -> Callable[[Rule], Rule]:
    """Many of these ops began with the prefix Experimental."""
    return rule(" ".join(prefix + name for name in names.split() for prefix in ("", "Experimental")))


def _stated(node: Message) -> list[Dims | None]:
    return [stated_dims(proto) for proto in attr(node, "output_shapes").list.shape]


def _fixed(node: str, shape: Dims | None) -> Dims | None:
    for dim in shape or ():
        if dim.size is not None:
            dim.pin(node, UNCHANGEABLE)
    return shape


def _held(value: Value) -> list[Dims | None]:
    store = value.store or Store()
    return [store.shapes.get(number) for number in range(store.components)]


def _elements(op: Op, index: int = 0) -> list[Dims | None]:
    """The shapes in an input dataset. A reader of files states none, and yields strings."""
    if op.inputs[index].store:
        return _held(op.inputs[index])
    source = op.trace.graph.inputs(op.name)[index].node
    return [_fixed(source, shape) for shape in _stated(op.trace.graph.nodes[source])] or [()]


def _yielding(op: Op, shapes: Sequence[Dims | None]) -> Value:
    """A dataset of these shapes. What the op states beyond them has no known origin, and cannot change."""
    store = Store(components=len(shapes))
    for number, (found, stated) in enumerate(zip(shapes, _stated(op.node), strict=True)):
        shape = _fixed(op.name, stated) if found is None else found
        if shape is None:
            continue
        if stated is not None:
            op.learn(shape, sizes(stated))
        op.states("output_shapes", shape, number)
        store.shapes[number] = shape
    return Value((), store=store)


def _apply(op: Op, function: str = "f") -> list[Value]:
    captured = op.inputs[1 : 1 + len(op.attr("Targuments").list.type)]
    return op.call(op.attr(function).func.name, [*map(Value, _elements(op)), *captured])


def _batched(shapes: Sequence[Dims | None]) -> list[Dims | None]:
    batch = Dim()
    return [None if shape is None else (batch, *shape) for shape in shapes]


def _agree(op: Op, ours: Sequence[Dims | None], theirs: Sequence[Dims | None]) -> None:
    """Datasets that share an iterator may differ in their batch size, where the iterator leaves it open."""
    for a, b in zip(ours, theirs, strict=True):
        if a is None or b is None:
            op.pin(a or b or (), "joins the axis to data of unknown shape")
        else:
            start = int(bool(a and b) and None in (a[0].size, b[0].size))
            op.same(a[start:], b[start:])


@rule("TensorDataset TensorSliceDataset")
def _from_tensors(op: Op) -> Output:
    return _yielding(op, [value.shape and value.shape["Slice" in op.kind :] for value in op.inputs])


@_dataset_rule(
    "RepeatDataset ShuffleDataset ShuffleDatasetV2 ShuffleDatasetV3 ShuffleAndRepeatDataset ShuffleAndRepeatDatasetV2 "
    "PrefetchDataset TakeDataset SkipDataset CacheDataset CacheDatasetV2 ShardDataset AutoShardDataset OptimizeDataset "
    "OptimizeDatasetV2 ModelDataset OptionsDataset FinalizeDataset MaxIntraOpParallelismDataset IgnoreErrorsDataset "
    "PrivateThreadPoolDataset AssertCardinalityDataset FilterDataset"
)
def _same_elements(op: Op) -> Output:
    if op.kind == "FilterDataset":
        _apply(op, "predicate")
    return _yielding(op, _elements(op))


@_dataset_rule("MapDataset ParallelMapDataset ParallelMapDatasetV2 MapAndBatchDataset MapAndBatchDatasetV2")
def _map(op: Op) -> Output:
    shapes = [value.shape for value in _apply(op)]
    return _yielding(op, _batched(shapes) if "Batch" in op.kind else shapes)


@_dataset_rule(
    "FlatMapDataset InterleaveDataset ParallelInterleaveDataset ParallelInterleaveDatasetV2 "
    "ParallelInterleaveDatasetV3 ParallelInterleaveDatasetV4 LegacyParallelInterleaveDatasetV2"
)
def _flat_map(op: Op) -> Output:
    (inner,) = _apply(op)
    return _yielding(op, _held(inner))


@rule("BatchDataset BatchDatasetV2 ParallelBatchDataset")
def _batch(op: Op) -> Output:
    return _yielding(op, _batched(_elements(op)))


@_dataset_rule("UnbatchDataset")
def _unbatch(op: Op) -> Output:
    return _yielding(op, [shape and shape[1:] for shape in _elements(op)])


def _padded(op: Op, dim: Dim, length: Dim) -> Dim:
    if length.size == -1:
        return dim
    if length.size == dim.size:
        return op.tie(dim, length)
    op.require(operator.le, dim, length)
    return length


@rule("PaddedBatchDataset PaddedBatchDatasetV2")
def _padded_batch(op: Op) -> Output:
    shapes = [
        shape and tuple(_padded(op, *pair) for pair in zip(shape, op.cells(index), strict=True))
        for index, shape in enumerate(_elements(op), 2)
    ]
    return _yielding(op, _batched(shapes))


@rule("ZipDataset")
def _zip(op: Op) -> Output:
    return _yielding(op, [shape for index in range(len(op.inputs)) for shape in _elements(op, index)])


@rule("ConcatenateDataset")
def _concatenate(op: Op) -> Output:
    first, second = _elements(op, 0), _elements(op, 1)
    for a, b in zip(first, second, strict=True):
        op.same(a, b)
    return _yielding(op, first)


@rule("OneShotIterator")
def _one_shot(op: Op) -> Output:
    (dataset,) = op.call(op.attr("dataset_factory").func.name, [])
    return _yielding(op, _held(dataset))


@rule("Iterator IteratorV2 IteratorFromStringHandle IteratorFromStringHandleV2")
def _iterator(op: Op) -> Output:
    iterator = _yielding(op, _stated(op.node))
    if "Handle" in op.kind:
        _meet(op, op.node, iterator, importing=True)
    return iterator


@rule("IteratorToStringHandle")
def _to_handle(op: Op) -> Output:
    graph = op.trace.graph
    _meet(op, graph.nodes[graph.inputs(op.name)[0].node], op.inputs[0], importing=False)
    return ()


def _meet(op: Op, node: Message, iterator: Value, importing: bool) -> None:
    """No edge says whose handle will be fed, so it may be that of any iterator with the same types."""
    types = tuple(attr(node, "output_types").list.type)
    op.trace.iterators.setdefault((types, importing), []).append(iterator)
    for other in op.trace.iterators.get((types, not importing), ()):
        _agree(op, _held(iterator), _held(other))


@rule("MakeIterator")
def _make_iterator(op: Op) -> list[Output]:
    _agree(op, _elements(op, 1), _elements(op, 0))
    return []


@rule("IteratorGetNext IteratorGetNextSync")
def _next(op: Op) -> list[Output]:
    shapes = _held(_yielding(op, _elements(op)))
    op.trace.borders.append((op.name, tuple(dim for shape in shapes for dim in shape or ())))
    return list(shapes)
