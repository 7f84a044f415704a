"""Single nodes in place of recurrent loops, of unrolled steps and of the ops that run a whole sequence.

`fused.py` describes them. A runtime's own LSTM is much faster than a loop, and in PyTorch it is the layer that a reader
expects.
"""

from __future__ import annotations

import math
from functools import cached_property

from tfckpt._graph.graph import Graph, Node, Value, all_nodes, inner_nodes
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, rewrite_throughout
from tfckpt._graph.passes.dropout import RATE
from tfckpt._graph.passes.fold import simplified
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._layers.raising.recurrent.dropouts import with_dropout_marks, with_dropout_ops, without_idle_masks
from tfckpt._layers.raising.recurrent.fused import CellWeights, NoFit
from tfckpt._layers.raising.recurrent.loop import RecurrentLoop
from tfckpt._layers.raising.recurrent.sequence_ops import BLOCK_OPS, CUDNN_OPS, fuse_cudnn, write_as_loop
from tfckpt._layers.raising.recurrent.sequences import Sequences
from tfckpt._layers.raising.recurrent.unrolled import fuse_unrolled
from tfckpt._layers.recognise.weights import Weights

_SIGNS_OF_CELLS = frozenset({*LOOP_OPS, *CUDNN_OPS, *BLOCK_OPS, "LSTMBlockCell", "GRUBlockCell", "Split", "Tanh"})


def fuse_recurrent(graph: Graph, *, single_steps: bool = False) -> Graph:
    """`graph` comes from `forward`. Whatever does not fit a fused node stays as it is.

    With `single_steps`, a step that is part of no sequence is a fused node too. That is a layer, but it is no faster.
    """
    if not _may_have_cells(graph):
        return graph
    if any(node.op in BLOCK_OPS for node in all_nodes(graph)):
        graph = simplified(rewrite_throughout(graph, write_as_loop))
    shared, kept = CellWeights(graph), with_dropout_ops(without_idle_masks(graph))
    fused = _with_fused_loops(kept, shared)
    # A loop that does not fit with its dropouts may fit without that of its states, or without any.
    for keeps_some in (True, False):
        if any(node.op == "_Dropout" and RATE in node.attrs for node in inner_nodes(fused.nodes.values())):
            bare = with_dropout_marks(fused)
            bare = with_dropout_ops(bare, of_states=False) if keeps_some else bare
            fused = with_dropout_ops(_with_fused_loops(bare, shared))
    unrolled = fuse_unrolled(fused, single_steps, shared)
    return with_dropout_marks(fused if unrolled is fused else simplified(unrolled))


def _may_have_cells(graph: Graph) -> bool:
    """A cell that is written out in steps has a tanh or splits its gates, or else uses a kernel twice."""
    kernels: set[Value] = set()
    for node in all_nodes(graph):
        if node.op in _SIGNS_OF_CELLS or (node.op == "MatMul" and node.inputs[1] in kernels):
            return True
        kernels.update(node.inputs[1:] if node.op == "MatMul" else ())
    return False


def _with_fused_loops(graph: Graph, shared: CellWeights) -> Graph:
    """A loop may take its length from what another gives, which is known only once that one is fused."""
    before = math.inf
    while 0 < (count := sum(node.op in LOOP_OPS or node.op in CUDNN_OPS for node in all_nodes(graph))) < before:
        graph, before = simplified(_Fuser(graph, shared).run()), count
    return graph


class _Fuser:
    """An attempt that fails leaves nodes behind that nothing uses."""

    def __init__(self, graph: Graph, shared: CellWeights) -> None:
        self.graph, self.rewriter = graph, Rewriter(graph)
        self.cell_weights = CellWeights(self.rewriter.new, shared)
        #: The nodes that took a fused loop's lists apart, and so went with it.
        self.gone: set[Node] = set()

    @cached_property
    def known(self) -> Weights:
        return Weights(self.graph)

    def run(self) -> Graph:
        for node in self.graph.order:
            if node not in self.gone and not self._fuse(node):
                bodies = (
                    with_bodies(node, lambda _, body: _Fuser(body, self.cell_weights).run())
                    if is_well_formed(node)
                    else None
                )
                self.rewriter.copy(node, attrs=bodies)
        return self.rewriter.finish()

    def _fuse(self, node: Node) -> bool:
        try:
            if node.op in CUDNN_OPS and len(node.inputs) >= 4:
                fuse_cudnn(self.rewriter, node, self.known)
            elif node.op in LOOP_OPS and is_well_formed(node):
                self._fuse_loop(node)
            else:
                return False
        except (NoFit, RecursionError):  # no real step is hundreds of ops deep
            return False
        return True

    def _fuse_loop(self, node: Node) -> None:
        loop = RecurrentLoop(node, self.known)
        sequences = Sequences(loop, self.rewriter, self.cell_weights)
        new: dict[Value, Value | None] = {}
        for argument, output in zip(loop.start, node.outputs, strict=True):
            if output.is_used and output.type_name == "variant":
                new |= self._in_place_of_list(output, sequences, *loop.written(argument))
            elif output.is_used:
                new[output] = sequences.at_the_end(argument)
        self.rewriter.values.update({value: counterpart for value, counterpart in new.items() if counterpart})
        self.gone.update(value.node for value in new)

    def _to_last_item(self, rows: Value, axis: int, keeps_all: bool) -> list[Value] | None:
        """If only the last of the rows along the axis is used: the values from here up to those that hold it."""
        way = [rows]
        for node, _ in rows.uses:
            index = [item if item != slice(None, None, 1) else slice(None) for item in self.known.index(node) or ()]
            last, others = index[axis : axis + 1], [*index[:axis], *index[axis + 1 :]]
            swaps = node.op == "Transpose" and not axis and self.known.integers(node.inputs[1]) == [1, 0, 2]
            if swaps and (further := self._to_last_item(node.outputs[0], 1, keeps_all)):
                way += further
            elif (last == [-1] or (last == [0] and not keeps_all)) and all(item == slice(None) for item in others):
                way += node.outputs
            else:
                return None
        return None if rows in self.graph.results else way

    def _in_place_of_list(
        self, items: Value, sequences: Sequences, item: Value, keeps_all: bool
    ) -> dict[Value, Value | None]:
        """Values for the list, or better for what is made of it. Often that is only its last item."""
        stacks = [use.node.outputs[0] for use in items.uses if use.node.op == "TensorListStack"]
        only_stacked = len(stacks) == len(items.uses) and items not in self.graph.results
        ways = [self._to_last_item(stack, 0, keeps_all) for stack in stacks]
        if only_stacked and all(way is not None for way in ways):
            on_the_way = [value for way in ways for value in way or ()]
            return {x: sequences.last_step(item) if x.node.op == "StridedSlice" else None for x in on_the_way}
        build = sequences.build
        rows = sequences.every_step(item) if keeps_all else build.op("ExpandDims", sequences.last_step(item), 0)
        return {
            items: None if only_stacked else build.op("TensorListFromTensor", rows, -1),
            **dict.fromkeys(stacks, rows),
        }
