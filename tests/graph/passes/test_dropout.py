import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt._graph.passes.dropout import find_dropouts, find_masks, mark_layers, marks_of
from tfckpt._graph.passes.scalars import Decisions, Scalars

START = """
    graph(x: float32[2,3], fed: float32[]):
      u = RandomUniform([2, 3], dtype=float32)
      spread = Mul(u, 1.0)
      noise = Add(spread, 0.0)
"""
FLOOR = "sum = Add(0.75, noise); mask = Floor(sum)"
COMPARED = "kept = GreaterEqual(noise, 0.25); mask = Cast(kept, DstT=float32)"
DROPOUTS = {
    "1.13": f"{FLOOR}; scaled = RealDiv(x, 0.75); y = Mul(scaled, mask)",
    "1.14": f"{COMPARED}; scaled = Mul(x, 1.3333); y = Mul(scaled, mask)",
    "2.11": "kept = GreaterEqual(u, 0.25); scaled = Mul(x, 1.3333); y = SelectV2(kept, scaled, 0.0)",
    "zeros like": "kept = Less(u, 0.75); scaled = Div(x, 0.75); zeros = ZerosLike(x); y = Select(kept, scaled, zeros)",
    "scaled last": f"{FLOOR}; masked = Mul(mask, x); y = RealDiv(masked, 0.75)",
    "scaled mask": f"{COMPARED}; scaled = RealDiv(mask, 0.75); y = Mul(x, scaled)",
    "mirrored": "kept = Greater(0.75, u); mask = Cast(kept, DstT=float32); m = Mul(x, mask); y = Mul(1.3333, m)",
    "binomial": "kept = LessEqual(u, 0.75); ones = Fill([2, 3], 1.0); zeros = Fill([2, 3], 0.0); "
    "mask = Select(kept, ones, zeros); masked = Mul(x, mask); y = RealDiv(masked, 0.75)",
}
OTHERS = {
    "not scaled": f"{COMPARED}; y = Mul(x, mask)",
    "scaled for another rate": f"{COMPARED}; scaled = Mul(x, 2.0); y = Mul(scaled, mask)",
    "scaled by an input": f"{COMPARED}; scaled = RealDiv(x, fed); y = Mul(scaled, mask)",
    "filled with ones": "kept = GreaterEqual(u, 0.25); scaled = Mul(x, 1.3333); y = SelectV2(kept, scaled, 1.0)",
}


def found_by(find, lines):
    graph = read_graph(START + "".join(f"      {line}\n" for line in lines.split("; ")))
    scalars = Scalars(Decisions(graph), {})
    return find(list(graph.nodes.values()), scalars), scalars


@pytest.mark.parametrize("name", DROPOUTS)
def test_each_spelling(name):
    (found,), scalars = found_by(find_dropouts, DROPOUTS[name])
    assert (found.input.short_name, found.output.short_name, found.rate(scalars)) == ("x", "y", 0.25)


def test_a_rate_that_is_fed():
    (found,), scalars = found_by(find_dropouts, DROPOUTS["1.13"].replace("0.75", "fed"))
    assert (found.mask.share.short_name, found.mask.is_kept, found.rate(scalars)) == ("fed", True, None)


@pytest.mark.parametrize("name", OTHERS)
def test_a_mask_that_changes_the_mean_is_no_dropout(name):
    assert found_by(find_dropouts, OTHERS[name])[0] == []
    (mask,), scalars = found_by(find_masks, OTHERS[name])
    assert mask.rate(scalars) == 0.25


def test_noise_of_another_range_makes_no_mask():
    assert found_by(find_masks, "wide = Mul(u, 2.0); kept = Less(wide, 0.75)")[0] == []


def test_only_the_first_identity_of_a_keras_layer_is_marked():
    text = """
        graph(x: float32[2,3]):
          model/drop/Identity = Identity(x{})
          model/drop/Identity_1 = Identity(model/drop/Identity)
    """
    marked = text.format(", _dropout_axes=(1), _dropout_rate=0.5")
    check(lambda graph: mark_layers(graph, {"drop": (0.5, (1,))}), text.format(""), marked)
    check_unchanged(lambda graph: mark_layers(graph, {"other": (0.5, ())}), text.format(""))


def test_the_search_for_marks_ends_in_a_graph_that_loops():
    graph = read_graph("graph(x: float32):\n  a = Identity(x)\n  b = Identity(a)\n  c = Identity(b)")
    graph.nodes["a"].inputs = [graph.value("b")]
    assert marks_of(graph.value("c")) == {}
