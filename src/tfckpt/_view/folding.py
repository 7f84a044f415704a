"""Which ops get a card, and the wires between them.

An op gets a card if it works on the model's data. Arithmetic on shapes and constants gets none, and neither does an
op that only hands a value on. A weight, however it is reshaped or scaled first, is shown with the op that applies it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from tfckpt._analysis.output_candidates import is_named
from tfckpt._analysis.parts import REDUCTIONS
from tfckpt._graph.graph import ARGUMENT
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS, LOOP_OPS
from tfckpt._graph.passes.frames import is_loop_switch, plain_op
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise import Layer
from tfckpt._view.network import Drawn
from tfckpt._view.ops import DrawnOp, Port

#: A layer of these kinds works on data even in a graph without inputs, where the data is a variable.
_APPLIED_KINDS = ("dense", "convolution")


class Wire(NamedTuple):
    source: DrawnOp
    target: DrawnOp
    #: `again` takes a loop's variable to the next step, and `order` carries nothing.
    kind: Literal["data", "again", "order"]
    port: Port | None
    #: Whether it is no part of the data's way, like a switch or a rate.
    minor: bool

    @property
    def across(self) -> bool:
        """Whether it joins the model to training ops, or one kind of those to another."""
        return self.source.hidden != self.target.hidden


class Folded(NamedTuple):
    #: The ops that get a card, each with the numbers of the tensors that it applies.
    tensors: dict[DrawnOp, tuple[int, ...]]
    #: The layers that each of those ops stands for.
    layers: dict[DrawnOp, list[Layer]]
    wires: list[Wire]


def _is_list(port: Port) -> bool:
    """Whether it stands for a list of tensors. It is then a scalar, whatever the list holds."""
    is_array = port.op.op.startswith(("TensorArrayWrite", "TensorArrayScatter"))
    return is_array or port.value.type_name == "variant"


def _wire(source: DrawnOp, target: DrawnOp, kind: Literal["data", "again"], port: Port) -> Wire:
    shape = port.shape
    is_scalar = shape == () or (shape is None and source.op.startswith("Placeholder"))
    return Wire(source, target, kind, port, source.hidden != target.hidden or (is_scalar and not _is_list(port)))


def _last_value(leaving: DrawnOp) -> Port | None:
    """What a TensorFlow 1 loop's last step gives an Exit, by way of the Merge and the Switch."""
    merges = (port.op for switch in leaving.inputs for port in switch.op.inputs[:1])
    return next((merge.again for merge in merges), None)


def _inputs(op: DrawnOp) -> list[Port]:
    last = _last_value(op) if plain_op(op.node) == "Exit" else None
    return [last] if last else op.inputs


