"""Shapes for the inputs and outputs whose graph does not state one. They are guesses, and are reported as such."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, Use, Value, descendants
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.bodies import IF_OPS, is_well_formed
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.shape_inference import infer_shapes
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach

#: A batch of flat rows is what most graphs are fed that do not say.
_USUAL = 2
_ON_LAST_AXIS = ("BiasAdd", "Softmax")


def _rank_taken(use: Use) -> int | None:
    """The number of axes that an op demands of this input. The weights of a transposed convolution come before it."""
    node = use.node
    if node.op == "MatMul":
        return 2
    if use.slot != (2 if "Backprop" in node.op else 0):
        return None
    if node.op == "Fill" or has(node, Trait.RANDOM):
        return 1
    if node.op == "Transpose" and (order := node.inputs[1].constant()) is not None:
        return int(order.size)
    if node.op.startswith(("Resize", "FusedBatchNorm", "LRN", "DepthToSpace", "SpaceToDepth")):
        return 4
    return len(node.attrs.get("strides") or ()) or None


def _axes_added(use: Use) -> int | None:
    """How many more axes the node's output has than this input, if that is fixed."""
    node = use.node
    if has(node, Trait.ELEMENTWISE | Trait.PASSES) or (use.slot == 0 and node.op in _ON_LAST_AXIS):
        return 0
    if use.slot == 0 and node.op in ("ExpandDims", "OneHot"):
        return 1
    if node.op == "Squeeze" and node.attrs["squeeze_dims"]:
        return -len(node.attrs["squeeze_dims"])
    table = node.inputs[0].shape if node.op in ("Gather", "GatherV2") and use.slot == 1 else None
    return len(table) - 1 if table else None


def _from_other_inputs(graph: Graph, argument: Value) -> set[Node]:
    others = descendants(value.node for value in graph.arguments if value is not argument and value.shape)
    return others | descendants(node for node in graph.nodes.values() if has(node, Trait.RANDOM))


def likely_rank(graph: Graph, argument: Value) -> int:
    """From the first tensor after it whose rank is known. A switch or a rate that only scales others is a scalar."""
    others = _from_other_inputs(graph, argument)
    pending, seen, is_data = [(argument, 0)], {argument}, False
    for value, added in pending:
        if value.shape is not None:
            return max(len(value.shape) - added, 0)
        for use in value.uses:
            if (rank := _rank_taken(use)) is not None:
                return max(rank - added, 0)
            more, output = _axes_added(use), use.node.outputs[0]
            if has(use.node, Trait.ELEMENTWISE) and any(x.node in others and x not in seen for x in use.node.inputs):
                continue
            is_data |= (more != 0 or use.node.op in _ON_LAST_AXIS) and use.slot == 0 and not is_well_formed(use.node)
            if more is not None and output not in seen:
                is_data |= more != 0
                seen.add(output)
                pending.append((output, added + more))
    return _USUAL if is_data and argument.dtype is not None and argument.dtype.kind != "string" else 0


def rank_matters(graph: Graph, argument: Value, rank: int) -> bool:
    """Whether an input that is taken to have this rank could be computed wrongly if it has another.

    It cannot if it is only used element by element until it is reshaped, or as a rate or a switch of other inputs.
    """
    others = _from_other_inputs(graph, argument)
    own = reach([argument.node], lambda node: [] if node.op == "Reshape" or node in others else node.users)

    def is_harmless(node: Node) -> bool:
        if node in others or node.op in IF_OPS:
            return rank == 0
        if not has(node, Trait.ELEMENTWISE | Trait.PASSES):
            return node.op in ("Reshape", "Softmax")
        return rank == 0 or not any(value.shape for value in node.inputs if value.node not in own)

    return not all(map(is_harmless, own - {argument.node}))


def likely_shape(value: Value) -> PartialShape:
    """A shape that the input's first use accepts."""
    for user, slot in value.uses:
        other = user.inputs[1].shape if len(user.inputs) > 1 and slot == 0 else None
        if user.op == "Reshape" and slot == 0:
            return user.outputs[0].shape or ()
        if user.op == "MatMul" and other:
            return None, other[0]
        if user.op == "Conv2D" and other and len(other) == 4:
            return None, None, None, other[2]
        if user.op == "ParseExample":
            return (None,)
    return ()


def likely_result_ranks(graph: Graph) -> list[int]:
    """`tf.squeeze` with no axes also drops a free size that happens to be 1. This takes it that none does."""

    def name_axes(rewriter: Rewriter, node: Node) -> bool:
        shape = node.inputs[0].shape if node.op == "Squeeze" and not node.attrs["squeeze_dims"] else None
        ones = tuple(axis for axis, size in enumerate(shape or ()) if size == 1)
        if shape is not None:
            rewriter.copy(node, op="Squeeze" if ones else "Identity", attrs={**node.attrs, "squeeze_dims": ones})
        return shape is not None

    assumed = rewrite(graph, name_axes)
    infer_shapes(assumed)
    return [len(value.shape or ()) for value in assumed.results]
