"""Recurrent cells, by their arithmetic. Each gate is an activation of x @ kernel + h @ recurrent_kernel + bias.

LSTM   c' = f * c + i * candidate         h' = o * activation(c')
GRU    h' = z * h + (1 - z) * candidate   the candidate is given r * h, or its product with h is scaled by r
RNN    h' = one gate, whose h is the h' of the step before
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfckpt._graph.graph import ARGUMENT, Node, Value
from tfckpt._graph.ops import source_of
from tfckpt._graph.patterns import ADDS, SELECTS, Match, Matcher, Name, Pattern, Tests
from tfckpt._layers.recognise.gates import LINEAR, SIGMOID, TANH, AffineSum, Sums, activated
from tfckpt._layers.recognise.layer import Activation, Cell, Gate, Layer, LayerKind, each_once, weights_of
from tfckpt._layers.recognise.views import View, cut_input
from tfckpt._layers.recognise.weights import Weights, handed_on

_SQUASHING = ("Sigmoid", "HardSigmoid")
_LSTM_ORDERS = {"LSTMBlockCell": "icfo", "BlockLSTM": "icfo", "BlockLSTMV2": "ifco"}
#: Between one step and the next. Where rows skip steps, an unrolled state is chosen from all those before it.
_MOST_CHOICES = 8

_GATE, _INPUT_GATE, _OLD, _CANDIDATE = Name(), Name(), Name(), Name()
_GATED = _GATE * _OLD
_LSTM_C = _GATE * _OLD + _INPUT_GATE * _CANDIDATE
_GRU_H = _GATE * _OLD + (1 - _GATE) * _CANDIDATE


class _ActivatedSum(NamedTuple):
    """An activation of a sum."""

    activation: Activation
    sum: AffineSum
    nodes: tuple[Node, ...]


class Cells:
    def __init__(self, weights: Weights, *, loops: bool) -> None:
        """`loops` says that the graph is the body of a While, whose results are its next arguments."""
        self.weights, self.sums = weights, Sums(weights)
        graph = weights.graph
        self._next = dict(zip(graph.arguments, graph.results, strict=False)) if loops else {}
        self._matcher = Matcher(handed_on, weights.scalar)
        self._activated_sum = cache(self._as_activated_sum)

    def layer_at(self, node: Node) -> Layer | None:
        """The cell whose new h this op makes, if any."""
        value = node.outputs[0]
        gated = self._lstm(value) if node.op == "Mul" else self._gru(value) if node.op in ADDS else None
        return gated or self._rnn(value)

    def _as_activated_sum(self, value: Value) -> _ActivatedSum | None:
        value = handed_on(value)
        # TensorFlow 1's GRU applies the sigmoid to both gates, and then splits them.
        uncut = None if self.sums.of(value) else cut_input(value.node)
        activation, source, nodes = activated(uncut or value, self.weights)
        total = self.sums.of(source)
        if total is not None and uncut is not None:
            ranges = self.sums.ranges(value.node, total.width)
            total = total.columns(*ranges[value.number], value.node) if value.number < len(ranges) else None
        return None if total is None else _ActivatedSum(activation, total, (*total.nodes, *nodes))

    def _is_gate(self, value: Value) -> bool:
        return (found := self._activated_sum(value)) is not None and found.activation.name in _SQUASHING

    def _matches(self, formula: Pattern, value: Value) -> Iterator[tuple[Match, dict[Name, _ActivatedSum]]]:
        """Each match, and the sums of its gates and its candidate."""
        tests: Tests = {_GATE: self._is_gate, _INPUT_GATE: self._is_gate, _CANDIDATE: self._activated_sum}
        for found in self._matcher.matches(formula, value, tests):
            sums = {name: self._activated_sum(value) for name, value in found.items() if name in tests}
            yield found, {name: total for name, total in sums.items() if total}

    def _gated(self, value: Value) -> list[tuple[_ActivatedSum, Value]]:
        """Each way to read the value as a gate times something."""
        return [(sums[_GATE], handed_on(found[_OLD])) for found, sums in self._matches(_GATED, value)]

    def _lstm(self, h: Value) -> Layer | None:
        for o, squashed in self._gated(h):
            last, c, nodes = activated(squashed, self.weights)
            unclipped = source_of(c, ("Maximum", "Minimum", "ClipByValue"))
            for found, sums in self._matches(_LSTM_C, unclipped):
                # A gate times the bare c' is the next step's f * c, unless the cell has no activation at all.
                if last == LINEAR and sums[_CANDIDATE].activation != LINEAR:
                    continue
                gates = {"i": sums[_INPUT_GATE], "f": sums[_GATE], "c": sums[_CANDIDATE], "o": o}
                arithmetic = self._matcher.nodes(unclipped, found.values())
                step = _CellStep(gates, self._state_of(gates["f"].sum), [*arithmetic, *nodes])
                clip = self._bound(c, unclipped) if last == TANH else 0.0
                step.plain &= unclipped is c or clip > 0
                step.nodes += [c.node] if clip else []
                return step.layer("LSTM", (h, c), (handed_on(found[_OLD]),), last=last, clip=clip)
        return None

    def _bound(self, clipped: Value, x: Value) -> float:
        """For one op that keeps x within a number and its negative, that number. Otherwise 0."""
        node = clipped.node
        if node.op != "ClipByValue" or len(node.inputs) != 3 or node.inputs[0] is not x:
            return 0.0
        low, high = map(self.weights.scalar, node.inputs[1:])
        return high if high and low == -high and high > 0 else 0.0

    def _gru(self, h: Value) -> Layer | None:
        found, sums = next(self._matches(_GRU_H, h), (None, {}))
        if found is None:
            return None
        z, candidate = sums[_GATE], sums[_CANDIDATE]
        old_h, nodes = self.weights.undropped(found[_OLD]), self._matcher.nodes(h, found.values())
        for term in candidate.sum.others:
            for r, scaled in self._gated(term):
                if (inner := self.sums.of(scaled)) is not None and inner.width == candidate.sum.width:
                    others = (*(other for other in candidate.sum.others if other is not term), *inner.others)
                    total = candidate.sum._replace(products=(*candidate.sum.products, *inner.products), others=others)
                    gates = {"z": z, "r": r, "h": candidate._replace(sum=total)}
                    step = _CellStep(gates, old_h, [*nodes, term.node, *inner.nodes])
                    step.plain &= not inner.constant and [product.source for product in inner.products] == [old_h]
                    step.gates["h"] = step.gates["h"]._replace(state_biases=inner.biases)
                    return step.layer("GRU", (h,), reset_after=True)
        # The input may be a gated value too: the output of an LSTM below.
        for source in sorted(_sources(candidate.sum), key=lambda value: old_h not in map(handed_on, value.node.inputs)):
            for r, scaled in self._gated(source):
                step = _CellStep({"z": z, "r": r, "h": candidate}, old_h, [*nodes, source.node], {"h": source})
                step.plain &= self.weights.undropped(scaled) is old_h
                return step.layer("GRU", (h,))
        return None

    def _rnn(self, h: Value) -> Layer | None:
        found = self._activated_sum(h)
        if found is None or handed_on(h) is not h or len(sources := _sources(found.sum)) != 2:
            return None
        for source in sources:
            if h in self._before(source) or (found.activation != LINEAR and self._repeats(h, source, found)):
                return _CellStep({"h": found}, source, []).layer("RNN", (h,))
        return None

    def _repeats(self, h: Value, state: Value, found: _ActivatedSum) -> bool:
        """Whether an unrolled network takes the step before or after this one with the same kernels."""
        kernels = [product.kernel for product in found.sum.products]

        def alike(total: AffineSum | None) -> bool:
            return total is not None and [product.kernel for product in total.products] == kernels

        if any((before := self._activated_sum(value)) and alike(before.sum) for value in self._before(state)):
            return True
        if state is not _sources(found.sum)[-1]:
            return False
        users = set(h.node.users)
        for passing in (SELECTS, ("ConcatV2",)):
            users |= {user for node in users if node.op in passing for user in node.users}
        later = [self.sums.of(output) for user in users for output in user.outputs]
        return any(total is not None and total.products[-1].kernel == kernels[-1] for total in later)

    def _before(self, state: Value) -> set[Value]:
        """The values that a state may have been in the step before."""

        def sources(value: Value) -> list[Value]:
            node = value.node
            if node.op == ARGUMENT:
                return [handed_on(self._next[value])] if value in self._next else []
            chosen = node.inputs if node.op == "Merge" else node.inputs[1:] if node.op in SELECTS else ()
            return [handed_on(option) for option in chosen]

        found, latest = {state}, {state}
        for _ in range(_MOST_CHOICES):
            latest = {source for value in latest for source in sources(value)} - found
            found |= latest
        return found

    def _state_of(self, total: AffineSum) -> Value:
        """Which of an LSTM gate's sources is h. Where no loop tells, it is the last, as in every library."""
        sources = _sources(total)
        carried = [source for source in sources if len(self._before(source)) > 1]
        return (carried or sources)[-1]


