"""Putting a written-out PReLU, leaky ReLU or hard sigmoid back into one primitive.

TensorFlow 1 had none of them, and everyone spelled them differently. So the arithmetic is tried on some numbers.
"""

from __future__ import annotations

import math
from typing import Any

from tfckpt._export.keras_graph.weights import Unread, plain_number
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.walks import sources_first
from tfckpt._lazy import np
from tfckpt._translate.primitives.builder import primitives_in

_FUNCTIONS = {"Abs": "abs", "Neg": "negative", "Add": "add", "Sub": "subtract", "Mul": "multiply", "Max": "maximum"}
_FUNCTIONS |= {"Min": "minimum", "Where": "where", "Greater": "greater", "GreaterOrEqual": "greater_equal"}
_FUNCTIONS |= {"Less": "less", "LessOrEqual": "less_equal", "Div": "divide", "Relu": "maximum"}
_LAST_STEPS = ("Add", "Sub", "Max", "Where")
_MOST_STEPS = 10
#: What is tried as the slope of a PReLU.
_SLOPES = (-0.5, 0.25, 1.5)


def _bent(last: Node) -> list[Value]:
    """The values that a kink near the node is applied to."""
    nodes = [last]
    for node in nodes:
        sources = (value.node for value in node.inputs if value.node.op in _FUNCTIONS and value.node not in nodes)
        nodes += [*sources][: _MOST_STEPS - len(nodes)]
    kinks = (node for node in nodes if node.op in ("Relu", "Abs", "Max", "Where"))
    return list(dict.fromkeys(value for node in kinks for value in node.inputs if value.node.op != "Const"))


def _steps(last: Node, x: Value) -> list[Node] | None:
    """The nodes from x to the last, if they take nothing else but constants, and can have a kink only at 0."""
    steps = []

    def sources(node: Node) -> list[Node]:
        steps.append(node)
        is_followed = node.op in _FUNCTIONS and len(steps) <= 2 * _MOST_STEPS
        return [value.node for value in node.inputs if value is not x] if is_followed else []

    ordered = list(sources_first([last], sources))
    if len(ordered) > 2 * _MOST_STEPS or any(node.op not in (*_FUNCTIONS, "Const") for node in ordered):
        return None
    if any(node.op in ("Max", "Min") and len(node.inputs) != 2 for node in ordered):
        return None
    for node in (node for node in ordered if node.op not in ("Mul", "Div")):
        constants = [Unread(value.node) for value in node.inputs if value.node.op == "Const"]
        if node.op != "Neg" and any(each.is_models_own or each.data.shape or each.data.load() for each in constants):
            return None
    return ordered


def _tried(steps: list[Node], x: Value, points: Any, slope: float) -> Any:
    known = {x: points}
    for node in steps:
        if node.op == "Const":
            constant = Unread(node)
            result = slope if constant.is_models_own or constant.data.shape else constant.data.load()
        else:
            given = [known[value] for value in node.inputs]
            result = getattr(np, _FUNCTIONS[node.op])(*given, *[0] * (node.op == "Relu"))
        known[node.outputs[0]] = result
    return known[steps[-1].outputs[0]]


def _join(last: Node, x: Value) -> bool:
    if (steps := _steps(last, x)) is None or x.shape is None or x.shape != last.outputs[0].shape:
        return False
    constants = [Unread(node) for node in steps if node.op == "Const"]
    slopes = [each.node.outputs[0] for each in constants if each.is_models_own or each.data.shape]
    points = np.array([-1.0, -1e4, -3.0, -1e-3, 0.0, 1e-3, 1.0, 3.0, 1e4])
    with np.errstate(all="ignore"):
        results = [_tried(steps, x, points, slope) for slope in _SLOPES]
    if len(slopes) > 1 or np.shape(results[0]) != points.shape:
        return False
    wanted = _SLOPES if slopes else [round(-float(results[0][0]), 7)] * len(_SLOPES)
    pairs = zip(results, wanted, strict=True)
    if not all(np.allclose(result, np.where(points > 0, points, points * slope), 1e-6, 0) for result, slope in pairs):
        return False
    if not slopes and not 0 < wanted[0] < 1:
        return False
    last.op, last.inputs = "PRelu" if slopes else "LeakyRelu", [x, *slopes]
    last.attrs = {**last.attrs, **({} if slopes else {"alpha": wanted[0]})}
    return True


def _join_hard_sigmoid(last: Node) -> None:
    """It is relu6(x + 3) / 6."""
    clip, factor = last.inputs[0].node, plain_number(last.inputs[1])
    if clip.op != "Clip" or [plain_number(bound) for bound in clip.inputs[1:]] != [0, 6] or not factor:
        return
    shifted = clip.inputs[0].node
    is_sixth = math.isclose(factor, 1 / 6 if last.op == "Mul" else 6, rel_tol=1e-7)
    if is_sixth and shifted.op == "Add" and plain_number(shifted.inputs[1]) == 3:
        last.op, last.inputs = "HardSigmoid", shifted.inputs[:1]


def join_rectifiers(top: Graph) -> None:
    """It changes the last primitive of each. Those before it are left for `tidied`."""
    for node in primitives_in(top):
        if node.op in _LAST_STEPS and node.outputs[0].type_name == "float32":
            any(_join(node, x) for x in _bent(node))
        elif node.op in ("Mul", "Div") and node.outputs[0].type_name == "float32":
            _join_hard_sigmoid(node)
