from graph_text import check, check_unchanged
from tfckpt._layers.raising.elementwise import fuse_dropout

DROPOUT = """
    graph(x: float32[?,3], rate: float32[]):
      keep = {keep}
      shape = {shape}
      uniform = RandomUniform(shape, dtype=float32)
      spread = Mul(uniform, 1.0)
      noise = Add(spread, 0.0)
      sum = Add(keep, noise)
      mask = Floor(sum)
      scaled = RealDiv(x, keep)
      y = Mul(scaled, mask)
      return y
"""


def test_the_arithmetic_becomes_one_op_with_the_rate():
    after = """
        graph(x: float32[?,3], rate: float32[]):
          y: float32 = _Dropout(x, rate)
          return y
    """
    check(fuse_dropout, DROPOUT.format(keep="Sub(1.0, rate)", shape="Shape(x)"), after)


def test_a_dropout_that_keeps_all_goes():
    after = "graph(x: float32[?,3], rate: float32[]):\n  return x"
    check(fuse_dropout, DROPOUT.format(keep="Const(1.0)", shape="Shape(x)"), after)


def test_a_mask_that_the_rows_share_stays_arithmetic():
    check_unchanged(fuse_dropout, DROPOUT.format(keep="Const(0.5)", shape="Const([1, 3])"))
