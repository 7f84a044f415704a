from graph_text import check, check_unchanged

from tfckpt._graph.passes.removed_ops import modernize
from tfckpt._graph.rewrite import rewrite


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
