"""Which variable each checkpoint key belongs to, read from the saver's own ops.

Keys are not node names when the Saver was given a dict, when a variable is partitioned, or in TensorFlow 2.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import chain

from tfckpt import _names
from tfckpt._graph.graph import Graph, Node, Value, ancestors
from tfckpt._graph.network import Saved, Saver
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.storage import Slice, parse_slice


def first_saved(save_op: Node) -> int:
    """The position of a save op's first tensor. Input 1 holds the keys, and input 2 the slices, if it takes any."""
    return 2 if save_op.op == "Save" else 3


def strings_of(value: Value) -> list[str]:
    """A string constant's values. Avoids NumPy where it can, since listing comes this way."""
    node = value.node
    stated = getattr(node.origin, "attr", {})
    if node.op == "Const" and "value" in stated:
        tensor = stated["value"].tensor
        shape = [dim.size for dim in tensor.tensor_shape.dim]
        if not tensor.tensor_content and shape in ([], [len(tensor.string_val)]):
            return [_names.decode(item) for item in tensor.string_val]
    array = value.constant()
    small = array is not None and array.dtype == object and array.size <= len(node.graph.nodes) * 2
    return [_names.decode(item) for item in array.flat] if array is not None and small else []


def save_ops(graph: Graph, saver: Saver | None) -> list[Node]:
    """The graph's save ops that the saver leads to, in the graph's order; without a saver, all of them."""
    saving = ops_with(Trait.SAVES)
    found = [node for node in graph.nodes.values() if node.op in saving]
    if len(found) < 2 or saver is None or saver.save not in graph.nodes:
        return found
    reached = ancestors([graph.nodes[saver.save]], stop=set(found))
    return [node for node in found if node in reached] or found


@cache
def _ops_before_saving() -> frozenset[str]:
    """After `tfckpt cast`, a variable reaches its save op through a Cast."""
    return ops_with(Trait.READS | Trait.ROUTES) | {"Cast"}


def _variable_saved(value: Value, callers: Mapping[Value, Value]) -> Node | None:
    through = _ops_before_saving()
    value = source_of(value, through)
    while value in callers:
        value = source_of(callers[value], through)
    return value.node if has(value.node, Trait.VARIABLE) else None


def saved_by(op: Node, callers: Mapping[Value, Value] | None = None) -> list[Saved]:
    """`callers` gives, for the arguments of the functions that the op lies in, the values that they are called with."""
    first = first_saved(op)
    if len(op.inputs) < first:
        return []
    keys = strings_of(op.inputs[1])
    specs = strings_of(op.inputs[2]) if first == 3 else []
    specs += [""] * (len(keys) - len(specs))
    return [
        Saved(key, parse_slice(spec, op.graph.file, key), _variable_saved(value, callers or {}), value, op)
        for key, spec, value in zip(keys, specs, op.inputs[first:], strict=False)
    ]


def _saved_in_functions(call: Node) -> Iterator[list[Saved]]:
    """TensorFlow 2 saves in a function, which may call others."""
    callers: dict[Value, Value] = {}
    calls, seen = [call], set()
    while calls:
        call = calls.pop(0)
        if (body := call.callee) is None or body in seen:
            continue
        seen.add(body)
        callers.update(zip(body.arguments, call.inputs, strict=False))
        for node in body.nodes.values():
            if has(node, Trait.SAVES):
                yield saved_by(node, callers)
            calls.append(node)


def each_once(shards: list[list[Saved]]) -> list[Saved]:
    """Several savers may write the same tensor."""
    first: dict[tuple[str, Slice | None], Saved] = {}
    for saved in chain.from_iterable(shards):
        first.setdefault((saved.key, saved.slice), saved)
    return list(first.values())


def saved_shards(graph: Graph, saver: Saver | None) -> list[list[Saved]]:
    """What each save op of the graph's saver writes."""
    ops = save_ops(graph, saver)
    if not ops and saver is not None and saver.save in graph.nodes:
        return list(_saved_in_functions(graph.nodes[saver.save]))
    return [saved_by(op) for op in ops]
