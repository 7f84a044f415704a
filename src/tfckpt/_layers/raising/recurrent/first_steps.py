"""The first step of an unrolled cell, after a converter has folded its states of zeros away.

LSTM   c = i * candidate            h = o * activation(c)
GRU    h = (1 - z) * candidate      what h's product would add is a constant of its own
RNN    h = one gate

Each gate then has only its product with the input, so the step is told by the kernels and the biases of the next one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tfckpt._graph.graph import Value
from tfckpt._graph.patterns import Match, Matcher, Name, Pattern
from tfckpt._layers.raising.recurrent.kernels import bias_of
from tfckpt._layers.recognise import Cell, Layer
from tfckpt._layers.recognise.gates import Sums, activated
from tfckpt._layers.recognise.weights import Weights, handed_on
from tfckpt._lazy import Array, np

_GATES = {letter: Name() for letter in "icozrh"}
_OTHER = Name()
_LSTM_C, _LSTM_H = _GATES["i"] * _GATES["c"], _GATES["o"] * _OTHER
_GRU_H, _RESET = (1 - _GATES["z"]) * _GATES["h"], _GATES["r"] * _OTHER


def _is_same(found: Array, wanted: Array) -> bool:
    """The converter may have added the terms in another order."""
    fits = found.ndim <= 2 and (not found.ndim or not wanted.ndim or found.shape[-1] in (1, wanted.shape[-1]))
    return fits and bool(np.allclose(found, wanted, rtol=1e-6, atol=1e-7))


class _FirstStep:
    def __init__(self, cell: Cell, sums: Sums) -> None:
        self.cell, self.sums = cell, sums
        self.matcher = Matcher(handed_on, sums.weights.scalar)
        #: What the gates that were found are applied to.
        self.inputs: set[Value] = set()

    def _match(self, formula: Pattern, value: Value) -> Match | None:
        tests = {name: partial(self._is_gate, letter) for letter, name in _GATES.items()}
        return self.matcher.match(formula, value, tests)

    def _is_gate(self, letter: str, value: Value) -> bool:
        gate, (activation, source, _) = self.cell.gates[letter], activated(value, self.sums.weights)
        total = self.sums.of(source)
        if total is None or activation != gate.activation or [own.kernel for own in total.products] != [gate.input]:
            return False
        if any(not view.exact or piece.weight.node.op != "Const" for view in total.biases for piece in view.pieces):
            return False
        constants = [array for other in total.others if (array := other.constant()) is not None]
        computed = [other for other in total.others if other.node.op != "Const"]
        self.inputs.add(total.products[0].source)
        found, wanted = bias_of(total.biases, sum(constants, total.constant)), bias_of(gate.biases, gate.constant)
        return _is_same(found, wanted) and self._is_reset(computed, bias_of(gate.state_biases))

    def _is_reset(self, terms: Sequence[Value], bias: Array) -> bool:
        """Whether the terms add up to the reset gate times the bias."""
        if len(terms) != 1 or "r" not in self.cell.gates:
            return not terms and not bias.any()
        found = self._match(_RESET, terms[0])
        scaled = found[_OTHER].constant() if found else None
        return scaled is not None and _is_same(scaled, bias)

    def gives_the_states(self, kind: str) -> bool:
        h, *memory = self.cell.states
        if kind != "LSTM":
            return self._match(_GRU_H if kind == "GRU" else _GATES["h"], h) is not None
        if not (self._match(_LSTM_C, memory[0]) and (found := self._match(_LSTM_H, h))):
            return False
        return activated(found[_OTHER], self.sums.weights)[:2] == (self.cell.output_activation, memory[0])


def with_first_steps(steps: Sequence[Layer], known: Weights) -> list[Layer]:
    """The steps are all of one cell, and in order. One that is added has no `states`."""
    given = {step.output for step in steps}
    sums, found = None, []
    for step in steps:
        cell = step.cell
        assert cell is not None
        if (h := cell.states[0]) not in given and h.shape == step.output.shape and h not in known.fixed:
            first = _FirstStep(cell, sums := sums or Sums(known))
            if first.gives_the_states(step.kind) and [x.shape for x in first.inputs] == [step.inputs[0].shape]:
                (x,) = first.inputs
                own = replace(cell, input=x, states=(), new_states=cell.states)
                found.append(replace(step, node=h.node, nodes=[h.node], inputs=[x], output=h, cell=own))
                given.add(h)
        found.append(step)
    return found
