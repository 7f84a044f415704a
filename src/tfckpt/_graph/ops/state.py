"""Where values enter and rest: constants, placeholders, variables, optimizers and savers."""

from __future__ import annotations

import math

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import MOST_CELLS, Dim, Store, Symbolic
from tfckpt._storage.tensors.constants import integers


@describe("HostConst")
def _host_constant(op: Op) -> Output:
    op.stop_resize()
    return tuple(map(Dim, op.attr("value").shape))


@describe("Const")
def _constant(op: Op) -> Output:
    data, shape = op.attr("value"), op.node.outputs[0].stated
    small = shape is not None and math.prod(size or 0 for size in shape) <= MOST_CELLS
    if not small or data.dtype.name not in ("int32", "int64"):
        return op.recorded()
    return Symbolic(tuple(map(Dim, data.shape)), tuple(map(Dim, integers(data))))


@describe("Placeholder PlaceholderV2", Trait.PLACEHOLDER)
@describe("PlaceholderWithDefault FakeParam")
def _placeholder(op: Op) -> Output:
    shape = op.recorded()  # the front end knows when an old file's empty shape means any shape
    op.states("shape", shape)
    default = op.inputs[0].shape if op.inputs else None
    for dim, given in zip(shape or (), default or (), strict=False):
        if dim.size is not None:
            op.tie(dim, given)
    return shape


@describe("Variable VariableV2 VarHandleOp AutoReloadVariable", Trait.VARIABLE)
@describe("TemporaryVariable")
def _variable(op: Op) -> Output:
    shape = op.stated("shape") if op.kind in ("VarHandleOp", "TemporaryVariable") else op.recorded()
    op.states("shape", shape)
    return Symbolic(() if op.kind == "VarHandleOp" else shape, store=Store([shape]))


@describe("ReadVariableOp", Trait.READS)
def _read(op: Op) -> Output:
    return op.store().shape


@describe("Assign AssignVariableOp", Trait.ASSIGNS)
@describe("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp", Trait.UPDATES)
def _assign(op: Op) -> Output:
    variable, value = op.inputs
    if op.kind == "Assign" and not op.attr("validate_shape") and not op.tracing:
        return value.shape
    return Symbolic(op.same(variable.contents, value.shape), store=variable.store)


@describe("CountUpTo ResourceCountUpTo", Trait.UPDATES)
@describe("IsVariableInitialized VarIsInitializedOp ShardedFilename ShardedFilespec")
@describe("ScalarSummary HistogramSummary TensorSummary TensorSummaryV2 MergeSummary AudioSummary AudioSummaryV2")
@describe("QueueSize QueueSizeV2 QueueClose QueueCloseV2 QueueIsClosed QueueIsClosedV2")
@describe("OptionalHasValue StringFormat ReadFile LookupTableSize LookupTableSizeV2")
def _scalar(op: Op) -> Output:
    return ()


_OPTIMIZERS = (
    "GradientDescent ProximalGradientDescent Adadelta Adagrad AdagradV2 AdagradDA ProximalAdagrad Ftrl FtrlV2 Momentum "
    "KerasMomentum Adam AdamWithAmsgrad AdaMax RMSProp CenteredRMSProp AddSign PowerSign"
)
_FORMS = ("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply")


@describe(" ".join(form + name for name in _OPTIMIZERS.split() for form in _FORMS), Trait.OPTIMIZES)
def _apply(op: Op) -> Output:
    """Slots and dense gradients have the variable's shape, and settings are scalars."""
    shape = op.inputs[0].contents
    if shape is None:
        raise UnfollowedError
    rows_seen = False
    for value in op.inputs[1:]:
        other = value.contents
        if not other or len(other) != len(shape):
            continue
        if "Sparse" not in op.kind or (value.store and not rows_seen):
            op.same(shape, other)
        elif not rows_seen:  # the gradient's rows; their ids come next
            op.same(shape[1:], other[1:])
            rows_seen = True
    return shape


@describe("Save SaveV2 SaveSlices", Trait.SAVES)
@describe("Restore RestoreV2 RestoreSlice", Trait.RESTORES)
@describe("MergeV2Checkpoints DestroyResourceOp DisableCopyOnRead WriteScalarSummary WriteHistogramSummary")
@describe("TensorArrayClose TensorArrayCloseV2 TensorArrayCloseV3 StackClose StackCloseV2 NoOp ControlTrigger")
@describe("Assert PrintV2", Trait.CHECKS)
def _any_shape(op: Op) -> list[Output]:
    """These restore tensors of whatever shape, or take them and give nothing."""
    return []
