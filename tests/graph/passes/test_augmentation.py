import pytest

from graph_text import read_graph
from tfckpt._graph.passes.augmentation import find_augmentations

FLIPPED = """
    graph(x: float32[2,3], other: float32[2,3]):
      seeds/seed_generator_state = VarHandleOp(dtype=int32, shape=[2])
      net/{layer}/next = Const([0, 1])
      net/{layer}/advance = AssignVariableOp(seeds/seed_generator_state, net/{layer}/next, dtype=int32)
      net/{layer}/drawn = StatelessRandomUniform([2, 1], net/{layer}/next, dtype=float32)
      net/{layer}/chosen = Less(net/{layer}/drawn, net/{layer}/drawn)
      net/{layer}/flipped = ReverseV2(x, [1])
      net/{layer}/result = SelectV2(net/{layer}/chosen, net/{layer}/flipped, {kept})
      y = Relu(net/{layer}/result)
      return y
"""


def augmentations(layer, kept="x"):
    return find_augmentations(list(read_graph(FLIPPED.format(layer=layer, kept=kept)).nodes.values()))


def test_a_layer_that_advances_its_seed_is_found_with_its_ends():
    ((x, y, randoms, updates),) = augmentations("random_flip_2")
    assert (x.short_name, y.short_name) == ("x", "net/random_flip_2/result")
    assert [node.op for node in (*randoms, *updates)] == ["StatelessRandomUniform", "AssignVariableOp"]


@pytest.mark.parametrize(("layer", "kept"), [("random_crop", "x"), ("sampling", "x"), ("random_flip", "other")])
def test_another_layer_or_one_with_two_inputs_is_not(layer, kept):
    assert augmentations(layer, kept) == []
