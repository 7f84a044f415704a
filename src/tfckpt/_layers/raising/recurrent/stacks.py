"""Whole sequences in place of the steps around an unrolled cell, once that is fused.

The steps' inputs were cut from one tensor, and their results are stacked again. Between those and the cell, each step
may go through the same ops, such as a dense layer. These are then applied to all steps at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, rank_of
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.fold import FOLDED, is_weight
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import SELECTS
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._layers.raising.layer_ops import turned
from tfckpt._layers.raising.recurrent.dropouts import dropout_of_steps
from tfckpt._lazy import np

_CELLS = ("_LSTM", "_GRU", "_RNN")
#: No step has a longer chain of ops around its cell.
_DEEPEST = 16


def _public(node: Node) -> dict[str, Any]:
    return {name: item for name, item in node.attrs.items() if not name.startswith("_")}


class _Stacker:
    """Its methods take one old value for each step, and give the new value that has them along its first axis."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter, self.known = rewriter, Evaluator()
        self._stacks: dict[tuple[Value, ...], Value | None] = {}

    def whole(self, steps: Sequence[Value], depth: int = _DEEPEST) -> Value | None:
        """None if there is no better way than to stack them."""
        key = tuple(steps)
        if key not in self._stacks:
            first = steps[0]
            are_alike = all(step.node.op == first.node.op and step.shape == first.shape for step in steps)
            build = Builder(self.rewriter.new, first.node.scope, first.node.origin)
            fits = depth and are_alike and first.shape is not None
            self._stacks[key] = self._uncut(build, steps) or self._by_op(build, steps, depth - 1) if fits else None
        return self._stacks[key]

    # ---- Steps that were cut from one tensor

    def _place(self, step: Value) -> tuple[Value, int, int] | None:
        """The tensor, the axis that the step lacks, and its position there."""
        node = step.node
        if node.op == "Unpack":
            return node.inputs[0], node.attrs["axis"], step.number
        if node.op in ("Squeeze", "Reshape") and (split := node.inputs[0].node).op == "Split":
            axis, shape = self.known.scalar(split.inputs[0]), list(node.inputs[0].shape or ())
            if axis is not None and shape and shape.pop(int(axis)) == 1 and tuple(shape) == step.shape:
                return (split.inputs[1], int(axis), node.inputs[0].number) if shape.count(None) < 2 else None
        index = self.known.index(node) or []
        axes = [axis for axis, item in enumerate(index) if item not in (slice(None), slice(None, None, 1))]
        return (node.inputs[0], axes[0], index[axes[0]]) if len(axes) == 1 and type(index[axes[0]]) is int else None

    def _uncut(self, build: Builder, steps: Sequence[Value]) -> Value | None:
        if steps[0].node.op == "Split":
            return self._unsplit(build, steps)
        places = [place for step in steps if (place := self._place(step))]
        if len(places) != len(steps) or len({place[:2] for place in places}) != 1 or not places[0][0].shape:
            return None
        (source, axis, _), positions = places[0], [place[2] for place in places]
        axes, start = list(range(len(source.shape or ()))), min(positions)
        axis, rising = axes[axis], list(range(start, start + len(steps)))
        if start < 0 or rising not in (positions, positions[::-1]):
            return None
        whole = turned(build, self.rewriter[source], axes, [axis, *axes[:axis], *axes[axis + 1 :]])
        if (source.shape or ())[axis] != len(steps):
            whole = build.slice(whole, slice(start, start + len(steps)))
        return whole if positions == rising else build.op("ReverseV2", whole, [0])

    def _unsplit(self, build: Builder, steps: Sequence[Value]) -> Value | None:
        """They lay one below another in a matrix, or side by side."""
        split, shape = steps[0].node, steps[0].shape or ()
        axis, outputs = self.known.scalar(split.inputs[0]), list(split.outputs)
        if axis is None or len(shape) != 2 or shape[1] is None or list(steps) not in (outputs, outputs[::-1]):
            return None
        sizes = [-1, len(steps), shape[1]] if axis % 2 else [len(steps), -1, shape[1]]
        whole = build.op("Reshape", self.rewriter[split.inputs[1]], sizes)
        whole = build.op("Transpose", whole, [1, 0, 2]) if axis % 2 else whole
        return whole if list(steps) == outputs else build.op("ReverseV2", whole, [0])

    # ---- Steps that each went through the same op

    def _same(self, steps: Sequence[Value]) -> Value | None:
        """The value, if every step has it or a copy of it."""
        first = steps[0]
        if all(step is first for step in steps):
            return self.rewriter[first]
        if any(step.node.op != "Const" or is_weight(step.node) for step in steps):
            return None
        arrays = [np.asarray(step.constant()) for step in steps]
        return self.rewriter[first] if all(np.array_equal(array, arrays[0]) for array in arrays) else None

    def _by_op(self, build: Builder, steps: Sequence[Value], depth: int) -> Value | None:
        nodes, rank = [step.node for step in steps], len(steps[0].shape or ())
        node = nodes[0]
        if node.op == "Const" and not rank and not any(each.stored for each in nodes):
            numbers = build.constant(np.array([step.constant() for step in steps]))
            numbers.node.attrs = {**numbers.node.attrs, FOLDED: True}
            return numbers
        are_alike = all(len(own.inputs) == len(node.inputs) and _public(own) == _public(node) for own in nodes)
        if len(node.outputs) != 1 or not node.inputs or not are_alike:
            return None
        columns = list(zip(*(own.inputs for own in nodes), strict=True))
        fixed = [self._same(column) for column in columns]
        varying = {slot: self.whole(column, depth) for slot, column in enumerate(columns) if not fixed[slot]}
        inputs = [value for slot, same in enumerate(fixed) if (value := same or varying[slot])]
        if not varying or len(inputs) != len(columns):
            return None
        if node.op == "_Dropout":
            return dropout_of_steps(build, nodes, inputs) if list(varying) == [0] else None
        if has(node, Trait.ELEMENTWISE) or node.op in SELECTS:
            return self._elementwise(build, node, inputs, list(varying))
        return self._along_other_axes(build, node, inputs, list(varying))

    def _elementwise(self, build: Builder, node: Node, inputs: list[Value], varying: list[int]) -> Value | None:
        rank, ranks = len(node.outputs[0].shape or ()), [rank_of(value) for value in node.inputs]
        if None in ranks or node.op == "AddN" or node.op.startswith("_") or has(node, Trait.RANDOM):
            return None
        if node.op == "Select" and ranks[0] == 1 and rank == 2:  # it takes a vector for the rows
            inputs[0], ranks[0] = build.op("ExpandDims", inputs[0], -1), 2
        elif node.op == "Select" and ranks[0] != rank:
            return None
        for slot in varying:
            for _ in range(rank - (ranks[slot] or 0)):
                inputs[slot] = build.op("ExpandDims", inputs[slot], 1)
        return build.op("SelectV2" if node.op == "Select" else node.op, *inputs, **_public(node))

    def _along_other_axes(self, build: Builder, node: Node, inputs: list[Value], varying: list[int]) -> Value | None:
        last = self.known.integers(node.inputs[-1])
        if node.op == "ConcatV2" and last and varying == list(range(len(inputs) - 1)):
            return build.op(node.op, inputs[:-1], last[0] + (last[0] >= 0))
        if node.op == "GatherV2" and varying == [1] and last == [0] and not node.attrs.get("batch_dims"):
            return build.op(node.op, *inputs)
        if varying != [0]:
            return None
        if node.op == "MatMul" and not node.attrs["transpose_a"]:
            return build.op("BatchMatMulV2", *inputs, adj_y=node.attrs["transpose_b"])
        if node.op == "Tile" and last:
            return build.op(node.op, inputs[0], [1, *last])
        if node.op == "ExpandDims" and last:
            return build.op(node.op, inputs[0], last[0] + (last[0] >= 0))
        is_bias = node.op == "BiasAdd" and node.attrs["data_format"] == "NHWC"
        return build.op(node.op, *inputs) if is_bias or node.op in ("Softmax", "LogSoftmax") else None

    # ---- The ops that join steps

    def joined(self, node: Node) -> Value | None:
        """What a Pack or a ConcatV2 gives."""
        steps = node.inputs if node.op == "Pack" else node.inputs[:-1]
        axis = node.attrs["axis"] if node.op == "Pack" else self.known.scalar(node.inputs[-1])
        rank = rank_of(node.outputs[0])
        if axis is None or not rank or node.outputs[0].kind not in ("float", "bool") or len(steps) < 2:
            return None
        build, axis, shape = Builder(self.rewriter.new, node.scope, node.origin), int(axis) % rank, steps[0].shape or ()
        is_widened = node.op != "Pack" and shape[axis : axis + 1] == (1,) and steps[0].node.op == "ExpandDims"
        if node.op != "Pack" and not is_widened and (rank != 2 or None in shape[1:]):
            return None
        if (whole := self.whole(steps)) is None:
            return None
        if is_widened:
            whole = build.op("Squeeze", whole, squeeze_dims=[axis + 1])
        axes = list(range(rank_of(whole) or 0))
        whole = turned(build, whole, axes, [*axes[1 : axis + 1], 0, *axes[axis + 1 :]])
        if node.op == "Pack" or is_widened:
            return whole
        return build.op("Reshape", whole, [-1, (shape[1] or 0) * (len(steps) if axis else 1)])


def _with_last_states(graph: Graph) -> Graph:
    """Often only the last step is used, which the fused node gives by itself."""

    def visit(rewriter: Rewriter, node: Node) -> bool:
        cell = node.inputs[0].node if node.op == "Unpack" else node
        if cell is node or cell.op not in _CELLS or "lengths" in cell.attrs["optional"] or node.attrs["axis"]:
            return False
        if node.inputs[0].number:
            return False
        rewriter[node.outputs[-1]] = rewriter[cell.outputs[1]]
        return False

    return without_unused(rewrite(graph, visit))


def with_whole_sequences(graph: Graph) -> Graph:
    infer_shapes(graph)
    rewriter = Rewriter(graph)
    stacker = _Stacker(rewriter)
    for node in graph.order:
        if node.op in ("Pack", "ConcatV2") and (whole := stacker.joined(node)):
            rewriter.replace(node, [whole])
        else:
            rewriter.copy(node)
    return _with_last_states(rewriter.finish())
