"""Quantized activations. A graph computes with their real values, and its ops say where those are rounded.

TensorFlow runs these ops as they are. ONNX gets its own ops for them, and a model that is to be trained keeps the
clamps, since a tensor's range may stand in for a ReLU. It is rounded only where a step decides the answer.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.kernels import ABOUT_SHAPES
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.walks import reach
from tfckpt._storage.tensors.dtypes import FLOAT32, DType

#: The attribute, with `Steps`, of the op that rounds a value, and of the last op on its way from or to integers.
STEPS = "_steps"
_ROUNDING = "FakeQuantWithMinMaxArgs"
#: By that last op, all those on the way, from the last to the first.
_WAYS = {"Mul": ("Mul", "Sub", "Cast"), "Cast": ("Cast", "AddV2", "Round", "RealDiv")}
_STAIRS = ("Floor", "Ceil", "Round", "Sign")

Range = tuple[float, float]
_ANY: Range = -math.inf, math.inf
_RANGES = {"Relu": (0, math.inf), "Relu6": (0, 6), "Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1)}
#: Each result lies between the least and the greatest element of the first input.
_KEEPING = (
    "AvgPool DepthToSpace ExpandDims GatherV2 Identity Max MaxPool Mean Min MirrorPad Reshape ResizeBilinear "
    "ResizeNearestNeighbor ReverseV2 Slice SpaceToDepth SplitV Squeeze StridedSlice Tile Transpose Unpack "
    "BatchToSpaceND SpaceToBatchND Pad"  # every range has zero
)
_STAY_WITHIN = frozenset(_KEEPING.split())
_MASKING = ("AddV2", "Sub", "SelectV2", "Select")
#: With a larger step, rounding a score changes its probability by more than 10%.
_COARSEST_SCORE = 0.2


class Steps(NamedTuple):
    """The values that a quantized tensor can have: `(stored - zero_point) * scale`."""

    scale: float
    zero_point: int
    dtype: DType

    @property
    def bits(self) -> int:
        return int(self.dtype.name.rpartition("int")[2])

    @property
    def range(self) -> Range:
        least = (0 if self.dtype.name.startswith("u") else -(1 << self.bits - 1)) - self.zero_point
        return least * self.scale, (least + (1 << self.bits) - 1) * self.scale


def _marked(value: Value, steps: Steps) -> Value:
    value.node.attrs = {**value.node.attrs, STEPS: steps}
    return value


def rounded(build: Builder, x: Value, steps: Steps) -> Value:
    """The steps of 32 bits are as fine as a float's."""
    if steps.bits > 16:
        return x
    low, high = steps.range
    return _marked(build.op(_ROUNDING, x, min=low, max=high, num_bits=steps.bits, name="Rounded"), steps)


def from_integers(build: Builder, stored: Value, steps: Steps) -> Value:
    centred = build.op("Sub", build.op("Cast", stored, DstT=FLOAT32), steps.zero_point)
    return _marked(build.op("Mul", centred, steps.scale, name="Dequantized"), steps)


def to_integers(build: Builder, x: Value, steps: Steps) -> Value:
    """`x` lies within the range."""
    stored = build.op("AddV2", build.op("Round", build.op("RealDiv", x, steps.scale)), steps.zero_point)
    return _marked(build.op("Cast", stored, DstT=steps.dtype, name="Quantized"), steps)


def steps_at(node: Node) -> Steps | None:
    steps = node.attrs.get(STEPS) if node.op in (_ROUNDING, *_WAYS) else None
    return steps if isinstance(steps, Steps) else None


def start_of_way(node: Node) -> Value | None:
    """For the last op on the way from or to integers: the value that the first takes, unless the way has been cut."""
    value = node.outputs[0]
    for op in _WAYS[node.op]:
        if value.node.op != op:
            return None
        value = value.node.inputs[0]
    return value


def before_quantizing(value: Value) -> Value | None:
    """If the value is a quantized tensor's integers: the floats that they are made from."""
    return start_of_way(value.node) if value.node.op == "Cast" and steps_at(value.node) else None


def passed_on(node: Node) -> set[Node]:
    """The node, and the Identity ops that hand its value on."""
    return reach([node], lambda found: [user for user in found.users if user.op == "Identity"])


def before_rounding(value: Value) -> Value | None:
    """If the value is a quantized tensor's integers: its real values, before they were rounded."""
    real = before_quantizing(value)
    while real is not None and (real.node.op == "Identity" or (real.node.op == _ROUNDING and steps_at(real.node))):
        real = real.node.inputs[0]
    return real


def has_quantized_values(graph: Graph) -> bool:
    return any(map(steps_at, all_nodes(graph)))


