"""Layers and operators whose code is not in the file: which of them is the cause of a failure, and what to do."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from tfckpt._graph.graph import OPAQUE, Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.walks import reach
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.program import Program, why_opaque
from tfckpt.errors import UnsupportedError

#: The attribute in which an opaque node of a forward pass has what `advice_for` gives.
ADVICE = "_advice"
_FUNCTIONS = (f"{OPAQUE}Lambda", f"{OPAQUE}Activation")


def opaque_among(graph: Graph, nodes: Container[Node]) -> list[Node]:
    """In the graph's order. A later one may be opaque only because an earlier one leaves its input unknown."""
    return [node for node in graph.nodes.values() if node in nodes and why_opaque(node)]


def _blames_input(reason: str) -> bool:
    """Whether a layer is refused only for what is not known of its input. All such reasons have these words."""
    return "the file does not tell" in reason


def hiding(values: Iterable[Value]) -> Node | None:
    """The first opaque node through which one of these values has no dtype, or no number of axes."""

    def unknown(candidates: Iterable[Value]) -> list[Node]:
        return [value.node for value in candidates if value.dtype is None or value.shape is None]

    def sources(node: Node) -> list[Node]:
        reason = why_opaque(node)
        return unknown(node.inputs) if reason is None or _blames_input(reason) else []

    behind = reach(unknown(values), sources)
    if not behind:
        return None
    return next(iter(opaque_among(next(iter(behind)).graph, behind)), None)


def with_cause(reason: str, inputs: Iterable[Value]) -> str:
    """A layer may be refused only because one before it hides what its input is."""
    cause = hiding(inputs) if _blames_input(reason) else None
    return reason if cause is None else f"{reason}, because {cause.name!r} {why_opaque(cause)}"


def how_to_save(contents: Contents, network: Network) -> str:
    """Lines to end an error with, if the model is from a Keras file and has classes of its author's."""
    if network.kind != "keras" or contents.format.startswith("tfjs"):
        return ""
    from tfckpt._readers.keras.own_code import saving_code

    return saving_code(contents.source, network, contents.origin)


def advice_for(program: Program, nodes: Iterable[Node]) -> str:
    """The same lines, unless all that the nodes lack is a function, which --function can supply."""
    lacks_class = any(node.op.startswith(OPAQUE) and node.op not in _FUNCTIONS for node in nodes)
    return how_to_save(program.contents, program.network) if lacks_class else ""


def opaque_error(program: Program, nodes: Sequence[Node], remedy: str) -> UnsupportedError:
    """`nodes` come from `opaque_among`."""
    first = program.graph.nodes.get(nodes[0].name, nodes[0])  # in the whole graph, which has what an input cuts off
    cause = f"{with_cause(str(why_opaque(first)), first.inputs)}; {remedy}{advice_for(program, nodes)}"
    return UnsupportedError(cause, file=program.file, tensor=first.name)
