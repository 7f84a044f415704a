"""Putting a batch norm or a layer norm that was written out as arithmetic back into one node.

The recogniser of layers says where one begins and ends. The arithmetic in between is multiplied out, and replaced only
if it comes to exactly `(x - mean) * scale / sqrt(variance + epsilon) + offset`.

`_BatchNorm(x, scale, offset, mean, variance)` has `epsilon` and `axis`, which counts from the end.
`_LayerNorm(x, scale, offset)` has `epsilon` and `axis`, the first of the trailing axes that it normalises.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple, TypeAlias

from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops import source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.recognise import Layer, find_layers
from tfckpt._lazy import np

#: A sign, and the values that are multiplied. A square root's output stands for one over that root.
Term: TypeAlias = tuple[int, tuple[Value, ...]]
_DEEPEST = 6


class _Fused(NamedTuple):
    op: str
    #: None for a scale of ones, or an offset of zeros.
    inputs: list[Value | None]
    attrs: dict[str, Any]
    size: tuple[int, ...]


def _terms(value: Value, x: Value, root: Node, depth: int = 0) -> list[Term]:
    node = value.node
    if value is x or depth > _DEEPEST or node.op not in ("Add", "AddV2", "Sub", "Mul", "Neg", "RealDiv"):
        return [(1, (value,) * (2 if node is root and root.op == "Sqrt" else 1))]  # a root as a factor never fits
    first = _terms(node.inputs[0], x, root, depth + 1)
    if node.op == "Neg":
        return [(-sign, factors) for sign, factors in first]
    if node.op == "RealDiv":
        divides_by_root = node.inputs[1].node is root and root.op == "Sqrt"
        return [(sign, (*factors, node.inputs[1])) for sign, factors in first] if divides_by_root else [(1, (value,))]
    second = _terms(node.inputs[1], x, root, depth + 1)
    if node.op == "Mul":
        return [(a * b, (*left, *right)) for a, left in first for b, right in second][:4]
    return [*first, *((-sign if node.op == "Sub" else sign, factors) for sign, factors in second)][:4]


def _parts(layer: Layer) -> tuple[Value, Value | None, Value | None] | None:
    """The mean, the scale and the offset."""
    x, root = layer.inputs[0], layer.node.outputs[0]
    terms = _terms(layer.output, x, layer.node)
    scaled = [Counter(factors) for sign, factors in terms if sign > 0 and x in factors]
    centring = [Counter(factors) for sign, factors in terms if sign < 0]
    offsets = [factors for sign, factors in terms if sign > 0 and x not in factors]
    if len(scaled) != 1 or len(centring) != 1 or [len(factors) for factors in offsets] not in ([], [1]):
        return None
    factor = scaled[0] - Counter([x])
    scales, means = list((factor - Counter([root])).elements()), list((centring[0] - factor).elements())
    if factor[root] != 1 or len(scales) > 1 or len(means) != 1 or centring[0] != factor + Counter(means):
        return None
    return means[0], scales[0] if scales else None, offsets[0][0] if offsets else None


def _is_constant(value: Value) -> bool:
    return source_of(value, ["Reshape", "ExpandDims"]).node.op == "Const"


def _own_sizes(value: Value) -> tuple[int | None, ...]:
    """Its shape without the leading ones."""
    shape = value.shape or ()
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), max(len(shape) - 1, 0)) :]


def _trailing_axes(mean: Node, of: Value) -> int:
    """Over how many of the last axes it is the mean, or 0."""
    axes = mean.inputs[1].constant() if mean.op == "Mean" and mean.attrs["keep_dims"] else None
    if axes is None or of.shape is None or mean.inputs[0] is not of:
        return 0
    chosen = sorted({axis % len(of.shape) for axis in axes.reshape(-1).tolist()})
    return len(chosen) if chosen == list(range(len(of.shape) - len(chosen), len(of.shape))) else 0


def _is_variance(variance: Node, x: Value, mean: Value) -> bool:
    squared = variance.inputs[0].node if variance.op == "Mean" else variance
    difference = squared.inputs[0].node if squared.op == "Square" else squared
    is_square = difference.op == ("Sub" if squared.op == "Square" else "SquaredDifference")
    same_axes = is_square and _trailing_axes(variance, squared.outputs[0]) == _trailing_axes(mean.node, x)
    return same_axes and list(difference.inputs) == [x, mean]


def _fused(layer: Layer) -> _Fused | None:
    if layer.node.op not in ("Rsqrt", "Sqrt") or len(layer.inputs) != 1 or (parts := _parts(layer)) is None:
        return None
    x, (mean, scale, offset), shifted = layer.inputs[0], parts, layer.node.inputs[0].node
    if shifted.op not in ("Add", "AddV2") or x.shape is None or x.dtype is None or x.dtype.name != "float32":
        return None
    variance, small = shifted.inputs if shifted.inputs[1].shape == () else shifted.inputs[::-1]
    epsilon, given = small.constant(), [value for value in (scale, offset) if value is not None]
    if epsilon is None or epsilon.shape or not all(map(_is_constant, given)):
        return None
    if _is_constant(mean) and _is_constant(variance):
        sizes, op, inputs = _own_sizes(mean), "_BatchNorm", [x, scale, offset, mean, variance]
        fits = 0 < len(sizes) < len(x.shape) and set(sizes[1:]) <= {1} and x.shape[-len(sizes)] == sizes[0]
        given.append(variance)
    else:
        count, op, inputs = _trailing_axes(mean.node, x), "_LayerNorm", [x, scale, offset]
        sizes, fits = x.shape[len(x.shape) - count :], count > 0 and _is_variance(variance.node, x, mean)
    fixed = tuple(size for size in sizes if size is not None)
    if not fits or fixed != sizes or any(_own_sizes(v) != sizes or len(v.shape or ()) > len(x.shape) for v in given):
        return None
    return _Fused(op, inputs, {"epsilon": float(epsilon), "axis": -len(sizes)}, fixed)


def fuse_normalisation(graph: Graph) -> Graph:
    if not any(node.op in ("Rsqrt", "Sqrt") for node in all_nodes(graph)):
        return graph
    found = {layer.output.node: (layer, fused) for layer in find_layers(graph) if (fused := _fused(layer))}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node not in found:
            return False
        layer, fused = found[node]
        inputs = []
        for slot, value in enumerate(fused.inputs):
            if value is None:
                filling = Builder(rewriter.new, node.name).constant(np.full(fused.size, slot == 1, np.float32))
                filling.node.attrs = {**filling.node.attrs, FOLDED: True}
            inputs.append(filling if value is None else rewriter[value])
        rewriter.copy(
            node, name=f"{layer.node.scope}/{fused.op[1:]}".lstrip("/"), op=fused.op, inputs=inputs, attrs=fused.attrs
        )
        return True

    return without_unused(rewrite_throughout(graph, visit)) if found else graph
