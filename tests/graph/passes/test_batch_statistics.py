import numpy as np
import pytest

from graph_text import read_graph
from tfckpt._graph.passes.batch_statistics import find_batch_norms, were_never_updated
from tfckpt._graph.passes.scalars import Decisions

START = """
    graph(x: float32[?,3]):
      average = VariableV2(dtype=float32, shape=[3])
      other = VariableV2(dtype=float32, shape=[3])
      read = Identity(average)
      mean = Mean(x, 0)
      squares = SquaredDifference(x, mean)
"""
BY_DIFFERENCE = "gap = Sub(read, mean); step = Mul(gap, 0.1); update = AssignSub(average, step)"
UPDATES = {
    "by the difference": BY_DIFFERENCE,
    "added": "gap = Sub(mean, read); step = Mul(0.1, gap); update = AssignAdd(average, step)",
    "by a weighted sum": "a = Mul(read, 0.9); b = Mul(0.1, mean); new = Add(a, b); update = Assign(average, new)",
}


def batch_norms(lines):
    graph = read_graph(START + "".join(f"      {line}\n" for line in lines.split("; ")))
    found = find_batch_norms(Decisions(graph), list(graph.nodes.values()))
    return {
        norm.value.short_name: [(each.variable.short_name, *(u.name for u in each.updates)) for each in norm.averages]
        for norm in found
    }


@pytest.mark.parametrize("name", UPDATES)
def test_an_average_is_found_by_its_update(name):
    assert batch_norms(UPDATES[name]) == {"mean": [("average", "update")]}


def test_the_real_average_behind_a_helper():
    debiased = "real = Div(update, 0.5); rest = Sub(other, real); last = AssignSub(other, rest)"
    assert batch_norms(f"{BY_DIFFERENCE}; {debiased}") == {"mean": [("other", "update", "last")]}


@pytest.mark.parametrize("lines", ["start = Assign(average, mean)", BY_DIFFERENCE.replace("(average,", "(other,")])
def test_a_copy_or_another_variables_step_is_no_average(lines):
    assert batch_norms(lines) == {}


@pytest.mark.parametrize("axis, expected", [(0, {"variance": []}), (1, {})])
def test_a_variance_with_no_average_counts_only_over_the_batch(axis, expected):
    lines = f"variance = Mean(squares, {axis}); shifted = Add(variance, 0.001); root = Rsqrt(shifted)"
    assert batch_norms(lines) == expected


@pytest.mark.parametrize("square", ["Square(gap)", "Mul(gap, gap)", "Pow(gap, 2.0)"])
def test_each_spelling_of_a_variance(square):
    lines = f"gap = Sub(x, mean); own = {square}; variance = Mean(own, 0); root = Rsqrt(variance)"
    assert batch_norms(lines) == {"variance": []}


def test_statistics_that_were_never_updated():
    assert were_never_updated(np.zeros(2), np.ones(2))
    assert not were_never_updated(np.zeros(2), np.array([1, 0.9]))
