from graph_text import check, check_unchanged
from tfckpt._graph.passes.workarounds import guard_layer_norms, modernize
from tfckpt._graph.rewrite import rewrite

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


def modernized(graph):
    return rewrite(graph, modernize)


def test_the_bucketizer_of_boosted_trees_is_a_search():
    before = """
        graph(x: float32[?], bounds: float32[3]):
          b = BoostedTreesBucketize(x, bounds)
          return b
    """
    after = """
        graph(x: float32[?], bounds: float32[3]):
          b/feature_0/Const = Const([1, -1]) after x
          b/feature_0/Reshape = Reshape(bounds, b/feature_0/Const)
          b/feature_0/Reshape_1 = Reshape(x, b/feature_0/Const)
          b/feature_0/LowerBound = LowerBound(b/feature_0/Reshape, b/feature_0/Reshape_1)
          b/feature_0/Size = Size(bounds)
          b/feature_0/Const_1 = Const(1) after x
          b/feature_0/Sub = Sub(b/feature_0/Size, b/feature_0/Const_1)
          b/feature_0/Minimum = Minimum(b/feature_0/LowerBound, b/feature_0/Sub)
          b/feature_0/Const_2 = Const(0) after x
          b/feature_0/Maximum = Maximum(b/feature_0/Minimum, b/feature_0/Const_2)
          b/feature_0/Const_3 = Const([-1]) after x
          b/feature_0/Reshape_2 = Reshape(b/feature_0/Maximum, b/feature_0/Const_3)
          b = IdentityN(b/feature_0/Reshape_2)
          return b
    """
    check(modernized, before, after)


def test_a_bucketizer_that_still_runs_stays():
    check_unchanged(modernized, "graph(x: float32[?]):\n  b = Bucketize(x, boundaries=(0.0, 1.0))")