def _sources(total: AffineSum) -> list[Value]:
    """Those of its products. A single product may be of two values that were joined."""
    node = total.products[0].source.node
    if len(total.products) == 1 and node.op == "ConcatV2" and len(node.inputs) == 3:
        return [handed_on(value) for value in node.inputs[:2]]
    return [product.source for product in total.products]


class _CellStep:
    """Sorts each gate's products into those of the input and of the state."""

    def __init__(
        self, found: Mapping[str, _ActivatedSum], state: Value, nodes: Sequence[Node], seen_as: Mapping[str, Value] = {}
    ) -> None:
        """`seen_as` has what a gate is given in place of the state."""
        self.state = state
        self.nodes = [*(node for gate in found.values() for node in gate.nodes), *nodes]
        self.units = next(iter(found.values())).sum.width
        self.inputs: list[Value] = []
        self.plain = True
        self.gates = {name: self._gate(gate, seen_as.get(name, state)) for name, gate in found.items()}

    def _gate(self, found: _ActivatedSum, state: Value) -> Gate:
        total, sources = found.sum, _sources(found.sum)
        kernels: list[View] = [product.kernel for product in total.products]
        if len(kernels) == 1 and len(sources) == 2 and kernels[0].shape[0] > self.units:
            rows = kernels[0].shape[0]
            border = self.units if sources[0] is state else rows - self.units
            kernels = [kernels[0].cut(0, 0, border), kernels[0].cut(0, border, rows)]
            self.nodes.append(total.products[0].source.node)
        place = sources.index(state) if state in sources[: len(kernels)] else len(kernels) - 1
        recurrent = kernels.pop(place)
        self.plain &= sources.pop(place) is state and len(sources) == len(kernels) == 1 and not total.others
        self.plain &= recurrent.shape == (self.units, self.units) and total.width == self.units
        self.plain &= (state.shape or (None,))[-1] in (None, self.units)
        self.inputs += sources
        return Gate(found.activation, kernels[0] if kernels else None, recurrent, total.biases, total.constant)

    def layer(
        self,
        kind: LayerKind,
        new_states: tuple[Value, ...],
        more_states: tuple[Value, ...] = (),
        *,
        last: Activation | None = None,
        reset_after: bool = False,
        clip: float = 0.0,
    ) -> Layer:
        inputs, states, h = list(dict.fromkeys(self.inputs)), (self.state, *more_states), new_states[0]
        plain, x = self.plain and len(inputs) == 1, inputs[0] if inputs else None
        cell = Cell(self.gates, self.units, x, states, new_states, plain, last, reset_after, clip)
        return _cell_layer(kind, h.node, list(dict.fromkeys([*self.nodes, h.node])), cell)


