"""TF2 control flow: calls, conds and loops, and the optionals and lists that carry values out of them."""

from __future__ import annotations

from tfckpt._graph.axes.dims import Dim, Dims, Store, Value
from tfckpt._graph.axes.op import Op, Output, UnfollowedError, rule
from tfckpt._graph.axes.rules_state import held


def _either(op: Op, values: list[Value]) -> Value:
    """One of several values. Sizes that agree are tied; a branch that has nothing to return makes one up."""
    shapes = [value.shape for value in values if value.shape is not None]
    stores = [value.store for value in values if value.store]
    for store in stores[1:]:
        for component, shape in list(store.shapes.items()):
            held(op, stores[0], component, shape)
    if len({len(shape) for shape in shapes}) != 1:
        op.pin([dim for shape in shapes for dim in shape], "gives tensors of several ranks")
        return Value(store=next(iter(stores), None))
    axes = zip(*shapes, strict=True)
    dims = (op.tie(*dims) if len({dim.size for dim in dims} - {None}) < 2 else Dim() for dims in axes)
    return Value(tuple(dims), store=next(iter(stores), None))


def _stating(op: Op, values: list[Value]) -> list[Output]:
    for number, value in enumerate(values[: len(op.attr("output_shapes").list.shape)]):
        op.states("output_shapes", value.shape, number)
    return list(values)


@rule("PartitionedCall StatefulPartitionedCall")
def _call(op: Op) -> list[Output]:
    return list(op.call(op.attr("f").func.name, op.inputs))


@rule("If StatelessIf Case StatelessCase")
def _branch(op: Op) -> list[Output]:
    functions = op.attr("branches").list.func or [op.attr(name).func for name in ("then_branch", "else_branch")]
    results = [op.call(function.name, op.inputs[1:]) for function in functions]
    return _stating(op, [_either(op, list(values)) for values in zip(*results, strict=True)])


@rule("While StatelessWhile")
def _loop(op: Op) -> list[Output]:
    carried = [Value(value.shape, store=value.store) for value in op.inputs]  # the elements change as it runs
    op.call(op.attr("cond").func.name, carried)
    results = op.call(op.attr("body").func.name, carried)
    return _stating(op, [_either(op, list(pair)) for pair in zip(carried, results, strict=True)])


@rule("OptionalFromValue OptionalNone")
def _optional(op: Op) -> Output:
    return Value((), store=Store({i: value.shape for i, value in enumerate(op.inputs) if value.shape is not None}))


@rule("OptionalGetValue")
def _optional_value(op: Op) -> list[Output]:
    count = len(op.attr("output_types").list.type)
    return _stating(op, [Value(op.store().shapes.get(number) or op.recorded(number)) for number in range(count)])


def _element(op: Op, store: Store, shape: Dims | None, stated: int | None) -> Dims | None:
    """The shape of a list's elements. Input `stated` repeats it, with -1 for what is unknown."""
    value = Value() if stated is None else op.inputs[stated]
    if value.shape and value.cells is not None:
        held(op, store, 0, tuple(Dim() if cell.size == -1 else cell for cell in value.cells))
    return held(op, store, 0, shape)


@rule("TensorListReserve EmptyTensorList TensorListFromTensor")
def _new_list(op: Op) -> Output:
    store, filled = Store(), op.kind == "TensorListFromTensor"
    _element(op, store, op.shape(0)[1:] if filled else None, int(filled))
    return Value((), store=store)


@rule("TensorListSetItem TensorListPushBack")
def _list_write(op: Op) -> Output:
    _element(op, op.store(), op.inputs[-1].shape, None)
    return Value((), store=op.store())


@rule("TensorListGetItem TensorListPopBack TensorListStack")
def _list_read(op: Op) -> list[Output]:
    shape = _element(op, op.store(), None, len(op.inputs) - 1)
    if shape is None and op.recorded(int(op.kind == "TensorListPopBack")):
        raise UnfollowedError
    if op.kind == "TensorListStack":
        return [None if shape is None else (Dim(), *shape)]
    return [Value((), store=op.store()), shape] if op.kind == "TensorListPopBack" else [shape]


@rule("TensorListElementShape")
def _list_element_shape(op: Op) -> Output:
    shape = op.store().shapes.get(0)
    return op.recorded() if shape is None else Value((Dim(len(shape)),), shape)


@rule("TensorListLength OptionalHasValue")
def _about_a_container(op: Op) -> Output:
    return ()
