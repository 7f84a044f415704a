"""Saying which ops cannot be translated, and which inputs and outputs leave them out."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from tfckpt import _names
from tfckpt._graph.graph import OPAQUE, Graph, Node, Value, ancestors, descendants, inner_nodes, needed
from tfckpt._graph.ops.layers import STANDS_FOR
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.passes.side_effects import ASSERT
from tfckpt._model.program.opaque import ADVICE
from tfckpt._model.program.program import why_opaque
from tfckpt.errors import UnsupportedError

_MOST_NAMES = 12


def _weights_in(nodes: Collection[Node]) -> int:
    constants = (node for node in (*nodes, *inner_nodes(nodes)) if node.op == "Const")
    return sum(node.attrs["value"].size for node in constants if is_weight(node))


def _ends_without(graph: Graph, refused: Iterable[Node]) -> tuple[list[Value], list[Value]]:
    """An op is cut off at the front if more of the model's weights come after it than before, and else at the back."""
    varying = descendants(value.node for value in graph.arguments)
    early, late = set[Node](), set[Node]()
    for node in refused:
        before = ancestors([node])
        after = ancestors(descendants([node])) - before
        is_result = any(value.node is node for value in graph.results)
        (late if is_result or _weights_in(before) > _weights_in(after) else early).add(node)
    back = descendants(late)
    entering = (value for node in graph.order if node in back for value in node.inputs)
    kept = [value for value in (*graph.results, *entering) if value.node not in back and value.node in varying]
    # What lies before another of them, such as a picture whose size is needed at the end, is no result worth having.
    inner = ancestors(source for value in kept for source in value.node.sources if not _is_size(value))
    outputs = [v for v in dict.fromkeys(kept) if v in graph.results or not (v.node in inner or _is_size(v))]
    front = (ancestors(early) & varying) | early
    starts = {*graph.arguments, *(value for node in front for value in node.outputs)}
    used = (value for node in needed(outputs, starts) for value in node.inputs if value in starts)
    order = {node: position for position, node in enumerate(graph.order)}
    return sorted(set(used), key=lambda value: (order[value.node], value.number)), outputs


def _is_size(value: Value) -> bool:
    return value.kind == "int" and value.shape is not None and len(value.shape) < 2


def _own_name(value: Value) -> str:
    """The value's name in the model as it was saved, before checks were added and layers raised."""
    while value.node.op == ASSERT:
        value = value.node.inputs[0]
    return str(value.node.attrs.get(STANDS_FOR, value.short_name))


def _advice(graph: Graph, inputs: Sequence[str], refused: Collection[Node]) -> str:
    starts, ends = _ends_without(graph, refused)
    plain = all(value.kind != "opaque" for value in (*starts, *ends))
    if not (plain and starts and ends) or len(starts) + len(ends) > _MOST_NAMES:
        return "To leave them out, name tensors after them with --input, or tensors before them with --output"
    names = dict(zip(graph.arguments, inputs, strict=True))
    flags = [f"--input {shlex.quote(names.get(v) or _own_name(v))}" for v in starts if starts != graph.arguments]
    flags += [f"--output {shlex.quote(_own_name(value))}" for value in ends if ends != graph.results]
    return f"To leave them out, and do that part yourself, pass:\n  {' '.join(flags)}"


def _line(op: str, reason: str, where: str) -> str:
    """A Keras layer's reason names its class, and may end in a flag to copy."""
    return f"  {where} {reason}" if op.startswith(OPAQUE) else f"  {op} {reason}".rstrip() + f", at {where}"


def refusal(
    graph: Graph, inputs: Sequence[str], refused: Mapping[Node, str], target: str, outputs: Sequence[str]
) -> UnsupportedError:
    """`refused` has each node's reason, or "" if its op is not translated at all."""

    def holds_refused(node: Node) -> bool:
        return node in refused or any(inner in refused for inner in inner_nodes([node]))

    kinds: dict[tuple[str, str], list[str]] = {}
    for node, reason in refused.items():
        kinds.setdefault((node.op, reason or why_opaque(node) or ""), []).append(node.name)
    lines = [_line(op, reason, _names.quoted(names, 1)) for (op, reason), names in kinds.items()]
    outermost = list(filter(holds_refused, graph.order))
    spoiled = descendants(outermost)
    if needing := [name for name, value in zip(outputs, graph.results, strict=True) if value.node in spoiled]:
        lines.append(f"They are needed for {_names.quoted(needing, _MOST_NAMES)}.")
    cause = "\n".join([f"has ops that cannot be translated to {target}:", *lines, _advice(graph, inputs, outermost)])
    cause += next((node.attrs[ADVICE] for node in refused if ADVICE in node.attrs), "")
    return UnsupportedError(cause, file=graph.file)
