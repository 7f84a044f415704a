"""Shapes for the inputs and outputs whose graph does not state one. They are guesses, and are reported as such."""

from __future__ import annotations

from contextlib import suppress

from tfckpt._graph.graph import Graph, Node, Use, Value, descendants
from tfckpt._graph.ops import Trait, has, rule_of
from tfckpt._graph.ops.inference import infer_shapes, symbolic
from tfckpt._graph.ops.rule import MISFITS, Op, outputs_of
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, sizes, unknown
from tfckpt._graph.passes.bodies import IF_OPS, is_well_formed
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach

#: A batch of flat rows is what most graphs are fed that do not say.
_USUAL = 2
#: No rule takes more axes away than this.
_PLENTY = 8


class _Trial(Op):
    """Runs an op's rule with another value for one input, and notes what the rule demands of that."""

    def __init__(self, use: Use, shape: Dims | None = None) -> None:
        self.tried = Symbolic(shape)
        inputs = list(map(symbolic, use.node.inputs))
        inputs[use.slot] = self.tried
        super().__init__(use.node, inputs)
        self.result: Dims | None = None
        if (rule := rule_of(use.node)) and use.node.outputs and not use.node.bodies:
            with suppress(*MISFITS):
                self.result = outputs_of(self, rule(self))[0].shape

    def _ranked(self, value: Symbolic, rank: int) -> Dims:
        if value is not self.tried:
            return unknown(rank)
        value.shape = unknown(rank)
        return value.shape

    def tie(self, *dims: Dim) -> Dim:
        tied = super().tie(*dims)
        for dim in set(dims).intersection(self.tried.shape or ()):
            dim.learn(tied.size)
        return tied


def _shape_taken(use: Use) -> PartialShape | None:
    """What an op demands of this input, if that is a number of axes or more."""
    if use.slot == 0 and (use.node.op == "Fill" or has(use.node, Trait.RANDOM)):
        return (None,)
    shape = _Trial(use).tried.shape
    return None if shape is None else sizes(shape)


def _axes_added(use: Use) -> int | None:
    """How many more axes the node's output has than this input, if that is fixed."""
    if has(use.node, Trait.ELEMENTWISE | Trait.PASSES):
        return 0
    fewer, more = (_Trial(use, unknown(rank)).result for rank in (_PLENTY, _PLENTY + 1))
    return None if fewer is None or more is None or len(more) != len(fewer) + 1 else len(fewer) - _PLENTY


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
            if (shape := _shape_taken(use)) is not None:
                return max(len(shape) - added, 0)
            more, output = _axes_added(use), use.node.outputs[0]
            if has(use.node, Trait.ELEMENTWISE) and any(x.node in others and x not in seen for x in use.node.inputs):
                continue
            is_plain = has(use.node, Trait.ELEMENTWISE | Trait.PASSES) or is_well_formed(use.node)
            is_data |= use.slot == 0 and not is_plain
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
    """A shape that the input's uses accept. The first that tells a size counts."""
    demands = []
    for use in value.uses:
        if use.node.op == "Reshape" and use.slot == 0:
            return use.node.outputs[0].shape or ()
        if (shape := _shape_taken(use)) is not None:
            if any(shape):
                return shape
            demands.append(shape)
    return demands[0] if demands else ()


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
