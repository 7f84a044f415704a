"""Which weights of a model train."""

from __future__ import annotations

from collections.abc import Callable, Container

from tfckpt._analysis.frozen_weights import marked_as_variables
from tfckpt._graph.graph import Node
from tfckpt._graph.passes.fold import is_weight
from tfckpt._model.program.program import Program


def frozen_keys(program: Program) -> set[str]:
    """The keys of the variables that do not train. A TensorFlow 1 graph that trains none was built for inference."""
    state = program.state
    if not state.trainable and program.network.kind != "keras":
        return set()
    return {saved.key for node, saved in state.stored.items() if node not in state.trainable}


def trains(program: Program, frozen: Container[str]) -> Callable[[Node], bool]:
    """Whether a constant that no layer holds is a parameter."""
    if program.state.variables:
        return lambda constant: constant.stored is not None and constant.stored.key not in frozen
    marked = marked_as_variables(program.graph)
    return lambda constant: key_of(constant) in marked if marked else "_name" in constant.attrs and is_weight(constant)


def key_of(constant: Node) -> str:
    """The key of a weight. In a frozen graph that is the name of its node."""
    return constant.stored.key if constant.stored else str(constant.attrs.get("_name", ""))