class OpFolder:
    def __init__(self, drawn: Drawn, weights: Mapping[str, int]) -> None:
        """`weights` numbers the keys that cards show."""
        self.ops, self.layers, self.weights = drawn.ops, drawn.layers, weights
        self.classes = drawn.network.layer_classes
        self.handing = {op for op in self.ops if not op.mark and self._hands_on(op)}
        self._origins: dict[Port, Port] = {}
        #: For each other op, where its inputs come from.
        self.sources = {op: list(map(self.origin, _inputs(op))) for op in self.ops if op not in self.handing}
        self.live = self._live()

    def _hands_on(self, op: DrawnOp) -> bool:
        if op.again is not None:  # a list that collects the steps' results is no state worth drawing
            written = op.again.op.inputs if op.op != ARGUMENT else [op.again]
            return bool(op.inputs) and any(map(_is_list, written))
        if not op.inputs:
            return False
        if op.op == "Identity" and not op.within and is_named(op.node) and not op.name.endswith("/read"):
            return bool(self.classes) and not self._is_whole_layer(op)
        if plain_op(op.node) == "Switch":
            return is_loop_switch(op.node)
        passes = has(op.node, Trait.PASSES | Trait.READS | Trait.ROUTES)
        return passes or op.op == ARGUMENT or (op.op in LOOP_OPS and len(op.inputs) == len(op.node.outputs))

    def _is_whole_layer(self, identity: DrawnOp) -> bool:
        """In Keras, an Identity repeats its layer's result. A layer such as Dropout does nothing else."""
        is_layer = self.classes.get(identity.name, "InputLayer") != "InputLayer"
        return is_layer and not source_of(identity.node.outputs[0]).name.startswith(f"{identity.name}/")

    def origin(self, port: Port) -> Port:
        """Where a value comes from, looking back through the ops that hand it on."""
        passed: dict[Port, None] = {}
        while port.op in self.handing and port not in self._origins and port not in passed:
            passed[port] = None
            inputs = _inputs(port.op)
            by_position = port.op.op == "IdentityN" or port.op.op in LOOP_OPS
            port = inputs[port.number if by_position and port.number < len(inputs) else 0]
        port = self._origins.get(port, port)
        self._origins.update(dict.fromkeys(passed, port))
        return port

    def _ingredients(self, op: DrawnOp) -> list[DrawnOp]:
        """The ops whose values its own is made of. A shape or a condition is not among them."""
        ports = [] if op.op in SHAPE_OPS else self.sources.get(op, [])
        ports = ports[:1] if plain_op(op.node) == "Switch" else ports
        return [port.op for port in (*ports, *([self.origin(op.again)] if op.again else []))]

    def _feeding(self, op: DrawnOp) -> list[DrawnOp]:
        ports = (*self.sources.get(op, ()), *([self.origin(op.again)] if op.again else []))
        return [port.op for port in ports]

    def _live(self) -> set[DrawnOp]:
        """The ops whose values depend on data."""
        results = defaultdict(list)
        for op in self.sources:
            for ingredient in self._ingredients(op):
                results[ingredient].append(op)
        giving = ops_with(Trait.PLACEHOLDER | Trait.PIPELINE | Trait.RANDOM | Trait.RESTORES)
        starts = [op for op in self.sources if op.op in giving or op.mark == "input"]
        starts += (own[0] for layer, own in self.layers.items() if layer.kind in _APPLIED_KINDS)
        live = reach(starts, results.__getitem__)
        # An output that is made of shapes or weights alone is drawn with all that it takes.
        others = [op for op in self.sources if (op.mark or not live) and op not in live]
        ahead = reach(others, lambda op: [source for source in self._feeding(op) if source not in live])
        return live | {op for op in ahead if op.mark or not (op.op == "Const" or has(op.node, Trait.VARIABLE))}

    def _model(self) -> set[DrawnOp]:
        """The live ops that lead to a result. Others only decide how long a loop runs, or how large a tensor is."""
        read = {port.op for op in self.ops if not op.hidden for port in (*op.inputs, op.again) if port}
        ends = [op for op in self.ops if op not in read and not op.hidden and not op.enclosed and op.node.outputs]
        ends = [self.origin(Port(op, 0)).op for op in ends if not op.node.followers and plain_op(op.node) != "Exit"]
        visible = {op for op in self.live if not op.hidden and op not in self.handing}
        starts = [*filter(visible.__contains__, ends), *(op for op in self.ops if op.mark)]
        return reach(starts, lambda op: filter(visible.__contains__, self._feeding(op)))

    def _applied(self, shown: set[DrawnOp]) -> dict[DrawnOp, list[str]]:
        """The weights that each op applies. A sum over a weight, as in weight decay, does not apply it."""
        held: dict[DrawnOp, list[str]] = {}
        applied = {}
        for op in self.sources:
            keys = [op.key] if op.key in self.weights and op.key else []
            keys += (key for source in self._ingredients(op) for key in held.get(source, ()))
            if op in shown:
                applied[op] = [] if op.op in CONTROL_FLOW_OPS else keys
            elif keys and not op.hidden and op not in self.live and op.op not in REDUCTIONS:
                held[op] = list(dict.fromkeys(keys))
        return applied

    def _wires(self, op: DrawnOp, shown: Mapping[DrawnOp, object], training: bool) -> Iterator[Wire]:
        for given, port in zip(_inputs(op), self.sources[op], strict=True):
            if port.op in shown:
                # What leaves a loop or a Keras layer has a better name outside it.
                is_outer = (port.op.enclosed and not given.op.enclosed) or given.op.name in self.classes
                yield _wire(port.op, op, "data", given if is_outer and not _is_list(port) else port)
        if op.again and (port := self.origin(op.again)).op in shown:
            yield _wire(port.op, op, "again", port)
        if training and op.hidden:
            yield from (Wire(earlier, op, "order", None, minor=True) for earlier in op.after if earlier in shown)

    def fold(self) -> Iterator[Folded]:
        """The model alone, and then the model with its training ops if it has any."""
        model = self._model()
        applied, layers = self._applied(model), defaultdict(list)
        for layer, own in self.layers.items():
            if heart := next((op for op in (own[0], *reversed(own)) if op in model), None):
                layers[heart].append(layer)
        credited = {key for keys in applied.values() for key in keys}
        for heart, own_layers in layers.items():  # a batch norm in training mode only writes its moving mean
            applied[heart] += (k for layer in own_layers for k in layer.keys if k in self.weights and k not in credited)
        tensors = {op: tuple(self.weights[key] for key in dict.fromkeys(keys)) for op, keys in applied.items()}
        yield self._folded(tensors, layers, training=False)
        acting = ops_with(Trait.CHANGES_VARIABLE)
        hidden = [
            op for op in self.sources if op.hidden and (op in self.live or op.op in acting or not op.node.outputs)
        ]
        if hidden:
            yield self._folded(tensors | dict.fromkeys(hidden, ()), layers, training=True)

    def _folded(
        self, tensors: dict[DrawnOp, tuple[int, ...]], layers: dict[DrawnOp, list[Layer]], training: bool
    ) -> Folded:
        tensors = {op: tensors[op] for op in self.ops if op in tensors}
        return Folded(tensors, layers, [wire for op in tensors for wire in self._wires(op, tensors, training)])
