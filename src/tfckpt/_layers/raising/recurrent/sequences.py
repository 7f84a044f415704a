"""Computing what a recurrent loop gives without the loop.

Each value of the body stands for a sequence, with one row for each step. A cell's sequence comes from a fused node.
The ops between cells, such as a residual connection, are applied to all steps at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising.recurrent.dropouts import dropout_of_steps
from tfckpt._layers.raising.recurrent.fused import CellWeights, NoFit, add_fused
from tfckpt._layers.raising.recurrent.loop import Choice, RecurrentLoop
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.weights import handed_on
from tfckpt._storage.tensors.dtypes import INT32


class Sequences:
    """Its methods take values of the loop's body, and give values of the new graph around the loop."""

    def __init__(self, loop: RecurrentLoop, rewriter: Rewriter, weights: CellWeights) -> None:
        self.loop, self.rewriter, self.weights = loop, rewriter, weights
        self.build = Builder(rewriter.new, loop.node.scope, loop.node.origin)
        if loop.early_ends and loop.skipping and not loop.ends_after_the_longest_row():
            raise NoFit
        self._fused: dict[Layer, Node] = {}
        self._sequences: dict[Value, Value] = {}
        self._fixed_values: dict[Value, Value | None] = {}
        #: The values whose sequences are right only at the steps that a row takes.
        self._partial: set[Value] = set()

    def size(self, axis: int) -> Value:
        """The number of steps, or of rows."""
        return self.build.size(self.rewriter[self.loop.sequence], axis)

    def every_step(self, value: Value) -> Value:
        """The value at each step. After a loop that ends early, it is zeros."""
        loop, sequence = self.loop, self._sequence(value)
        if not loop.early_ends:
            fits = value not in self._partial
        elif loop.skipping is None:
            fits = value in loop.cells
        else:
            fits = (choice := loop.choice(value)) is not None and self._is_zeros(choice.skipped)
        if not fits:
            raise NoFit
        return sequence

    def last_step(self, value: Value) -> Value:
        """The value at the sequence's last step."""
        for layer in () if self.loop.early_ends else self.loop.cells.values():
            assert layer.cell is not None
            for number, state in enumerate(layer.cell.states, 1):
                if self.loop.next[state] is value or (number == 1 and self._is_held_h(value, layer)):
                    return self._run(layer).outputs[number]
        return self.build.slice(self.every_step(value), -1)

    def at_the_end(self, argument: Value) -> Value:
        """What one of the loop's variables is when it stops."""
        for layer in self.loop.cells.values():
            if layer.cell is not None and argument in layer.cell.states:
                return self._run(layer).outputs[1 + layer.cell.states.index(argument)]
        if self.loop.early_ends:
            raise NoFit
        if argument in self.loop.counters and argument.dtype == INT32:
            return self.size(0)
        return self.last_step(self.loop.next[argument])

    def _outside(self, value: Value) -> Value:
        """For a value of the graph around the loop, or a constant of any graph."""
        if value.node.graph is self.rewriter.old:
            return self.rewriter[value]
        return Rewriter(value.node.graph, self.rewriter.new).copy(value.node).outputs[0]

    def _is_zeros(self, value: Value) -> bool:
        return self.loop.weights.filling(value) == 0

    def _run(self, layer: Layer) -> Node:
        if layer not in self._fused:
            cell, loop = layer.cell, self.loop
            assert cell is not None and cell.input is not None
            starts = {name: loop.start[state] for name, state in zip("hc", cell.states, strict=False)}
            optional = {name: self.rewriter[start] for name, start in starts.items() if not self._is_zeros(start)}
            if loop.skipping is not None:
                optional[loop.skipping.kind] = self._mask if loop.skipping.kind == "mask" else self._lengths
            elif loop.early_ends:
                optional["lengths"] = self._lengths
            self._fused[layer] = add_fused(self.build, self.weights.of(layer), self._sequence(cell.input), optional)
        return self._fused[layer]

    @cached_property
    def _lengths(self) -> Value:
        if self.loop.skipping is not None:
            return self._outside(self.loop.skipping.source)
        end, *others = map(self._outside, self.loop.early_ends)
        for other in others:
            end = self.build.op("Minimum", end, other)
        return self.build.op("Fill", self.build.op("Pack", [self.size(1)]), end)

    @cached_property
    def _mask(self) -> Value:
        """[steps, batch]"""
        skipping, build = self.loop.skipping, self.build
        assert skipping is not None
        if skipping.kind == "lengths":
            steps = build.op("ExpandDims", build.op("Range", 0, self.size(0), 1), 1)
            return build.op("Less", steps, build.op("Cast", self._lengths, DstT=INT32))
        mask = self._outside(skipping.source)
        return mask if len(skipping.source.shape or ()) == 2 else build.op("Squeeze", mask, squeeze_dims=[2])

    def _sequence(self, value: Value) -> Value:
        value = handed_on(value)
        if value not in self._sequences:
            if value in self.loop.cells:
                sequence = self._run(self.loop.cells[value]).outputs[0]
                self._partial |= {value} if self.loop.skipping else set()
            elif (source := self.loop.read(value)) is not None:
                sequence = self.rewriter[source]
            elif len(value.shape or ()) != 2:
                raise NoFit
            elif (choice := self.loop.choice(value)) is not None and choice.skipping == self.loop.skipping:
                sequence = self._chosen(value, choice)
            else:
                sequence = self._for_all_steps(value.node)
                self._partial |= {value} if self._partial.intersection(map(handed_on, value.node.inputs)) else set()
            self._sequences[value] = sequence
        return self._sequences[value]

    def _is_held_h(self, value: Value, layer: Layer) -> bool:
        """Whether the value is the cell's h, which stays as it was while a row skips steps."""
        choice, cell, start = self.loop.choice(value), layer.cell, self.loop.start
        if cell is None or choice is None or (choice.skipping, choice.taken) != (self.loop.skipping, layer.output):
            return False
        h, before = cell.states[0], choice.skipped
        # Keras keeps the output of the step before in a variable of its own.
        is_twin = self.loop.next.get(before) is value and self._is_zeros(start[before]) and self._is_zeros(start[h])
        return before is h or is_twin

    def _chosen(self, value: Value, choice: Choice) -> Value:
        build, layer, taken = self.build, self.loop.cells.get(choice.taken), self._sequence(choice.taken)
        if self._is_zeros(choice.skipped):
            if layer is not None and choice.skipping.kind == "lengths":
                return taken
            return build.op("SelectV2", build.op("ExpandDims", self._mask, 2), taken, 0.0)
        if layer is None or choice.skipping.kind != "mask":
            raise NoFit
        if self._is_held_h(value, layer):
            return taken
        if self.loop.next.get(choice.skipped) is not value:
            raise NoFit
        steps_taken = build.op("Cumsum", build.op("Cast", self._mask, DstT=INT32), 0)
        has_begun = build.op("ExpandDims", build.op("Greater", steps_taken, 0), 2)
        start = self.loop.start[choice.skipped]
        return build.op("SelectV2", has_begun, taken, 0.0 if self._is_zeros(start) else self.rewriter[start])

    def _fixed(self, value: Value) -> Value | None:
        """The value, if it is the same at every step."""
        if value not in self._fixed_values:
            node, outside = value.node, self.loop.outside(value)
            found = None if outside is None else self._outside(outside)
            is_plain = has(node, Trait.ELEMENTWISE) and not has(node, Trait.RANDOM)
            if is_plain and all(inputs := [self._fixed(source) for source in node.inputs]):
                found = self._again(node, inputs)
            self._fixed_values[value] = found
        return self._fixed_values[value]

    def _again(self, node: Node, inputs: Sequence[Value | None]) -> Value:
        if node.op == "AddN":  # it does not broadcast
            raise NoFit
        return self.build.op(node.op, *inputs, **{key: item for key, item in node.attrs.items() if key[0] != "_"})

    def _for_all_steps(self, node: Node) -> Value:
        fixed = [self._fixed(value) for value in node.inputs]
        varying = [value for value, known in zip(node.inputs, fixed, strict=True) if known is None]
        if not varying or any(len(value.shape or ()) != 2 for value in varying):
            raise NoFit
        inputs = [known or self._sequence(value) for value, known in zip(node.inputs, fixed, strict=True)]
        if node.op == "_Dropout" and fixed[1]:
            return dropout_of_steps(self.build, [node], inputs)
        if node.op == "MatMul" and fixed[1] and not node.attrs["transpose_a"]:
            return self.build.op("BatchMatMulV2", *inputs, adj_y=node.attrs["transpose_b"])
        if node.op == "ConcatV2" and not any(fixed[:-1]) and self.loop.weights.integers(node.inputs[-1]) in ([1], [-1]):
            return self.build.op("ConcatV2", inputs[:-1], 2)
        is_bias = node.op == "BiasAdd" and node.attrs["data_format"] == "NHWC"
        if is_bias or (has(node, Trait.ELEMENTWISE) and node.op != "Select"):
            return self._again(node, inputs)
        raise NoFit
