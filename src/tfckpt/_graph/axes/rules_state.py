"""Where values enter, rest and leave: constants, placeholders, variables, queues and control flow."""

from __future__ import annotations

import math

from tfckpt._graph.axes.dims import Dim, Dims, Store, Value
from tfckpt._graph.axes.op import MAX_CELLS, RULES, Op, Output, UnfollowedError, rule
from tfckpt._graph.axes.relations import ImageChannels
from tfckpt._graph.graph import LAST_VAGUE_PRODUCER, partial_shape
from tfckpt._proto import Message
from tfckpt._tensors import dtypes


def stated_dims(proto: Message) -> Dims | None:
    shape = partial_shape(proto)
    return None if shape is None else tuple(Dim(size) for size in shape)


@rule("Const")
def _constant(op: Op) -> Output:
    tensor = op.attr("value").tensor
    sizes = [dim.size for dim in tensor.tensor_shape.dim]
    small = dtypes.from_enum(tensor.dtype).name in ("int32", "int64") and math.prod(sizes) <= MAX_CELLS
    values = op.trace.graph.constant(op.name) if small else None
    return Value(tuple(map(Dim, sizes)), None if values is None else tuple(Dim(int(v)) for v in values.flat))


@rule("Placeholder PlaceholderV2 PlaceholderWithDefault FakeParam")
def _placeholder(op: Op) -> Output:
    shape = stated_dims(op.attr("shape").shape) if "shape" in op.node.attr else None
    if shape == () and op.trace.graph.graph_def.versions.producer <= LAST_VAGUE_PRODUCER:
        shape = None
    if shape is None:
        op.states("_output_shapes", shape := op.recorded(), 0)
        return shape
    op.states("shape", shape)
    default = op.inputs[0].shape if op.inputs else None
    for dim, given in zip(shape or (), default or (), strict=False):
        if dim.size is not None:
            op.tie(dim, given)
    return shape


@rule("Variable VariableV2 VarHandleOp TemporaryVariable")
def _variable(op: Op) -> Output:
    shape = stated_dims(op.attr("shape").shape)
    op.states("shape", shape)
    store = Store({} if shape is None else {0: shape})
    return Value((), store=store) if op.kind == "VarHandleOp" else Value(shape, store=store)


def held(op: Op, store: Store, component: int, shape: Dims | None) -> Dims | None:
    """Tie a shape to what the store holds, which learns it if it knows none."""
    if shape is not None:
        op.same(store.shapes.setdefault(component, shape), shape)
    return store.shapes.get(component)


def _variable_shape(op: Op, index: int) -> Dims | None:
    value = op.inputs[index]
    return value.store.shapes.get(0) if value.store else value.shape


@rule("ReadVariableOp")
def _read(op: Op) -> Output:
    return op.store().shapes.get(0)


@rule("Assign AssignAdd AssignSub AssignVariableOp AssignAddVariableOp AssignSubVariableOp")
def _assign(op: Op) -> Output:
    return Value(op.same(_variable_shape(op, 0), op.inputs[1].shape), store=op.inputs[0].store)


def _apply(op: Op) -> Output:
    """An optimizer's step: slots and dense gradients have the variable's shape, and settings are scalars."""
    shape = _variable_shape(op, 0)
    if shape is None:
        raise UnfollowedError
    rows_seen = False
    for index, value in enumerate(op.inputs[1:], 1):
        other = _variable_shape(op, index)
        if not other or len(other) != len(shape):
            continue
        if "Sparse" not in op.kind or (value.store and not rows_seen):
            op.same(shape, other)
        elif not rows_seen:  # the gradient's rows; their ids come next
            op.same(shape[1:], other[1:])
            rows_seen = True
    return shape