def with_quantizers(graph: Graph) -> Graph:
    """The ways from and to 8 bits become `_Dequantize` and `_Quantize`, and a rounding becomes both."""

    def visit(rewriter: Rewriter, node: Node) -> bool:
        steps = steps_at(node)
        start = steps and (node.inputs[0] if node.op == _ROUNDING else start_of_way(node))
        if not steps or not start or steps.bits != 8:
            rewriter.copy(node, attrs=with_bodies(node, lambda _, body: with_quantizers(body)))
            return True
        x, attrs = rewriter[start], {STEPS: steps}
        if node.op != "Mul" and x.node.op == "_Dequantize" and x.node.attrs[STEPS] == steps:
            x = x.node.inputs[0]
        elif node.op != "Mul":
            build = Builder(rewriter.new, node.name)
            (x,) = build.add("Quantize", "_Quantize", [x], attrs, (steps.dtype, x.shape)).outputs
        if node.op == "Cast":
            rewriter.replace(node, [x])
        else:
            rewriter.copy(node, op="_Dequantize", inputs=[x], attrs=attrs)
        return True

    return without_unused(rewrite(graph, visit))


def _range_of(node: Node, known: dict[Value, Range]) -> Range:
    if node.op in _STAY_WITHIN or node.op == "Split":
        return known.get(node.inputs[node.op == "Split"], _ANY)
    if node.op in ("ConcatV2", "Pack"):
        lows, highs = zip(*(known.get(x, _ANY) for x in node.inputs if x.kind == "float"), _ANY[::-1], strict=True)
        return min(lows), max(highs)
    steps = steps_at(node)
    return steps.range if steps else _RANGES.get(node.op, _ANY)


def _gives_no_float(node: Node) -> bool:
    """The position of the best score is that of the real scores, where rounding would make ties."""
    return not node.op.startswith("Arg") and all(value.kind in ("int", "bool") for value in node.outputs)


def _only_decides(rounding: Node) -> bool:
    """Whether its value is only made a whole number or compared. There a step can matter, and there is no gradient."""
    same = passed_on(rounding)
    users = [user for node in same for user in node.users if user.op not in ("Identity", *ABOUT_SHAPES)]
    is_result = any(node.outputs[0] in node.graph.results for node in same)
    return not is_result and all(user.op in _STAIRS or _gives_no_float(user) for user in users)


def _coarse_scores(graph: Graph) -> set[Node]:
    """The roundings before a softmax whose range a mask has stretched. Their steps change the answer."""

    def sources(node: Node) -> list[Node]:
        leads_on = node.op in (_ROUNDING, "Softmax", "Mul", *_MASKING) or node.op in _STAY_WITHIN
        return [value.node for value in node.inputs if value.kind == "float"] if leads_on else []

    found = set()
    for softmax in (node for node in graph.order if node.op == "Softmax"):
        before = reach([softmax], sources)
        if any(node.op in _MASKING for node in before):
            roundings = {node: steps_at(node) for node in before if node.op == _ROUNDING}
            found |= {node for node, steps in roundings.items() if steps and steps.scale > _COARSEST_SCORE}
    return found


def with_clamps_alone(graph: Graph) -> Graph:
    """A rounding becomes a clamp, or nothing where the value cannot leave the range by more than a step."""
    known: dict[Value, Range] = {}
    coarse = _coarse_scores(graph)

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node.op != _ROUNDING or (steps := steps_at(node)) is None or node in coarse or _only_decides(node):
            known.update(dict.fromkeys(node.outputs, _range_of(node, known)))
            rewriter.copy(node, attrs=with_bodies(node, lambda _, body: with_clamps_alone(body)))
            return True
        (x,), (low, high) = node.inputs, steps.range
        least, most = known.get(x, _ANY)
        # The cast to integers needs its values to be in range.
        slack = 0 if any(user.op == "RealDiv" for user in node.users) else 1.01 * steps.scale
        if low - slack <= least and most <= high + slack:
            known[node.outputs[0]] = least, most
            rewriter.replace(node, [rewriter[x]])
            return True
        low, high = known[node.outputs[0]] = max(low, least), min(high, most)
        build, source = Builder(rewriter.new, node.scope, node.origin), rewriter[x]
        source = source.node.inputs[0] if source.node.op in ("Relu", "Relu6") else source
        if low == 0 and abs(high - 6) <= slack:
            rewriter.replace(node, [build.op("Relu6", source)])
        else:
            rewriter.replace(node, [build.op("ClipByValue", source, low, high)])
        return True

    return without_unused(rewrite(graph, visit))
