import pytest

from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.patterns import Matcher, Name, op
from tfckpt._storage.tensors import dtypes

A, B, C = Name(), Name(), Name()
MAYBE = Name(optional=True)
NAMES = {A: "A", B: "B", C: "C", MAYBE: "MAYBE"}


def built(formula):
    """A formula is a placeholder's name, a number, or an op with its operands."""
    build = Builder(Graph())

    def value(item):
        if isinstance(item, tuple):
            return build.op(item[0], *map(value, item[1:]))
        if isinstance(item, str):
            return build.graph.value(item) or build.placeholder(item, dtypes.BY_NAME["float32"], (2,))
        return build.constant(float(item))

    return value(formula)


def bindings(pattern, formula, tests={}):  # noqa: B006
    found = Matcher().matches(pattern, built(formula), tests)
    return {" ".join(sorted(f"{NAMES[name]}={value.short_name}" for name, value in each.items())) for each in found}


@pytest.mark.parametrize(
    "formula",
    [
        ("RealDiv", "a", ("Sqrt", "b")),
        ("Div", "a", ("Pow", "b", 0.5)),
        ("Mul", ("Rsqrt", "b"), "a"),
        ("Mul", "a", ("Pow", "b", -0.5)),
        ("Mul", ("Identity", ("Reciprocal", ("Sqrt", "b"))), "a"),
        ("Mul", "a", ("RealDiv", 1, ("Sqrt", "b"))),
    ],
)
def test_every_spelling_of_a_division_by_a_root(formula):
    assert bindings(A / op("Sqrt", B), formula) == {"A=a B=b"}


@pytest.mark.parametrize(
    "formula",
    [("SquaredDifference", "a", "b"), ("Square", ("Sub", "a", "b")), ("Pow", ("AddV2", ("Neg", "b"), "a"), 2)],
)
def test_every_spelling_of_a_squared_difference(formula):
    assert bindings(op("Square", A - B), formula) == {"A=a B=b"}


def test_a_product_of_a_value_with_itself_is_a_square():
    assert bindings(op("Square", A), ("Mul", "a", ("Identity", "a"))) == {"A=a"}
    assert bindings(op("Square", A), ("Mul", "a", "b")) == set()


def test_order_and_grouping_do_not_matter_but_signs_do():
    assert bindings(A + B - C, ("Sub", "a", ("Sub", "c", "b"))) == {"A=a B=b C=c", "A=b B=a C=c"}
    assert bindings(A + B - C, ("Sub", "a", ("Add", "c", "b"))) == set()
    assert bindings(A - B * C, ("Add", ("Mul", ("Neg", "b"), "c"), "a")) == {"A=a B=b C=c", "A=a B=c C=b"}
    assert bindings(op("Less", A, B), ("Greater", "b", "a")) == {"A=a B=b"}


def test_a_name_that_is_used_twice_is_one_value():
    assert bindings(A * op("Sigmoid", A), ("Mul", ("Sigmoid", "a"), "a")) == {"A=a"}
    assert bindings(A * op("Sigmoid", A), ("Mul", ("Sigmoid", "b"), "a")) == set()


def test_an_optional_operand_is_everywhere_or_nowhere():
    pattern = op("Tanh", A) * MAYBE - op("Relu", B) * MAYBE
    scaled = ("Mul", ("Tanh", "a"), "s")
    assert bindings(pattern, ("Sub", scaled, ("Mul", "s", ("Relu", "b")))) == {"A=a B=b MAYBE=s"}
    assert bindings(pattern, ("Sub", ("Tanh", "a"), ("Relu", "b"))) == {"A=a B=b"}
    assert bindings(pattern, ("Sub", scaled, ("Relu", "b"))) == set()


def test_numbers_tests_and_alternatives():
    assert bindings((1 - A) | op("Neg", A), ("Sub", 1, "a")) == {"A=a"}
    assert bindings((1 - A) | op("Neg", A), ("Sub", 2, "a")) == set()
    assert bindings(A * B, ("Mul", "a", 3), {B: lambda value: value.shape == ()}) == {"A=a B=Const"}


@pytest.mark.parametrize("kind", ["Neg", "AddV2", "Identity"])
def test_a_graph_that_loops_ends(kind):
    value = built((kind, "a", "a") if kind == "AddV2" else (kind, "a"))
    value.node.inputs = [value] * len(value.node.inputs)
    assert list(Matcher().matches(op("Tanh", A) + B + C, value)) == []