_OPTIMIZERS = (
    "GradientDescent ProximalGradientDescent Momentum KerasMomentum Adagrad AdagradV2 AdagradDA ProximalAdagrad "
    "Adadelta Adam AdamWithAmsgrad AdaMax Ftrl FtrlV2 RMSProp CenteredRMSProp AddSign PowerSign"
)
for _family in ("", "Sparse", "Resource", "ResourceSparse"):
    RULES.update({f"{_family}Apply{name}": _apply for name in _OPTIMIZERS.split()})


@rule(
    "ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterDiv ResourceScatterUpdate ResourceScatterAdd "
    "ResourceScatterSub ResourceScatterMul ResourceScatterDiv ScatterNdUpdate ScatterNdAdd ScatterNdSub "
    "ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub TensorScatterUpdate TensorScatterAdd"
)
def _scatter(op: Op) -> Output:
    shape, updates = _variable_shape(op, 0), op.inputs[2].shape
    depth = op.shape(1)[-1].size if "Nd" in op.kind or op.kind.startswith("Tensor") else 1
    if shape is None or depth is None:
        raise UnfollowedError
    if updates and shape[depth:]:
        op.same(shape[depth:], updates[depth - len(shape) :])
    return Value(shape, store=op.inputs[0].store)


@rule(
    "Identity RefIdentity StopGradient PreventGradient Snapshot Print Enter RefEnter Exit RefExit NextIteration "
    "RefNextIteration LoopCond DestroyTemporaryVariable GuaranteeConst DeepCopy EnsureShape"
)
def _identity(op: Op) -> Output:
    op.states("shape", op.inputs[0].shape)
    return op.inputs[0]


@rule("IdentityN")
def _identities(op: Op) -> list[Output]:
    return list(op.inputs)


@rule("Switch RefSwitch")
def _switch(op: Op) -> list[Output]:
    return [op.inputs[0], op.inputs[0]]


@rule("Merge RefMerge")
def merge(op: Op) -> list[Output]:
    """Branches may differ in size, and then nothing ties them."""
    shapes = [value.shape for value in op.inputs if value.shape is not None]
    if not shapes or len({len(shape) for shape in shapes}) > 1:
        raise UnfollowedError
    stated = op.recorded()
    result = []
    for axis, dims in enumerate(zip(*shapes, strict=True)):
        sizes = {dim.size for dim in dims} - {None}
        # A loop's back edge is not traced yet, so only the recorded shape shows that an axis grows.
        grows = len(shapes) == 1 and stated and len(stated) > axis and stated[axis].size is None and sizes
        result.append(Dim() if len(sizes) > 1 or (grows and dims[0].size in (0, 1)) else op.tie(*dims))
    return [Value(tuple(result), store=op.inputs[0].store), ()]


@rule("FIFOQueue FIFOQueueV2 PaddingFIFOQueue PaddingFIFOQueueV2 RandomShuffleQueue RandomShuffleQueueV2")
def _queue(op: Op) -> Output:
    shapes = enumerate(map(stated_dims, op.attr("shapes").list.shape))
    store = Store({component: shape for component, shape in shapes if shape is not None})
    for component, shape in store.shapes.items():
        op.states("shapes", shape, component)
    return Value(op.recorded(), store=store)


@rule("QueueEnqueue QueueEnqueueV2 QueueEnqueueMany QueueEnqueueManyV2")
def _put(op: Op) -> Output:
    for component, value in enumerate(op.inputs[1:]):
        held(op, op.store(), component, value.shape and value.shape["Many" in op.kind :])
    return op.inputs[1].shape


@rule("QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2")
def _take(op: Op) -> list[Output]:
    batch = op.cells(1) if "Many" in op.kind else (Dim(),) if "UpTo" in op.kind else ()
    outputs: list[Output] = []
    for component in range(len(op.attr("component_types").list.type)):
        stated = op.recorded(component)
        shape = held(op, op.store(), component, stated and stated[len(batch) :])
        outputs.append(None if shape is None else batch + shape)
    return outputs


