"""Which weights of a model train, and what else of its training an export keeps or leaves out."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

from tfckpt import _names
from tfckpt._analysis.frozen_weights import folded_variables, marked_as_variables
from tfckpt._graph.graph import Graph, Node, Value, all_nodes, needed
from tfckpt._graph.ops.layers import LAYER
from tfckpt._graph.passes.dropout import RATE, TAKEN_IN
from tfckpt._graph.passes.fold import is_weight
from tfckpt._layers.names import LayerNames
from tfckpt._layers.raising.layer_ops import Tags
from tfckpt._model.program.program import Program
from tfckpt._model.program.training import training_facts
from tfckpt._model.program.training.graphs import key_of_holder


def frozen_keys(program: Program) -> set[str]:
    """The keys of the weights that do not train. A TensorFlow 1 graph that trains none was built for inference."""
    state = program.state
    if not state.stored or not (state.trainable or program.network.kind == "keras" or program.network.traced):
        return set()
    constants = {node.name for node in all_nodes(program.graph) if node.op == "Const"}
    frozen = constants | {saved.key for saved in state.stored.values()}
    return frozen - {saved.key for node, saved in state.stored.items() if node in state.trainable}


def trains(program: Program, frozen: Container[str]) -> Callable[[Node], bool]:
    """Whether a constant that no layer holds is a parameter."""
    if program.state.variables:
        return lambda constant: constant.stored is not None and constant.stored.key not in frozen
    marked = marked_as_variables(program.graph)
    if program.network.kind == "tfjs":
        marked |= folded_variables(program.graph)
    return lambda constant: key_of(constant) in marked if marked else "_name" in constant.attrs and is_weight(constant)


def key_of(constant: Node) -> str:
    """The key of a weight. In a frozen graph that is the name of its node."""
    return constant.stored.key if constant.stored else str(constant.attrs.get("_name", ""))


class AsTrained:
    """A program and its ends, with each dropout marked that its training has."""

    def __init__(self, program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> None:
        self._facts = training_facts(program, list(inputs.values()), list(outputs.values()))
        self.program = program.with_graph(self._facts.marked(program.graph))
        self.inputs, self.outputs = ([self.program.own(value) for value in ends.values()] for ends in (inputs, outputs))

    def tags(self, names: LayerNames) -> Tags:
        facts = self._facts
        return Tags(names, frozen_keys(self.program), facts.updated, facts.still, facts.momentum, facts.input_dropout)

    def left_out(self, forward: Graph, raised: Graph) -> list[str]:
        """A sentence about what acts only in training and is not in the raised graph, if there is any such thing."""
        nodes = needed(self.outputs, set(self.inputs))
        places = {None, *(node.name for node in nodes), *map(key_of_holder, nodes)}
        things = [what for what, place in self._facts.omissions if place in places]
        kept = {name for node in all_nodes(raised) for name in (node.name, *node.attrs.get(TAKEN_IN, ()))}
        lost = (node for node in all_nodes(forward) if node.attrs.get(RATE) and node.name not in kept)
        things += (f"the dropout {node.scope or node.name!r}" for node in lost)
        fused = {key for node in all_nodes(raised) if LAYER in node.attrs for key in node.attrs.get("keys", ())}
        unfused = (key for key in self._facts.input_dropout if key in places and key not in fused)
        things += (f"the dropout before the recurrent kernel {key!r}" for key in unfused)
        return [f"left out what acts only in training: {_listed(things)}"] if things else []


def _listed(things: list[str]) -> str:
    """Those that differ only in the name at their end are listed together."""
    names: dict[str, list[str]] = {}
    for thing in dict.fromkeys(things):
        start, quote, rest = thing.partition(" '")
        names.setdefault(start, []).append(quote.strip() + rest)
    return "; ".join(f"{start} {_names.abridged(own, 8)}".strip() for start, own in names.items())
