from graph_text import check, check_unchanged

from tfckpt._graph.passes.layer_norm_guard import guard_layer_norms

NORM = """
    graph(x: float32[?,2], variance: float32[?,1], learned: float32[2]):
      mean = Mean(x, -1, keep_dims=True)
      root = Rsqrt(variance)
      inverse = Mul(root, {scale})
      scaled = Mul(x, inverse)
      centre = Mul(mean, inverse){after}
      shift = Sub([0.5, 0.25], centre)
      y = AddV2(scaled, shift)
      return y
"""


def test_one_product_waits_for_the_other():
    scale = "[2.0, 3.0]"
    check(guard_layer_norms, NORM.format(scale=scale, after=""), NORM.format(scale=scale, after=" after scaled"))


def test_a_scale_that_is_no_constant_needs_no_guard():
    check_unchanged(guard_layer_norms, NORM.format(scale="learned", after=""))


def test_a_norm_of_a_pooled_value_is_guarded_once():
    pooled = NORM.replace("x: float32[?,2]", "rows: float32[?,3,2]")
    pooled = pooled.replace("mean =", "x = Mean(rows, 1)\n      mean =")
    before, after = (pooled.format(scale="[2.0, 3.0]", after=after) for after in ("", " after scaled"))
    check(guard_layer_norms, before, after)
    check_unchanged(guard_layer_norms, after)