def _cell_layer(kind: LayerKind, node: Node, nodes: list[Node], cell: Cell) -> Layer:
    gates = cell.gates.values()
    found = [weight for gate in gates for weight in weights_of("kernel", gate.input, "IO")]
    found += [weight for gate in gates for weight in weights_of("recurrent_kernel", gate.state, "IO")]
    found += [w for gate in gates for bias in (*gate.biases, *gate.state_biases) for w in weights_of("bias", bias)]
    inputs = [*([cell.input] if cell.input else []), *cell.states]
    return Layer(kind, node, nodes, inputs, cell.new_states[0], each_once(found), cell)


# ---- The cells of tf.contrib.rnn that are a single op


def block_cell(node: Node, weights: Weights) -> Layer | None:
    if node.op in _LSTM_ORDERS and len(node.inputs) >= 8 and len(node.outputs) == 7:
        return _block_lstm(node, weights)
    if node.op == "GRUBlockCell" and len(node.inputs) == 6 and len(node.outputs) == 4:
        return _block_gru(node, weights)
    return None


def _block_gates(order: str, kernel: View | None, bias: View | None) -> dict[str, Gate]:
    """The kernel is [in + units, gates * units]."""
    if kernel is None or len(kernel.shape) != 2:
        return {}
    rows, units = kernel.shape[0], kernel.shape[1] // len(order)
    gates = {}
    for place, name in enumerate(order if rows > units else ""):
        columns = (place * units, (place + 1) * units)
        own, biases = kernel.cut(1, *columns), () if bias is None else (bias.cut(-1, *columns),)
        activation = TANH if name in "ch" else SIGMOID
        gates[name] = Gate(activation, own.cut(0, 0, rows - units), own.cut(0, rows - units, rows), biases)
    return gates


def _units(gates: dict[str, Gate]) -> int:
    return next(gate.state.shape[0] for gate in gates.values() if gate.state is not None)


def _block_lstm(node: Node, weights: Weights) -> Layer | None:
    x, c, h, kernel, *peepholes, bias = node.inputs[-8:]
    gates = _block_gates(_LSTM_ORDERS[node.op], weights.views.get(kernel), weights.vector(bias))
    if not gates:
        return None
    gates["f"] = gates["f"]._replace(constant=node.attrs.get("forget_bias", 0.0))
    peeps = bool(node.attrs.get("use_peephole"))
    plain = not peeps and node.attrs.get("cell_clip", 0) <= 0 and weights.vector(bias) is not None
    states, new_states = (handed_on(h), handed_on(c)), (node.outputs[6], node.outputs[1])
    cell = Cell(gates, _units(gates), handed_on(x), states, new_states, plain, TANH)
    layer = _cell_layer("LSTM", node, [node], cell)
    layer.weights += [w for value in peepholes if peeps for w in weights_of("peephole", weights.vector(value))]
    return layer


def _block_gru(node: Node, weights: Weights) -> Layer | None:
    x, h, kernel, candidate_kernel, bias, candidate_bias = node.inputs
    gates = _block_gates("rz", weights.views.get(kernel), weights.vector(bias))
    gates |= _block_gates("h", weights.views.get(candidate_kernel), weights.vector(candidate_bias))
    if len(gates) != 3:
        return None
    plain = all(gate.biases for gate in gates.values())
    cell = Cell(gates, _units(gates), handed_on(x), (handed_on(h),), (node.outputs[3],), plain)
    return _cell_layer("GRU", node, [node], cell)
