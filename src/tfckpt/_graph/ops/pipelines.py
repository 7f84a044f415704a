"""How data reaches a model: tf.data, queues, readers, parsers, strings, lookup tables and Python functions.

A dataset or an iterator is a store, with a shape for each component of its elements. Its ops state their shapes, so
shape inference has nothing to add, and their rules are for tracing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from tfckpt._graph.graph import Node
from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import UNCHANGEABLE, Op, Output, Rule, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, Store, Symbolic, dims_of, known, sparse_tensors

describe(
    "Unstage MapUnstage MapUnstageNoKey OrderedMapUnstage OrderedMapUnstageNoKey InfeedDequeue InfeedDequeueTuple "
    "RecordInput",
    Trait.FROM_QUEUE,
)


def _dataset_rule(ops: str, traits: Trait = Trait.NONE) -> Callable[[Rule], Rule]:
    """Many of these ops began with the prefix Experimental."""

    def register(rule: Rule) -> Rule:
        @describe(" ".join(f"{name} Experimental{name}" if "Dataset" in name else name for name in ops.split()), traits)
        def when_tracing(op: Op) -> Output | list[Output]:
            if not op.tracing:
                raise UnfollowedError
            return rule(op)

        return rule

    return register


def _stated(node: Node) -> list[Dims | None]:
    return [dims_of(shape.dims) for shape in node.attrs.get("output_shapes", ())]


def _fixed(node: Node, shape: Dims | None) -> Dims | None:
    for dim in shape or ():
        if dim.size is not None:
            dim.pin(node, UNCHANGEABLE)
    return shape


def held_shapes(value: Symbolic) -> list[Dims | None]:
    return list(value.store.shapes.values()) if value.store else []


def _elements(op: Op, index: int = 0) -> list[Dims | None]:
    """The shapes in an input dataset. A reader of files states none, and yields strings."""
    if op.inputs[index].store:
        return held_shapes(op.inputs[index])
    source = op.node.inputs[index].node
    return [_fixed(source, shape) for shape in _stated(source)] or [()]


def _yielding(op: Op, shapes: Sequence[Dims | None]) -> Symbolic:
    """A dataset of these shapes. What the op states beyond them has no known origin, and cannot change."""
    pairs = zip(shapes, _stated(op.node), strict=True)
    store = Store(_fixed(op.node, stated) if found is None else op.same(found, stated) for found, stated in pairs)
    for number, shape in store.shapes.items():
        op.states("output_shapes", shape, number)
    return Symbolic((), store=store)


def _apply(op: Op, function: str = "f") -> list[Symbolic]:
    captured = op.inputs[1 : 1 + len(op.attr("Targuments"))]
    return op.call(op.node.body(function), [*map(Symbolic, _elements(op)), *captured])


def _batched(shapes: Sequence[Dims | None]) -> list[Dims | None]:
    batch = Dim()
    return [None if shape is None else (batch, *shape) for shape in shapes]


def agree(op: Op, ours: Sequence[Dims | None], theirs: Sequence[Dims | None]) -> None:
    """Datasets that share an iterator may differ in their batch size, where the iterator leaves it open."""
    for a, b in zip(ours, theirs, strict=True):
        if a is None or b is None:
            op.pin(a or b or (), "joins the axis to data of unknown shape")
        else:
            start = int(bool(a and b) and None in (a[0].size, b[0].size))
            op.same(a[start:], b[start:])


@_dataset_rule("TensorDataset TensorSliceDataset")
def _from_tensors(op: Op) -> Output:
    first = 1 if "Slice" in op.kind else 0
    return _yielding(op, [value.shape and value.shape[first:] for value in op.inputs])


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
    return _yielding(op, held_shapes(inner))


@_dataset_rule("BatchDataset BatchDatasetV2 ParallelBatchDataset")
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


@_dataset_rule("PaddedBatchDataset PaddedBatchDatasetV2")
def _padded_batch(op: Op) -> Output:
    shapes = [
        shape and tuple(_padded(op, *pair) for pair in zip(shape, op.cells(index), strict=True))
        for index, shape in enumerate(_elements(op), 2)
    ]
    return _yielding(op, _batched(shapes))


@_dataset_rule("ZipDataset")
def _zip(op: Op) -> Output:
    return _yielding(op, [shape for index in range(len(op.inputs)) for shape in _elements(op, index)])


@_dataset_rule("ConcatenateDataset")
def _concatenate(op: Op) -> Output:
    return _yielding(op, [op.same(a, b) for a, b in zip(_elements(op, 0), _elements(op, 1), strict=True)])


@_dataset_rule("OneShotIterator")
def _one_shot(op: Op) -> Output:
    (dataset,) = op.call(op.node.body("dataset_factory"), [])
    return _yielding(op, held_shapes(dataset))


@_dataset_rule("Iterator IteratorV2 IteratorFromStringHandle IteratorFromStringHandleV2")
def _iterator(op: Op) -> Output:
    return _yielding(op, _stated(op.node))


@_dataset_rule("IteratorToStringHandle")
def _to_handle(op: Op) -> Output:
    return ()


@_dataset_rule("MakeIterator")
def _make_iterator(op: Op) -> list[Output]:
    agree(op, _elements(op, 1), _elements(op, 0))
    return []


@_dataset_rule("IteratorGetNext IteratorGetNextSync", Trait.FROM_DATASET)
def _next(op: Op) -> list[Output]:
    shapes = held_shapes(_yielding(op, _elements(op)))
    op.border(shapes)
    return list(shapes)


describe("MultiDeviceIteratorGetNextFromShard", Trait.FROM_DATASET)
# Up to TensorFlow 1.12, these brought a dataset's elements to each GPU.
describe("FunctionBufferingResourceGetNext ExperimentalFunctionBufferingResourceGetNext", Trait.FROM_DATASET)


@describe("ReaderRead ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2", Trait.FROM_QUEUE)
def _read_records(op: Op) -> list[Output]:
    return [(Dim(),) if "UpTo" in op.kind else ()] * 2


@describe("FIFOQueue FIFOQueueV2 PaddingFIFOQueue PaddingFIFOQueueV2 RandomShuffleQueue RandomShuffleQueueV2")
def _queue(op: Op) -> Output:
    store = Store(op.stated("shapes", number) for number in range(len(op.attr("shapes"))))
    for component, shape in store.shapes.items():
        op.states("shapes", shape, component)
    return Symbolic(op.recorded(), store=store)


@describe("QueueEnqueue QueueEnqueueV2 QueueEnqueueMany QueueEnqueueManyV2")
def _put(op: Op) -> list[Output]:
    for component, value in enumerate(op.inputs[1:]):
        op.held(op.store(), component, value.shape and value.shape[1:] if "Many" in op.kind else value.shape)
    return []


@describe("QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2", Trait.FROM_QUEUE)
@describe("QueueDequeueUpTo QueueDequeueUpToV2", Trait.FROM_QUEUE)
def _take(op: Op) -> list[Output]:
    batch = (op.cell(1),) if "Many" in op.kind else (Dim(),) if "UpTo" in op.kind else ()
    outputs: list[Output] = []
    for component in range(len(op.node.outputs)):
        stated = op.recorded(component)
        shape = op.held(op.store(), component, stated and stated[len(batch) :])
        if shape is not None and not op.tracing:  # an open size differs from one element to the next
            shape = tuple(Dim(dim.size) for dim in shape)
        outputs.append(None if shape is None else batch + shape)
    return outputs


@describe("DecodeRaw DecodePaddedRaw PyFunc PyFuncStateless EagerPyFunc")
def _outside(op: Op) -> list[Output]:
    """Like a placeholder's, these shapes are only a promise about data that the graph does not make."""
    outputs = [op.recorded(number) for number in range(len(op.node.outputs))]
    if op.kind.startswith("Decode") and outputs[0] is None and op.inputs[0].shape is not None:
        outputs[0] = (*op.shape(0), Dim())
    op.border([*outputs, *(value.shape for value in op.inputs)])
    return list(outputs)


