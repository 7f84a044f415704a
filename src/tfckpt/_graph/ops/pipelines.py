"""How data reaches a model without tf.data: queues, readers, parsers, strings, lookup tables and Python functions."""

from __future__ import annotations

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Store, Symbolic, known, sparse_tensors

describe(
    "Unstage MapUnstage MapUnstageNoKey OrderedMapUnstage OrderedMapUnstageNoKey InfeedDequeue InfeedDequeueTuple "
    "RecordInput",
    Trait.FROM_QUEUE,
)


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
