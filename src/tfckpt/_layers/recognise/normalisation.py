"""Normalisation, as one fused op or written out as arithmetic."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt._graph.graph import Node, Value, in_order, is_channels_first
from tfckpt._graph.ops import Trait, ops_with, source_of
from tfckpt._graph.passes.batch_statistics import FUSED_OPS
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, DIVISIONS, RESHAPES, Match, Matcher, Name, Pattern, Tests, op
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise.layer import Layer, LayerKind, LayerWeight, Part, each_once, weights_of
from tfckpt._layers.recognise.weights import Weights

X, MEAN, VARIANCE, EPSILON = Name(), Name(), Name(), Name()
SCALE, OFFSET = Name(optional=True), Name(optional=True)
_ROOT = op("Sqrt", VARIANCE + EPSILON)
NORM = ((X - MEAN) * SCALE / _ROOT + OFFSET) | (X * SCALE / _ROOT - MEAN * SCALE / _ROOT + OFFSET)
_RMS_NORM = X * SCALE / _ROOT + OFFSET
#: Keras normalises a layer with the op of batch norm, and scales it afterwards.
SCALED = X * SCALE + OFFSET

#: What each op takes after its input. The second is from TensorFlow 0.x.
FUSED_PARTS: dict[str, tuple[Part, ...]] = {
    **dict.fromkeys(FUSED_OPS, ("scale", "offset", "mean", "variance")),
    "BatchNormWithGlobalNormalization": ("mean", "variance", "offset", "scale"),
}
_CARRIERS = frozenset({*RESHAPES, "Cast", *ops_with(Trait.PASSES | Trait.ROUTES)})
_STEPS = frozenset({*_CARRIERS, *ADDS, *BIAS_ADDS, *DIVISIONS, "Sub", "Mul", "Neg", "Reciprocal", "Inv"})
#: The most ops between the square root and a norm's result.
_MOST_STEPS = 12


def normalisation_layer(node: Node, weights: Weights) -> Layer | None:
    if node.op in FUSED_PARTS and len(node.inputs) == 5:
        return _fused(node, weights)
    return _written_out(node, weights) if node.op in ("Rsqrt", "Sqrt", "Pow") else None


def _uncarried(value: Value) -> Value:
    return source_of(value, _CARRIERS)


def _fused(node: Node, weights: Weights) -> Layer:
    pairs = zip(FUSED_PARTS[node.op], node.inputs[1:], strict=True)
    found = [weight for part, value in pairs for weight in weights_of(part, weights.views.get(value))]
    layer = Layer("batch norm", node, [node], [node.inputs[0]], node.outputs[0], found)
    if node.attrs.get("is_training") and len(node.outputs) > 2:
        # Where all sizes are fixed, a layer norm's ones and zeros for the op are constants.
        is_idle = all(value.node.op in ("Const", "Fill") for value in node.inputs[1:3])
        is_idle = is_idle and [weights.filling(value) for value in node.inputs[1:3]] == [1, 0]
        own = [] if is_idle and node.inputs[0].node.op == "Reshape" and is_channels_first(node) else found
        layer.weights = each_once([*own, *_moving(node.outputs[1], node.outputs[2], weights)])
        if not layer.weights:
            layer.kind = "layer norm"
            tests: Tests = {X: lambda value: _uncarried(value) is node.outputs[0], SCALE: weights.views.get}
            _take_in(layer, SCALED, tests, weights)
    return layer


def _moving(mean: Value, variance: Value, weights: Weights) -> list[LayerWeight]:
    """The moving statistics, where a graph that only trains does no more than update them."""
    statistics: dict[Part, Value] = {"mean": mean, "variance": variance}
    averages = {part: weights.averages[value] for part, value in statistics.items() if value in weights.averages}
    return [weight for part, kept in averages.items() for weight in weights_of(part, weights.vector(kept.variable))]


def _stored(part: Part, statistic: Value, weights: Weights) -> list[LayerWeight]:
    """A switch may choose between the batch's statistic and the moving one."""
    source = _uncarried(statistic)
    views = [*weights.chosen_from(source), weights.vector(statistic), weights.vector(source)]
    return [weight for view in views for weight in weights_of(part, view)][:1]


