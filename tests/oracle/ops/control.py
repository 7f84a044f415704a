import numpy as np
import tensorflow.compat.v1 as tf
from op_cases import Cases, raw
from tensorflow.python.ops import cond_v2, list_ops, while_v2

CASES = case = Cases()


@case("If StatelessIf")
def _(draw, op):
    x, kernel = draw.tensor([2, 4, 4, 3], fixed=[-1]), draw.weight([1, 1, 3, 3])
    test = draw.tensor([], "bool")

    def convolved():
        y = tf.nn.conv2d(x, kernel, [1] * 4, "SAME")
        return y + 0 * tf.random.uniform([]) if op == "If" else y, tf.constant(1)

    branches = [convolved, lambda: (x, tf.size(x))][:: draw.pick(1, -1)]
    return cond_v2.cond_v2(test, *branches)


@case("StatelessCase")
def _(draw, op):
    x = draw.tensor(draw.shape())
    branches = [lambda: x, lambda: x * 2, lambda: -x]
    return cond_v2.indexed_case(draw.tensor([], "int32", -1, 3), branches)


@case("While StatelessWhile")
def _(draw, op):
    x, limit, start = draw.tensor(draw.shape()), draw.given(draw.int(0, 5)), draw.given(draw.int(-1, 2))
    counts, step = draw.flag(), draw.pick(1, 1, 2)

    def goes_on(turn, y, _):
        return turn < limit if counts else (turn < limit) & (tf.reduce_sum(abs(y)) < 30)

    def body(turn, y, grown):
        noise = 0 * tf.random.uniform([]) if op == "While" else 0
        return turn + step, y * 1.5 + x + noise, tf.concat([grown, [turn]], 0)

    shapes = [tf.TensorShape([]), x.shape, tf.TensorShape([None])]
    return while_v2.while_loop(
        goes_on, body, [start, x, tf.zeros([0], "int32")], shapes, maximum_iterations=draw.pick(None, 3)
    )


@case("lists_in_loops")
def _(draw, op):
    """Lists that a loop fills whole or in part, in order or not, and lists that it reads back."""
    x, how = draw.tensor([4, 2, 3]), draw.pick("forwards", "backwards", "append", "last", "grow", "read back")
    rows, turns = list_ops.tensor_list_from_tensor(x, [-1, -1]), draw.given(draw.pick(4, 4, 2))
    shape = [2, 3] if how in ("backwards", "read back") else [-1, -1]
    start = list_ops.tensor_list_reserve(shape, {"append": 0, "grow": 0, "last": 1}.get(how, 4), tf.float32)

    def body(turn, items):
        item = list_ops.tensor_list_get_item(rows, turn, tf.float32) * 2
        if how == "append":
            return turn + 1, list_ops.tensor_list_push_back(items, item)
        if how == "read back":
            item += list_ops.tensor_list_get_item(items, tf.maximum(turn - 1, 0), tf.float32)
        place = {"backwards": 3 - turn, "last": 0}.get(how, turn)
        return turn + 1, list_ops.tensor_list_set_item(items, place, item, how == "grow")

    items = while_v2.while_loop(lambda turn, _: turn < turns, body, [0, start])[1]
    return list_ops.tensor_list_stack(items, tf.float32), list_ops.tensor_list_length(items)


@case(
    "TensorListReserve EmptyTensorList TensorListFromTensor TensorListLength TensorListStack TensorListGather "
    "TensorListGetItem TensorListSetItem TensorListPushBack TensorListPopBack TensorListScatter TensorListScatterV2 "
    "TensorListScatterIntoExistingList TensorListSplit TensorListConcat TensorListConcatV2"
)
def _(draw, op):
    # TensorFlow aborts on a list of integers in which a scatter has left gaps.
    dtype = draw.dtype("float32", "int32") if op == "TensorListFromTensor" else "float32"
    shape, rows, item = [2, 3], draw.tensor([3, 2, 3], dtype), draw.tensor([2, 3], dtype)
    places = draw.fed(draw.random.permutation(4)[:3].astype("int32"))
    # Where a scatter lengthens a list and leaves a gap, TensorFlow stacks garbage.
    gapless = draw.fed(draw.random.permutation(3).astype("int32"))
    makers = {
        "TensorListReserve": lambda: (shape, 3, dtype),
        "TensorListFromTensor": lambda: (rows, shape),
        "TensorListScatter": lambda: (rows, places, shape),
        "TensorListScatterV2": lambda: (rows, places, shape, draw.pick(-1, 5)),
        "TensorListSplit": lambda: (draw.tensor([6, 3], dtype), shape, draw.given([2, 2, 2], "int64")),
    }
    changes = {
        "TensorListSetItem": lambda x: raw("TensorListSetItem", x, draw.given(draw.int(0, 5)), item, True),
        "TensorListPushBack": lambda x: raw("TensorListPushBack", x, item),
        "TensorListPopBack": lambda x: raw("TensorListPopBack", x, shape, dtype)[0],
        "TensorListScatterIntoExistingList": lambda x: raw("TensorListScatterIntoExistingList", x, rows, gapless),
    }
    maker = op if op in makers else draw.pick(*makers)
    items = raw(maker, *makers[maker]())
    if op == "EmptyTensorList":
        items = raw("TensorListPushBack", raw("TensorListPushBack", raw(op, shape, -1, dtype), item), item * 2)
    for change in [op] if op in changes else [name for name in changes if draw.int(0, 3) == 0 and dtype == "float32"]:
        items = changes[change](items)
    return (
        raw("TensorListStack", items, shape, dtype),
        raw("TensorListLength", items),
        raw("TensorListGetItem", items, draw.given(0), shape, dtype),
        raw("TensorListGather", items, draw.given([0, 0]), shape, dtype),
        raw(op, items, dtype, shape)[0] if op == "TensorListConcat" else item,
        raw("TensorListConcatV2", items, shape, np.zeros(0, "int64"), dtype)[0],
    )
