import pytest

from graph_text import read_graph
from tfckpt._graph.passes.dropout import find_noise
from tfckpt._graph.passes.scalars import Decisions, Scalars

NOISY = """
    graph(x: float32[2,3], computed: float32[2,3]):
      normal = RandomStandardNormal([2, 3], dtype=float32)
      scaled = Mul(normal, {size})
      noise = Add(scaled, {mean})
      y = {op}(x, noise)
"""


def noises(**parts):
    graph = read_graph(NOISY.format(**parts))
    return find_noise(list(graph.nodes.values()), Scalars(Decisions(graph), {}))


@pytest.mark.parametrize("op, mean", [("AddV2", 0.0), ("Mul", 1.0)])
def test_noise_that_keeps_the_mean(op, mean):
    (found,) = noises(op=op, mean=mean, size=0.5)
    assert (found.input.short_name, found.output.short_name, found.is_added) == ("x", "y", op == "AddV2")
    assert [size.constant() for size in found.sizes] == [0.5]


@pytest.mark.parametrize("op, mean, size", [("AddV2", 1.0, 0.5), ("Mul", 0.0, 0.5), ("AddV2", 0.0, "computed")])
def test_a_shift_or_a_sample_of_a_vae_is_no_noise(op, mean, size):
    assert noises(op=op, mean=mean, size=size) == []


SCALED_AGAIN = NOISY.replace("y = {op}(x, noise)", "half = Cast(noise, DstT=float16)\n      {more}")


@pytest.mark.parametrize(
    "more, sizes",
    [
        ("a = Cast(half, DstT=float32); b = Mul(0.25, a); y = AddV2(b, x)", [[0.5, 0.25]]),
        ("a = Cast(half, DstT=float32); b = AddV2(1.0, a); y = Mul(b, x)", [[0.5]]),
        ("a = Cast(half, DstT=float32); y = AddV2(x, a); error = Sub(computed, a)", []),
    ],
)
def test_noise_may_be_scaled_further_but_has_one_use(more, sizes):
    graph = read_graph(SCALED_AGAIN.format(size=0.5, mean=0.0, more=more.replace("; ", "\n      ")))
    found = find_noise(list(graph.nodes.values()), Scalars(Decisions(graph), {}))
    assert [[size.constant() for size in noise.sizes] for noise in found] == sizes
