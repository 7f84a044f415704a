"""Lists of tensors, which loops read and fill: TensorLists, TensorArrays and stacks.

Shape inference follows a list from write to write, so it knows the elements only as far as all of them agree. Tracing
gives the whole list one store, in which all elements are tied.
"""

from __future__ import annotations

from tfckpt._graph.ops.description import describe
from tfckpt._graph.ops.rule import Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import Dim, Dims, Store, Symbolic, scalar, vector


def _new(declared: Dims | None, length: Dim) -> Store:
    store = Store([declared])
    store.declared, store.length, store.empty = declared, length, True
    return store


def _written(op: Op, store: Store | None, element: Dims | None, grows: bool = False) -> Symbolic:
    """The list once an element is added to it."""
    if op.tracing:
        if store is None:
            raise UnfollowedError
        op.held(store, 0, element)
        return Symbolic((), store=store)
    old = store or Store()
    shape = op.same(element, old.declared)
    new = Store([shape if old.empty else op.either([Symbolic(old.shape), Symbolic(shape)]).shape])
    new.declared, new.length = old.declared, Dim() if grows else old.length
    return Symbolic((), store=new)


def _given_shape(op: Op, index: int) -> Dims | None:
    """An input that repeats the shape of the elements, with -1 for an unknown size or rank."""
    value = op.inputs[index]
    if not value.shape or value.cells is None:
        return None
    return tuple(cell if (cell.size or -1) >= 0 else Dim() for cell in value.cells)


def _element(op: Op, given: Dims | None) -> Dims | None:
    return op.held(op.store() if op.tracing else op.inputs[0].store or Store(), 0, given)


def _rest(shape: Dims | None) -> Dims | None:
    return None if shape is None else shape[1:]


@describe("TensorListReserve EmptyTensorList")
def _new_list(op: Op) -> Output:
    reserved = op.kind == "TensorListReserve"
    return Symbolic((), store=_new(_given_shape(op, 0), op.cell(1) if reserved else Dim()))


@describe("TensorListFromTensor")
def _list_of_rows(op: Op) -> Output:
    shape = op.inputs[0].shape
    return _written(op, _new(_given_shape(op, 1), shape[0] if shape else Dim()), _rest(shape))


@describe("TensorListSetItem TensorListPushBack")
def _list_write(op: Op) -> Output:
    grows = op.kind == "TensorListPushBack" or op.attr("resize_if_index_out_of_bounds")
    return _written(op, op.inputs[0].store, op.inputs[-1].shape, grows)


@describe("TensorListScatterIntoExistingList")
def _list_scatter(op: Op) -> Output:
    return _written(op, op.inputs[0].store, _rest(op.inputs[1].shape), grows=True)


@describe("TensorListScatter TensorListScatterV2")
def _new_list_scatter(op: Op) -> Output:
    return _written(op, _new(_given_shape(op, 2), Dim()), _rest(op.inputs[0].shape))


@describe("TensorListSplit")
def _list_of_pieces(op: Op) -> Output:
    shape = op.shape(0)
    op.pin(shape[:1], "cuts the axis into the elements of a list")
    return _written(op, _new(None, Dim()), (Dim(), *shape[1:]))


@describe("TensorListResize")
def _list_resize(op: Op) -> Output:
    return _written(op, op.store(), op.store().shape, grows=True)


@describe("TensorListGetItem TensorListPopBack TensorListStack TensorListGather")
def _list_read(op: Op) -> list[Output]:
    shape = _element(op, _given_shape(op, -1))
    if shape is None and op.recorded(-1):
        raise UnfollowedError
    if op.kind == "TensorListGetItem":
        return [shape]
    if op.kind == "TensorListPopBack":
        return [_written(op, op.inputs[0].store, shape, grows=True), shape]
    if op.kind == "TensorListGather":
        return [None if shape is None else (*op.shape(1, 1), *shape)]
    store, count = op.inputs[0].store or Store(), op.attr("num_elements")
    length = store.length if count < 0 else op.tie(store.length, Dim(count))
    op.counts("num_elements", length)
    return [None if shape is None else (length, *shape)]


@describe("TensorListConcat TensorListConcatV2")
def _list_concat(op: Op) -> list[Output]:
    shape = _element(op, None)
    op.pin((shape or ())[:1], "joins the elements of a list along the axis")
    return [(Dim(), *shape[1:]) if shape else None, (Dim(),)]


@describe("TensorListElementShape")
def _list_element_shape(op: Op) -> Output:
    shape = op.guess(op.store().shape)
    return None if shape is None else vector(shape)


@describe("TensorListLength")
def _list_length(op: Op) -> Output:
    return scalar((op.inputs[0].store or Store()).length)


@describe("TensorArray TensorArrayV2 TensorArrayV3 Stack StackV2")
def _new_array(op: Op) -> list[Output]:
    """An array has a handle, and a "flow" that orders the writes. The flow tells what has been written so far."""
    shape = op.stated("element_shape")
    op.states("element_shape", shape)
    fixed = op.kind.startswith("TensorArray") and not op.attr("dynamic_size")
    flow = _new(shape, op.cell(0) if fixed else Dim())
    handle = flow if op.tracing else _new(shape, flow.length)
    handle.empty = op.tracing
    return [Symbolic(op.recorded(), store=handle), Symbolic((), store=flow)]


def _array(op: Op) -> Store:
    """The first input is the handle, and the last is the flow."""
    return op.store() if op.tracing else op.inputs[-1].store or op.inputs[0].store or Store()


@describe("TensorArrayGradV2 TensorArrayGradV3")
def _array_gradient(op: Op) -> list[Output]:
    return [Symbolic(op.recorded(), store=op.store()), ()]


@describe("TensorArrayWrite TensorArrayWriteV2 TensorArrayWriteV3")
@describe("TensorArrayScatter TensorArrayScatterV2 TensorArrayScatterV3")
def _array_write(op: Op) -> Output:
    shape = op.inputs[2].shape
    if shape and "Scatter" in op.kind and shape[0].size == _array(op).length.size:
        op.tie(shape[0], _array(op).length, *op.shape(1, 1))
    return _written(op, _array(op), _rest(shape) if "Scatter" in op.kind else shape)


@describe("TensorArrayRead TensorArrayReadV2 TensorArrayReadV3")
@describe("TensorArrayGather TensorArrayGatherV2 TensorArrayGatherV3")
def _array_read(op: Op) -> Output:
    outer, stated = op.shape(1, 1) if "Gather" in op.kind else (), op.recorded()
    shape = op.held(_array(op), 0, op.same(stated and stated[len(outer) :], op.stated("element_shape")))
    op.states("element_shape", shape)
    return None if shape is None else outer + shape


@describe("TensorArraySize TensorArraySizeV2 TensorArraySizeV3")
def _array_size(op: Op) -> Output:
    return scalar(_array(op).length)


@describe("StackPush StackPushV2")
def _push(op: Op) -> Output:
    if op.tracing:
        op.store().cells = op.inputs[1].cells
    return op.held(op.store(), 0, op.inputs[1].shape)


@describe("StackPop StackPopV2")
def _pop(op: Op) -> Output:
    return Symbolic(op.held(op.store(), 0, op.recorded()), op.store().cells)
