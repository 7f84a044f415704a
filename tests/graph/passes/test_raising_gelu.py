import pytest

from graph_text import check, check_unchanged
from tfckpt._layers.raising.elementwise import fuse_gelu

EXACT = """
    graph(x: float32[?,3], other: float32[]):
      scaled = RealDiv(x, 1.4142135)
      curve = Erf(scaled)
      sum = AddV2(curve, 1.0)
      half = Mul(x, 0.5)
      y = Mul(half, sum)
      return y
"""
APPROXIMATE = """
    graph(x: float32[?,3], other: float32[]):
      cube = Pow(x, 3.0)
      small = Mul(cube, 0.044715)
      inner = AddV2(x, small)
      scaled = Mul(inner, 0.7978846)
      curve = Tanh(scaled)
      sum = AddV2(curve, 1.0)
      half = Mul(sum, 0.5)
      y = Mul(x, half)
      return y
"""


@pytest.mark.parametrize(("before", "approximate"), [(EXACT, False), (APPROXIMATE, True)])
def test_the_arithmetic_becomes_one_op(before, approximate):
    after = f"""
        graph(x: float32[?,3], other: float32[]):
          y: float32 = _Gelu(x, approximate={approximate})
          return y
    """
    check(fuse_gelu, before, after)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.4142135", "1.4"),
        ("1.4142135", "other"),
        ("0.5", "[0.5, 0.5, 0.5]"),
        ("AddV2(curve, 1.0)", "Sub(curve, 1.0)"),
    ],
)
def test_what_only_looks_like_it_stays(old, new):
    check_unchanged(fuse_gelu, EXACT.replace(old, new))


def test_a_kink_beyond_the_points_that_are_tried_is_not_missed():
    check_unchanged(fuse_gelu, EXACT.replace("half = Mul(x,", "low = Minimum(x, 500.0)\n      half = Mul(low,"))
