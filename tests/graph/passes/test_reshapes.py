from functools import partial

from graph_text import check, check_unchanged
from tfckpt._graph.passes.reshapes import with_plain_reshapes

HEADS = """
    graph(ids: int32[?,?], x: float32[?,?,4]):
      sizes = Shape(ids)
      shape = ConcatV2(sizes, [2, 2], 0)
      y = Reshape(x, shape)
      return y
"""


def test_rows_that_get_their_axes_again_keep_them():
    before = """
        graph(x: float32[?,?,4], bias: float32[4]):
          shape = Shape(x)
          rows = Reshape(x, [-1, 4])
          product = MatMul(rows, float32[4,4])
          biased = BiasAdd(product, bias)
          sum = AddV2(biased, rows)
          y = Reshape(sum, shape)
          return y
    """
    after = """
        graph(x: float32[?,?,4], bias: float32[4]):
          product/b = Const(float32[4,4])
          product = BatchMatMulV2(x, product/b)
          biased = BiasAdd(product, bias)
          sum = AddV2(biased, x)
          return sum
    """
    check(with_plain_reshapes, before, after)


def test_an_op_along_the_rows_still_gets_the_matrix():
    before = """
        graph(x: float32[?,?,4]):
          shape = Shape(x)
          rows = Reshape(x, [-1, 4])
          mean = Mean(rows, 0)
          centred = Sub(rows, mean)
          y = Reshape(centred, shape)
          return y
    """
    after = """
        graph(x: float32[?,?,4]):
          rows/rows = Reshape(x, [-1, 4])
          mean = Mean(rows/rows, 0)
          centred = Sub(x, mean)
          return centred
    """
    check(with_plain_reshapes, before, after)


def test_rows_that_come_from_other_axes_are_not_added_unfolded():
    before = """
        graph(x: float32[2,3,4], z: float32[3,2,4]):
          first = Reshape(x, [-1, 4])
          second = Reshape(z, [-1, 4])
          sum = AddV2(first, second)
          y = Reshape(sum, [2, 3, 4])
          return y
    """
    after = """
        graph(x: float32[2,3,4], z: float32[3,2,4]):
          first/rows = Reshape(x, [-1, 4])
          second/rows = Reshape(z, [-1, 4])
          sum = AddV2(first/rows, second/rows)
          y = Reshape(sum, [2, 3, 4])
          return y
    """
    check(with_plain_reshapes, before, after)


def test_sizes_come_from_the_tensor_at_hand():
    after = """
        graph(ids: int32[?,?], x: float32[?,?,4]):
          y/Shape = Shape(x)
          y/StridedSlice = StridedSlice(y/Shape, [0], [1], [1], shrink_axis_mask=1)
          y/Pack = Pack(y/StridedSlice, -1, 2, 2)
          y = Reshape(x, y/Pack)
          return y
    """
    check(partial(with_plain_reshapes, equal_sizes=[[(0, 0), (1, 0)], [(0, 1), (1, 1)]]), HEADS, after)


def test_unless_they_may_be_others():
    check_unchanged(with_plain_reshapes, HEADS)
