"""Each layer op, by the graph before and after. `test_spellings.py` has more spellings, and checks the numbers."""

from graph_text import check, check_unchanged, read_graph
from tfckpt._graph.ops.layers import LAYER, LayerTag
from tfckpt._layers.names import LayerNames
from tfckpt._layers.raising import raise_layers
from tfckpt._layers.raising.layer_ops import Tags
from tfckpt._layers.recognise import find_layers
from tfckpt._layers.recognise.normalisation import _ROOT, MEAN, NORM, OFFSET, SCALE, X


def raised(graph):
    """Without the private attributes, which `test_a_layer_op_has_its_name_and_whether_it_trains` is about."""
    new = raise_layers(graph)
    for node in new.nodes.values():
        node.attrs = {name: item for name, item in node.attrs.items() if not name.startswith("_")}
    return new


DENSE = """
    graph(x: float32[?,4]):
      fc/w = Const(float32[4,9])
      fc/b = Const(float32[9])
      product = MatMul(x, fc/w)
      y = AddV2(fc/b, product)
      return y
"""
LAYER_NORM = """
    graph(x: float32[?,9]):
      gamma = Const(float32[9])
      beta = Const(float32[9])
      mean = Mean(x, [1], keep_dims=True)
      centred = Sub(x, mean)
      squares = Mul(centred, centred)
      variance = Mean(squares, [1], keep_dims=True)
      guarded = AddV2(variance, 0.5)
      deviation = Sqrt(guarded)
      standard = RealDiv(centred, deviation)
      scaled = Mul(standard, gamma)
      y = AddV2(scaled, beta)
      return y
"""
ATTENTION = """
    graph(q: float32[?,5,4], k: float32[?,6,4], v: float32[?,6,2], mask: float32[5,6]):
      scores = BatchMatMulV2(q, k, adj_y=True)
      scaled = RealDiv(scores, 2.0)
      masked = AddV2(scaled, mask)
      shares = Softmax(masked)
      y = BatchMatMulV2(shares, v)
      return y
"""


def test_a_product_and_its_bias_are_linear():
    after = """
        graph(x: float32[?,4]):
          fc/w = Const(float32[4,9])
          fc/b = Const(float32[9])
          product: float32 = _Linear(x, fc/w, fc/b, axes=1)
          return product
    """
    check(raised, DENSE, after)


def test_a_bias_stays_apart_where_the_product_is_used_without_it():
    after = """
        graph(x: float32[?,4]):
          fc/w = Const(float32[4,9])
          fc/b = Const(float32[9])
          product: float32 = _Linear(x, fc/w, axes=1)
          y = AddV2(fc/b, product)
          return y, product
    """
    check(raised, DENSE.replace("return y", "return y, product"), after)


def test_a_product_of_two_inputs_is_no_layer():
    check_unchanged(raised, "graph(x: float32[?,4], w: float32[4,9]):\n  y = MatMul(x, w)\n  return y")


def test_a_lookup_in_a_table_is_an_embedding():
    before = """
        graph(ids: int32[?,5]):
          table = Const(float32[9,4])
          y = GatherV2(table, ids, 0)
          return y
    """
    check(raised, before, before.replace("y = GatherV2(table, ids, 0)", "y: float32 = _Embedding(table, ids)"))


def test_a_layer_norm_is_one_op():
    after = """
        graph(x: float32[?,9]):
          gamma = Const(float32[9])
          beta = Const(float32[9])
          LayerNorm: float32 = _LayerNorm(x, gamma, beta, axis=-1, epsilon=0.5)
          return LayerNorm
    """
    check(raised, LAYER_NORM, after)


def test_a_norm_whose_variance_is_not_centred_stays():
    check_unchanged(raised, LAYER_NORM.replace("Mul(centred, centred)", "Mul(x, x)"))


def test_attention_takes_its_scale_and_its_mask():
    after = """
        graph(q: float32[?,5,4], k: float32[?,6,4], v: float32[?,6,2], mask: float32[5,6]):
          Attention: float32 = _Attention(q, k, v, mask, dropout=0.0, scale=0.5)
          return Attention
    """
    check(raised, ATTENTION, after)


def test_attention_stays_where_its_shares_are_wanted_too():
    check_unchanged(raised, ATTENTION.replace("return y", "return y, shares"))


def test_a_layer_op_has_its_name_and_whether_it_trains():
    graph = read_graph(DENSE)
    names = LayerNames(find_layers(graph))
    tags = [raise_layers(graph, Tags(names, frozen)).results[0].node.attrs[LAYER] for frozen in ((), ("fc/w", "fc/b"))]
    assert tags == [LayerTag(("fc",), True), LayerTag(("fc",), False)]


def test_a_spelling_that_joins_the_formula_is_recognised_and_raised(monkeypatch):
    """As docs/architecture.md shows. The page, `match` and the PyTorch layout go by the first answer."""
    apart = "left = RealDiv(x, deviation)\n      right = RealDiv(mean, deviation)\n      standard = Sub(left, right)"
    graph = read_graph(LAYER_NORM.replace("standard = RealDiv(centred, deviation)", apart))

    def answers():
        return [layer.keys for layer in find_layers(graph)], raise_layers(graph).results[0].node.op

    assert answers() == ([[]], "AddV2")
    spelling = (X / _ROOT - MEAN / _ROOT) * SCALE + OFFSET
    monkeypatch.setattr(NORM, "options", (*NORM.options, spelling))
    assert answers() == ([["gamma", "beta"]], "_LayerNorm")
