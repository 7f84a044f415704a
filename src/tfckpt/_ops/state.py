"""Where values enter, rest and leave: placeholders, pipelines, variables and savers."""

from __future__ import annotations

from tfckpt._ops.description import Trait, describe

describe("Placeholder PlaceholderV2", Trait.PLACEHOLDER)
describe(
    "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 Unstage "
    "MapUnstage MapUnstageNoKey OrderedMapUnstage OrderedMapUnstageNoKey InfeedDequeue InfeedDequeueTuple ReaderRead "
    "ReaderReadV2 ReaderReadUpTo ReaderReadUpToV2 RecordInput",
    Trait.FROM_QUEUE,
)
describe("IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard", Trait.FROM_DATASET)

describe("Variable VariableV2 VarHandleOp AutoReloadVariable", Trait.VARIABLE)
describe("ReadVariableOp", Trait.READS)
describe("Assign AssignVariableOp", Trait.ASSIGNS)
describe("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp CountUpTo ResourceCountUpTo", Trait.UPDATES)
for _how in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max", "NdUpdate", "NdAdd", "NdSub", "NdMin", "NdMax"):
    describe(f"Scatter{_how} ResourceScatter{_how}", Trait.UPDATES)
describe("StridedSliceAssign ResourceStridedSliceAssign", Trait.UPDATES)

_OPTIMIZERS = (
    "GradientDescent ProximalGradientDescent Adadelta Adagrad AdagradV2 AdagradDA ProximalAdagrad Ftrl FtrlV2 Momentum "
    "KerasMomentum Adam AdamWithAmsgrad AdaMax RMSProp CenteredRMSProp AddSign PowerSign"
)
for _name in _OPTIMIZERS.split():
    describe(f"Apply{_name} SparseApply{_name} ResourceApply{_name} ResourceSparseApply{_name}", Trait.OPTIMIZES)

describe("Save SaveV2 SaveSlices", Trait.SAVES)
describe("Restore RestoreV2 RestoreSlice", Trait.RESTORES)
describe(
    "RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal RandomGamma "
    "RandomPoisson RandomPoissonV2 RandomShuffle RandomCrop Multinomial",
    Trait.RANDOM,
)
