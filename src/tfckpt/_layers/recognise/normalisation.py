"""Normalisation, as one fused op or written out as (x - mean) / sqrt(variance + epsilon) * scale + offset."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise.layer import Layer, LayerKind, LayerWeight, Part, each_once, weights_of
from tfckpt._layers.recognise.weights import ADDS, DIVISIONS, RESHAPES, Weights, handed_on

_FUSED_PARTS: tuple[Part, ...] = ("scale", "offset", "mean", "variance")
#: The order of the inputs in the op of TensorFlow 0.x.
_GLOBAL_PARTS: tuple[Part, ...] = ("mean", "variance", "offset", "scale")
_PRODUCTS = ("Mul", *DIVISIONS)
_CARRIERS = (*RESHAPES, "Cast", "Neg", "Reciprocal", "Inv")
_MERGES = ("Merge", "RefMerge")


def normalisation_layer(node: Node, weights: Weights) -> Layer | None:
    if node.op.startswith("FusedBatchNorm") and "Grad" not in node.op:
        return _fused(node, _FUSED_PARTS, weights)
    if node.op == "BatchNormWithGlobalNormalization":
        return _fused(node, _GLOBAL_PARTS, weights)
    return _written_out(node, weights) if node.op in ("Rsqrt", "Sqrt") and node.inputs else None


def _fused(node: Node, parts: tuple[Part, ...], weights: Weights) -> Layer | None:
    if len(node.inputs) != 5:
        return None
    pairs = zip(parts, node.inputs[1:], strict=True)
    found = [weight for part, value in pairs for weight in weights_of(part, weights.views.get(value))]
    layer = Layer("batch norm", node, [node], [node.inputs[0]], node.outputs[0], found)
    if node.attrs.get("is_training") and len(node.outputs) > 2:
        layer.weights = each_once([*found, *_moving(node.outputs[1], node.outputs[2], weights)])
        if not layer.weights:  # Keras normalises a layer with this op, and scales it afterwards
            layer.kind = "layer norm"
            _extend(layer, weights)
    return layer


def _moving(mean: Value, variance: Value, weights: Weights) -> list[LayerWeight]:
    """The moving statistics, where a graph that only trains does no more than update them."""

    def onward(value: Value) -> list[Value]:
        carrying = (*_CARRIERS, *_MERGES, "Mul")
        users = [u for u in weights.users(value) if has(u, Trait.PASSES | Trait.ROUTES) or u.op in carrying]
        return [output for user in users if user.op != "Mul" or _is_rescaling(user, weights) for output in user.outputs]

    found = []
    for part, statistic in zip(_FUSED_PARTS[2:], (mean, variance), strict=True):
        users = (user for value in reach([statistic], onward) for user in weights.users(value))
        updates = sorted((user for user in users if user.op == "Sub"), key=lambda user: user.name)
        found += [weight for update in updates for weight in weights_of(part, weights.vector(update.inputs[0]))]
    return found


def _is_rescaling(node: Node, weights: Weights) -> bool:
    return any(weights.scalar(value) is not None for value in node.inputs)


def _plainly(value: Value) -> Value:
    return source_of(value, {*_CARRIERS, *ops_with(Trait.ROUTES)})


def _written_out(root: Node, weights: Weights) -> Layer | None:
    """`root` is the square root of the variance plus epsilon."""
    shifted = handed_on(root.inputs[0]).node
    terms = [value for value in shifted.inputs if weights.scalar(value) is None]
    if shifted.op not in ADDS or len(terms) != 1:
        return None
    moving, variance = weights.vector(terms[0]), _plainly(terms[0])
    layer = Layer("batch norm", root, [shifted, root], [], root.outputs[0], weights_of("variance", moving))
    if not _reach_input(layer, weights):
        return None
    _extend(layer, weights)
    if moving is not None:
        return layer if layer.part("mean") else None
    if stored := weights.chosen_from(variance):  # a switch chooses between the batch's statistics and the moving ones
        layer.weights += [weight for view in stored for weight in weights_of("variance", view)]
    elif variance.node.op == "Mean":
        layer.kind = _kind_by_axes(weights.integers(variance.node.inputs[-1]))
        _add_statistics(layer, variance, weights)
    else:
        layer.kind = "normalisation"
    layer.weights = each_once(layer.weights)
    return layer if layer.weights or variance.node.op == "Mean" else None


def _kind_by_axes(axes: list[int] | None) -> LayerKind:
    if axes and 0 in axes:
        return "batch norm"
    return "layer norm" if axes and len(axes) == 1 else "normalisation"


def _add_statistics(layer: Layer, variance: Value, weights: Weights) -> None:
    squared = _plainly(variance.node.inputs[0]).node
    centred = _plainly(squared.inputs[0]).node if squared.op == "Square" and squared.inputs else squared
    layer.nodes += [squared, variance.node]
    if centred.op in ("SquaredDifference", "Sub") and centred.inputs:
        mean = _plainly(centred.inputs[-1])
        layer.nodes += [centred, mean.node] if mean.node.op == "Mean" else []
        if layer.kind == "batch norm":
            layer.weights += _moving(mean, variance, weights)
    layer.nodes = list(dict.fromkeys(layer.nodes))


def _is_mean(value: Value, weights: Weights) -> bool:
    return _plainly(value).node.op == "Mean" or bool(weights.chosen_from(_plainly(value)))


def _reach_input(layer: Layer, weights: Weights) -> bool:
    """Follow the root to its product with the layer's input. A weight that it meets on the way is the scale."""
    pending: list[tuple[Value, list[Node], list[Value]]] = [(layer.output, [], [])]
    seen = {layer.output}
    while pending:
        value, path, factors = pending.pop(0)
        for user in weights.users(value):
            carries = user.op in _CARRIERS or has(user, Trait.PASSES)
            if user.outputs[0] in seen or not (carries or user.op in _PRODUCTS):
                continue
            seen.add(user.outputs[0])
            others = [] if carries else [other for other in user.inputs if other is not value]
            fed = [other for other in others if other not in weights.fixed and not _is_mean(other, weights)]
            if fed:
                layer.nodes += [*path, user]
                layer.weights += [w for factor in factors for w in weights_of("scale", weights.vector(factor))]
                layer.output = user.outputs[0]
                _uncentre(layer, fed[0], weights)
                return True
            pending.append((user.outputs[0], [*path, user], [*factors, *others]))
    return False


