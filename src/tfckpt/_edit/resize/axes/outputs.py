"""Which ops have a say in a model's outputs. A loss may change with the number of classes, but an output may not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tfckpt._analysis.inputs_and_outputs import Finder
from tfckpt._analysis.losses import Losses
from tfckpt._analysis.parts import is_scalar
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.bodies import LOOP_OPS
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.walks import reach


def crossings(nodes: Iterable[Node]) -> dict[Value, list[Value]]:
    """For each argument of a body, and each output of a node that runs one, the values that it may be."""
    sources: dict[Value, list[Value]] = {}
    for node in nodes:
        for target, source in _crossings(node):
            sources.setdefault(target, []).append(source)
    return sources


def _crossings(node: Node) -> Iterator[tuple[Value, Value]]:
    for body in node.bodies:
        yield from zip(reversed(body.arguments), reversed(node.inputs), strict=False)
        if node.op not in LOOP_OPS:
            yield from zip(node.outputs, body.results, strict=False)
        elif looped := node.body("body"):
            yield from zip(body.arguments, looped.results, strict=False)
            yield from zip(node.outputs, looped.arguments, strict=False)


def model_outputs(network: Network, trace: Trace) -> list[Value]:
    names = [name for signature in network.signatures.values() for name in signature.outputs.values()]
    if not names and network.traced:
        return [value for function in trace.functions for value in function.results]
    likely: list[Node] = []
    if not names:
        infer_shapes(network.graph)
        finder = Finder(network)
        names = [output.name for output in finder.endpoints().outputs[:1]]
        parts, labelled = finder.parts, Losses(finder.parts).labelled
        ends = (node for node in parts.forward if not node.users and not parts.depth[node])
        ends = (node for node in ends if node.op not in SHAPE_OPS and not has(node, Trait.ROUTES))
        likely = [node for node in ends if not (parts.gradients and (is_scalar(node) or node in labelled))]
    named = (network.graph.value(name) for name in names)
    return [*filter(None, named), *(value for node in likely for value in node.outputs)]


def _cancelled_softmax(node: Node) -> Node | None:
    """In a ratio of two of a softmax's own entries, the other entries cancel out."""
    if node.op not in ("RealDiv", "Div"):
        return None
    wholes = {source_of(value, ("StridedSlice", "Slice")).node for value in node.inputs}
    return next((whole for whole in wholes if whole.op == "Softmax"), None) if len(wholes) == 1 else None


def influential(network: Network, trace: Trace) -> set[Node]:
    """The nodes whose values go into an output."""
    across = crossings(trace.order)

    def sources(value: Value) -> list[Value]:
        if value in across:
            return across[value]
        node = _cancelled_softmax(value.node) or value.node
        return [] if node.op in SHAPE_OPS else list(node.inputs)

    return {value.node for value in reach(model_outputs(network, trace), sources)}