def _written_out(root: Node, weights: Weights) -> Layer | None:
    matcher, is_number = Matcher(_uncarried, weights.scalar), lambda value: weights.scalar(value) is not None
    shifted = root.inputs and matcher.match(VARIANCE + EPSILON, root.inputs[0], {EPSILON: is_number})
    if not shifted:
        return None
    variance = shifted[VARIANCE]
    layer = Layer("batch norm", root, [root], [], root.outputs[0], _stored("variance", variance, weights))

    tests: Tests = {
        X: lambda value: value not in weights.fixed,
        VARIANCE: lambda value: value is variance,
        SCALE: weights.fixed.__contains__,
    }
    is_stored = weights.vector(variance) is not None
    if not (found := _take_in(layer, NORM if is_stored else NORM | _RMS_NORM, tests, weights)):
        return None
    layer.inputs = [found[X]]
    if not layer.part("variance"):
        layer.kind = "normalisation"
        _take_in_statistics(layer, _uncarried(variance), found.get(MEAN), weights)
    return layer if layer.weights or any(node.op == "Mean" for node in layer.nodes) else None


def _results(layer: Layer, weights: Weights) -> Iterator[Value]:
    """What may be the layer's result, the nearest first. Only one op on the way may take a value that is fed."""
    seen = {layer.output}
    ends = [(layer.output, bool(layer.inputs))]
    for _ in range(_MOST_STEPS):
        steps = [(user, met_input) for end, met_input in ends for user in weights.users(end) if user.op in _STEPS]
        ends = []
        for user, met_input in steps:
            operands = user.inputs[:1] if user.op in _CARRIERS else user.inputs
            fed = [value for value in operands if value not in seen and value not in weights.fixed]
            if user.outputs[0] not in seen and not (fed and met_input):
                seen.add(user.outputs[0])
                ends.append((user.outputs[0], met_input or bool(fed)))
        yield from (end for end, met_input in ends if met_input and end.node.op not in _CARRIERS)


def _take_in(layer: Layer, formula: Pattern, tests: Tests, weights: Weights) -> Match | None:
    """Make the layer end at the last value that is the formula, with the ops and the weights up to there."""
    matcher, tests = Matcher(_uncarried, weights.scalar), {**tests, OFFSET: weights.views.get}
    for result in reversed(list(_results(layer, weights))):
        if found := matcher.match(formula, result, tests):
            break
    else:
        return None
    leaves = set(map(_uncarried, found.values()))

    def within(node: Node) -> list[Node]:
        operands = node.inputs[:1] if node.op in _CARRIERS else node.inputs
        return [value.node for value in operands if _uncarried(value) not in leaves and value.node.op != "Const"]

    layer.output = result
    layer.nodes = in_order(sorted({layer.node, *reach([result.node], within)}, key=lambda node: node.name))
    layer.weights += weights_of("scale", weights.views.get(found[SCALE])) if SCALE in found else []
    layer.weights += _stored("mean", found[MEAN], weights) if MEAN in found else []
    layer.weights += weights_of("offset", weights.views[found[OFFSET]]) if OFFSET in found else []
    layer.weights = each_once(layer.weights)
    return found


def _take_in_statistics(layer: Layer, variance: Value, mean: Value | None, weights: Weights) -> None:
    """The mean and the variance are computed from the input. Their axes tell the layer's kind."""
    statistics = [value for value in (variance, mean and _uncarried(mean)) if value and value.node.op == "Mean"]
    if not statistics:
        return
    squares = [_uncarried(variance.node.inputs[0]).node] if variance in statistics else []
    layer.nodes = list(dict.fromkeys([*layer.nodes, *squares, *(value.node for value in statistics)]))
    layer.kind = _kind_by_axes(weights.integers(statistics[0].node.inputs[-1]))
    if layer.kind == "batch norm" and mean is not None:
        layer.weights = each_once([*layer.weights, *_moving(_uncarried(mean), variance, weights)])


def _kind_by_axes(axes: list[int] | None) -> LayerKind:
    if axes and 0 in axes:
        return "batch norm"
    return "layer norm" if axes and len(axes) == 1 else "normalisation"