@rule("StackPush StackPushV2")
def _push(op: Op) -> Output:
    op.store().cells = op.inputs[1].cells
    return held(op, op.store(), 0, op.inputs[1].shape)


@rule("StackPop StackPopV2")
def _pop(op: Op) -> Output:
    return Value(held(op, op.store(), 0, op.recorded()), op.store().cells)


@rule("Stack StackV2 TensorArrayV2 TensorArrayV3")
def _container(op: Op) -> list[Output]:
    shape = stated_dims(op.attr("element_shape").shape) if "element_shape" in op.node.attr else None
    op.states("element_shape", shape)
    return [Value(op.recorded(), store=Store({} if shape is None else {0: shape})), ()]


@rule("TensorArrayGradV2 TensorArrayGradV3")
def _array_gradient(op: Op) -> list[Output]:
    return [Value(op.recorded(), store=op.store()), ()]


@rule("TensorArrayWriteV2 TensorArrayWriteV3 TensorArrayScatterV2 TensorArrayScatterV3")
def _array_write(op: Op) -> Output:
    shape = op.inputs[2].shape
    held(op, op.store(), 0, shape and shape["Scatter" in op.kind :])
    return ()


@rule("TensorArrayReadV2 TensorArrayReadV3 TensorArrayGatherV2 TensorArrayGatherV3")
def _array_read(op: Op) -> Output:
    outer, stated = op.shape(1, 1) if "Gather" in op.kind else (), op.recorded()
    shape = held(op, op.store(), 0, stated and stated[len(outer) :])
    op.states("element_shape", shape)
    return None if shape is None else outer + shape


@rule(
    "NoOp ControlTrigger Assert PrintV2 StringFormat ScalarSummary HistogramSummary TensorSummary TensorSummaryV2 "
    "MergeSummary WriteScalarSummary WriteHistogramSummary IsVariableInitialized VarIsInitializedOp DestroyResourceOp "
    "DisableCopyOnRead Save SaveSlices SaveV2 Restore RestoreSlice RestoreV2 QueueSize QueueSizeV2 QueueClose "
    "QueueCloseV2 QueueIsClosedV2 TensorArraySizeV2 TensorArraySizeV3 TensorArrayCloseV3 StackCloseV2"
)
def _any_shape(op: Op) -> list[Output]:
    """These take, or restore, tensors of whatever shape."""
    return op.all_recorded()


@rule("DecodeRaw PyFunc PyFuncStateless EagerPyFunc")
def _outside(op: Op) -> list[Output]:
    """Like a placeholder's, these shapes are only a promise about data that the graph does not make."""
    outputs = op.all_recorded()
    shapes = [*outputs, *(value.shape for value in op.inputs)]
    op.trace.borders.append((op.name, tuple(dim for shape in shapes if isinstance(shape, tuple) for dim in shape)))
    return outputs


@rule("ImageSummary")
def _image_summary(op: Op) -> Output:
    op.trace.relations.append(ImageChannels(op.name, lambda count: count in (1, 3, 4), op.shape(1, 4)[3:]))
    return ()


@rule("ParseExample ParseExampleV2 ParseSingleExample")
def _parse(op: Op) -> list[Output]:
    """The dense features follow three outputs for each sparse one, and their defaults are the last inputs."""
    first, stated = 3 * len(op.attr("sparse_types").list.type), op.attr("dense_shapes").list.shape
    outputs = op.all_recorded() or [None] * (first + len(stated))  # a function may record no shapes
    for number, (proto, default) in enumerate(zip(stated, op.inputs[len(op.inputs) - len(stated) :], strict=True)):
        shape = stated_dims(proto) or ()
        if default.shape and default.shape[0].size != 0:
            op.same(shape, default.shape)
        op.states("dense_shapes", shape, number)
        op.trace.borders.append((op.name, shape))
        outputs[first + number] = (() if op.kind == "ParseSingleExample" else op.shape(0)) + shape
    return outputs
