"""Failing where TensorFlow fails, and leaving out the checks that cannot fail."""

from __future__ import annotations

from tfckpt._graph.graph import ARGUMENT, Value
from tfckpt._storage.tensors.dtypes import INT32, INT64
from tfckpt._translate.primitives.op_types import FAULT, GIVE_INT64
from tfckpt._translate.primitives.operand import Operand, Size

#: For each op, the inputs that must hold no negative number for it to give none.
_DECIDING = {
    "CumSum Expand Gather GatherND Identity ReduceMax ReduceSum Reshape Slice Squeeze Tile Transpose": slice(1),
    "Unsqueeze _Checked": slice(1),
    "Add Concat Div FloorDiv Min Mul Pad": slice(None),
    "Clip Mod Where": slice(1, None),
    "Range": slice(None, None, 2),
}
_DECIDING = {op: inputs for ops, inputs in _DECIDING.items() for op in ops.split()}
#: How many ops back the proof that a value is not negative looks.
_DEEPEST = 16


def never_negative(x: Size) -> bool:
    """Whether the way that integers were computed shows that none is negative. Then they need no check."""
    proved: dict[Value, bool] = {}

    def holds(value: Value, depth: int) -> bool:
        if value not in proved:
            proved[value] = depth > 0 and follows(value, depth - 1)
        return proved[value]

    def follows(value: Value, depth: int) -> bool:
        node, inputs = value.node, value.node.inputs
        if value.dtype is None or value.dtype.name.startswith(("bool", "uint")):
            return value.dtype is not None
        if (array := value.constant()) is not None:
            return not (array < 0).any()
        if node.op in GIVE_INT64 or (node.op in ("TopK", "Unique") and value.number > 0):
            return True
        if node.op == ARGUMENT:  # the first of a loop's body counts its turns
            return isinstance(x, Operand) and node.graph is not x.build.top and value is node.graph.arguments[0]
        if node.op == "Cast":
            return value.dtype in (INT32, INT64) and _keeps_sign(inputs[0]) and holds(inputs[0], depth)
        if node.op == "Max":
            return any(holds(each, depth) for each in inputs)
        return node.op in _DECIDING and all(holds(each, depth) for each in inputs[_DECIDING[node.op]])

    return x >= 0 if isinstance(x, int) else holds(x.value, _DEEPEST)


def _keeps_sign(source: Value) -> bool:
    """A float or a large unsigned number may turn negative as an int32 or an int64."""
    return source.type_name in ("bool", "uint8", "uint16", "int32", "int64")


def checked(x: Operand, wrong: Operand | bool, fault: str) -> Operand:
    """`x`, but the model fails if any of `wrong` is true. `fault` completes a sentence that starts with the node."""
    if wrong is False:
        return x
    (result,) = x.build.node("_Checked", [x.stored, x.build.tensor(wrong).stored], [x.dtype], **{FAULT: fault})
    return result.known(x.stored.shape).laid_out_like(x)


def negative(x: Size) -> Operand | bool:
    return False if never_negative(x) else x < 0


def either(*tests: Operand | bool) -> Operand | bool:
    """For `checked`. Tests that are known to be false are left out."""
    result: Operand | bool = False
    for test in tests:
        if test is True:
            return True
        if test is not False:
            result = test if result is False else test | result
    return result


def within(x: Operand, count: Size, what: str) -> Operand:
    """`x`, if all of it is from 0 to `count - 1`."""
    x = x.cast(INT64)
    return checked(x, either(negative(x), x >= count), f"was given {what} that is out of range")


def as_indices(x: Operand) -> Operand:
    """For an op that looks positions up. It would count a negative one from the end, where TensorFlow fails."""
    if never_negative(x):
        return x
    x = x if x.dtype in (INT32, INT64) else x.cast(INT64)
    return x.apply("_Indices")