def _uncentre(layer: Layer, value: Value, weights: Weights) -> None:
    """Find the input in `scale * (x - mean)`, of which either step may be absent."""
    node = handed_on(value).node
    scales = [other for other in node.inputs if weights.vector(other)] if node.op == "Mul" else []
    rest = [other for other in node.inputs if other not in scales]
    if len(scales) == len(rest) == 1 and handed_on(rest[0]).node.op == "Sub":
        layer.nodes.append(node)
        layer.weights += weights_of("scale", weights.vector(scales[0]))
        node = handed_on(rest[0]).node
    if node.op == "Sub" and len(node.inputs) == 2 and _note_mean(layer, node.inputs[1], weights):
        layer.nodes.append(node)
        value = node.inputs[0]
    layer.inputs = [value]


def _note_mean(layer: Layer, value: Value, weights: Weights) -> bool:
    """Whether the value is the mean. If it is stored, it joins the layer's weights."""
    source = _plainly(value)
    options = [*weights.chosen_from(source), weights.vector(value), weights.vector(source)]
    stored = [weight for option in options for weight in weights_of("mean", option)]
    layer.weights += stored[:1]
    return bool(stored) or source.node.op == "Mean"


def _extend(layer: Layer, weights: Weights) -> None:
    """Take in the scale and the offset that follow the layer's output so far."""
    value, passed = layer.output, list[Node]()
    while layer.part("offset") is None and len(users := weights.users(value)) == 1 and users[0] not in passed:
        user = users[0]
        others = [other for other in user.inputs if other is not value]
        passed.append(user)
        value = user.outputs[0]
        if user.op in (*RESHAPES, "Cast") or has(user, Trait.PASSES):
            continue
        if len(others) != 1:
            return
        if user.op == "Mul" and layer.part("scale") is None and others[0] in weights.views:
            layer.weights += weights_of("scale", weights.views[others[0]])
        elif user.op not in (*ADDS, "Sub") or not _add_shift(layer, others[0], weights):
            return
        layer.nodes += [node for node in passed if node not in layer.nodes]
        layer.output = value


def _add_shift(layer: Layer, shift: Value, weights: Weights) -> bool:
    """Whether what is added is the offset, `offset - mean * factor` or `-mean * factor`."""
    node = _plainly(shift).node
    terms = node.inputs if node.op in (*ADDS, "Sub") else [shift]
    own = {output for member in layer.nodes for output in member.outputs}
    found = False
    for term in terms:
        product = _plainly(term).node
        factors = [factor for factor in product.inputs if _plainly(factor) not in own]
        if product.op == "Mul" and len(factors) == 1 and _note_mean(layer, factors[0], weights):
            layer.nodes += [product] if product is node else [product, node]
            found = True
        elif term in weights.views:
            layer.weights += weights_of("offset", weights.views[term])
            found = True
    return found
