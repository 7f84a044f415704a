"""Control flow, and the ops that only hand a value on."""

from __future__ import annotations

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Op, Output
from tfckpt._graph.ops.symbols import Store, Symbolic


@describe("Identity IdentityN RefIdentity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy", Trait.PASSES)
@describe("DebugIdentity DebugIdentityV2 DebugGradientIdentity DebugGradientRefIdentity", Trait.PASSES)
@describe("CheckNumerics CheckNumericsV2 Print", Trait.PASSES | Trait.CHECKS)
@describe("Enter RefEnter Exit RefExit NextIteration RefNextIteration", Trait.ROUTES)
@describe("LoopCond DestroyTemporaryVariable _Assert")
def _identity(op: Op) -> list[Output]:
    return list(op.inputs)


@describe("EnsureShape", Trait.PASSES)
def _ensure_shape(op: Op) -> Output:
    value = op.inputs[0]
    shape = op.same(value.shape, op.stated("shape"))
    op.states("shape", shape)
    return Symbolic(shape, value.cells, value.store)


@describe("Switch RefSwitch", Trait.ROUTES)
def _switch(op: Op) -> list[Output]:
    return [op.inputs[0], op.inputs[0]]


@describe("Merge RefMerge")
def _merge(op: Op) -> list[Output]:
    """The Merge at the head of a loop is run again once its back edge is known."""
    return [op.either(op.inputs), ()]


@describe("PartitionedCall StatefulPartitionedCall")
def call(op: Op) -> list[Output]:
    return list(op.call(op.node.callee, op.inputs))


def _stating(op: Op, values: list[Symbolic]) -> list[Output]:
    for number, value in enumerate(values[: len(op.attr("output_shapes") or ())]):
        op.states("output_shapes", value.shape, number)
    return list(values)


@describe("If StatelessIf Case StatelessCase")
def _branch(op: Op) -> list[Output]:
    results = [op.call(function.body, op.inputs[1:]) for function in op.node.functions()]
    return _stating(op, [op.either(values) for values in zip(*results, strict=True)])


@describe("While StatelessWhile")
def _loop(op: Op) -> list[Output]:
    return _stating(op, op.loop(op.node.body("cond"), op.node.body("body")))


@describe("OptionalFromValue OptionalNone")
def _optional(op: Op) -> Output:
    """A branch hands its intermediate values to the gradient in these."""
    return Symbolic((), store=Store(value.shape for value in op.inputs))


@describe("OptionalGetValue")
def _optional_value(op: Op) -> list[Output]:
    shapes = (op.store().shapes.get(number) or op.recorded(number) for number in range(len(op.node.outputs)))
    return _stating(op, [Symbolic(shape) for shape in shapes])