@describe("ParseExample ParseExampleV2 ParseSingleExample")
def _parse(op: Op) -> list[Output]:
    """Each sparse feature has indices, values and a shape. The dense ones follow, and their defaults come in last."""
    sparse, dense = len(op.attr("sparse_types")), len(op.attr("dense_shapes"))
    batch = () if op.kind == "ParseSingleExample" else op.shape(0, 1 if op.kind == "ParseExample" else None)
    outputs: list[Output] = list(sparse_tensors(sparse, len(batch) + 1))
    for number, default in enumerate(op.inputs[len(op.inputs) - dense :]):
        shape = op.stated("dense_shapes", number) or ()
        if default.shape and known(default.shape) == known(shape):
            op.same(shape, default.shape)
        op.states("dense_shapes", shape, number)
        op.border([shape])
        outputs.append(batch + shape)
    return outputs


@describe(
    "AsString StringToNumber StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringLower "
    "StringUpper StringStrip StringLength RegexReplace StaticRegexReplace RegexFullMatch StaticRegexFullMatch "
    "DecodeBase64 EncodeBase64 UnicodeScript UnicodeTranscode DecodeCompressed"
)
def _each_string(op: Op) -> Output:
    return op.inputs[0].shape


@describe("StringJoin")
def _join(op: Op) -> Output:
    """Scalars are repeated, and the other inputs have one shape."""
    shapes = [value.shape for value in op.inputs]
    return op.same(*filter(None, shapes)) or (None if None in shapes else ())


@describe("StringSplit StringSplitV2")
def _split(op: Op) -> list[Output]:
    return list(sparse_tensors(1, 2))


@describe("HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable")
@describe("HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2 MutableDenseHashTableV2")
def _table(op: Op) -> Output:
    """An early handle is two strings: the table's container and its name."""
    op.stop_resize()
    return () if op.kind.endswith("V2") else (Dim(2),)


@describe("LookupTableFind LookupTableFindV2")
def _find(op: Op) -> Output:
    """A table with a scalar default holds scalars. A dense table's keys may be vectors, though."""
    table = op.node.inputs[0].node.op
    if not table.startswith("HashTable") and (table.startswith("MutableDense") or op.inputs[2].shape != ()):
        raise UnfollowedError
    return op.inputs[1].shape
