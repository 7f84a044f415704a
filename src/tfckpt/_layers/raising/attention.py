"""Raising attention. Its projections are dense layers of their own."""

from __future__ import annotations

from tfckpt._graph.graph import Value
from tfckpt._graph.passes.dropout import AXES, RATE
from tfckpt._graph.patterns import Matcher, Name, op, scalar_of
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, is_float32, is_used_once
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.linear import einsum_terms

_PRODUCT, _FACTOR, _DIVISOR, _MASK = Name(), Name(optional=True), Name(optional=True), Name(optional=True)
_SOFTMAX = op("Softmax", _PRODUCT * _FACTOR / _DIVISOR + _MASK)


def _turned(build: LayerOpBuilder, value: Value, letters: str, wanted: str) -> Value:
    return value if letters == wanted else build.op("Transpose", value, [letters.index(letter) for letter in wanted])


def raise_attention(layer: Layer) -> Raising | None:
    scores, mix, softmax = layer.nodes[0], layer.nodes[-1], layer.node.outputs[0]
    tests = {_PRODUCT: lambda value: value.node is scores, _FACTOR: scalar_of, _DIVISOR: scalar_of}
    found = Matcher(through=lambda value: value).match(_SOFTMAX, softmax, tests)
    first, second = einsum_terms(scores), einsum_terms(mix)
    if not (found and first and second and is_float32(softmax)) or softmax.shape != scores.outputs[0].shape:
        return None
    slot = 1 if mix.inputs[0] is layer.inputs[2] else 0
    shares, dropout = mix.inputs[slot], mix.inputs[slot].node.attrs
    is_dropped = RATE in dropout and AXES not in dropout and shares.node.inputs[0] is softmax
    if not (shares is softmax or is_dropped) or not (is_used_once(softmax) and is_used_once(shares)):
        return None

    # The scores are [batch..., queries, keys], and each operand is turned to [batch..., steps, width].
    sides, letters = list(zip(scores.inputs, first[0], strict=True)), first[1]
    (query, query_letters), (key, key_letters) = sides if letters[-1] in sides[1][1] else sides[::-1]
    width = "".join(set(query_letters) - set(letters))
    own, value_letters, result = second[0][slot], second[0][1 - slot], second[1]
    value_width = "".join(set(value_letters) - set(own))
    operands = [
        (query, query_letters, letters[:-1] + width),
        (key, key_letters, letters[:-2] + letters[-1] + width),
        (layer.inputs[2], value_letters, own[:-2] + own[-1] + value_width),
    ]
    if len(width) != 1 or len(value_width) != 1 or sorted(result) != sorted(own[:-1] + value_width):
        return None
    if len(letters) < 2 or any(sorted(has) != sorted(wanted) for _, has, wanted in operands):
        return None
    factor, divisor = (scalar_of(found[name]) if name in found else 1.0 for name in (_FACTOR, _DIVISOR))

    def write(build: LayerOpBuilder) -> Value:
        inputs = [_turned(build, build.rewriter[value], has, wanted) for value, has, wanted in operands]
        inputs += [build.rewriter[found[_MASK]]] if _MASK in found else []
        attrs = {"scale": (factor or 1) / (divisor or 1), "dropout": dropout[RATE] if is_dropped else 0.0}
        return _turned(build, build.layer("_Attention", inputs, **attrs), own[:-1] + value_width, result)

    return Raising(mix.outputs[0], write)
