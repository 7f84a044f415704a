"""`--const`: the constants that the user gives to a resize, and those that a refusal offers."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from tfckpt import _names
from tfckpt._edit.draft import VARIABLES_ONLY
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._edit.resize.patch.graph_def import full_name
from tfckpt._graph.graph import Graph, Node, split_name
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.ops.symbols import Pin
from tfckpt._lazy import Array, np
from tfckpt.errors import EditError, NotFoundError

_MOST_OFFERS, _MOST_SHOWN = 4, 16
#: The inputs that say which axis an op works on, and so hold no size.
_AXES = ("axis", "perm", "reduction_indices", "split_dim", "dim", "dimension")


def _namesakes(graph: Graph, name: str) -> list[Node]:
    """The constants that a name may mean. Those in functions go by `function>name`, or by their own name."""
    if name in graph.nodes:
        found = [graph.nodes[name]]
    else:
        own = ((function, name.removeprefix(f"{function.name}>")) for function in graph.functions.values())
        found = [function.nodes[local] for function, local in own if local in function.nodes]
    return [node for node in found if node.op == "Const" and node.outputs]


def _values_of(constant: Node) -> Array:
    return np.asarray(constant.outputs[0].constant())


def _all_alike(constants: list[Node]) -> bool:
    return all(np.array_equal(_values_of(node), _values_of(constants[0])) for node in constants[1:])


def given_constants(trace: Trace, const: Mapping[str, object]) -> dict[Node, Array]:
    found, file = {}, trace.graph.file
    for text, values in const.items():
        name = split_name(text)[0]
        nodes = [node for node in _namesakes(trace.graph, name) if node in trace.order]
        if not nodes:
            names = dict.fromkeys(node.name for node in trace.order if node.op == "Const")
            raise NotFoundError(f"has no Const node {name!r}{_names.suggest(name, names)}", file=file)
        if not _all_alike(nodes):
            choices = _names.quoted(map(full_name, nodes))
            raise EditError(f"has constants called {name!r} with different values; choose from {choices}", file=file)
        dtype = _values_of(nodes[0]).dtype
        try:
            new = np.asarray(values).astype(dtype, casting="same_kind" if dtype.kind in "if" else "unsafe")
        except (TypeError, ValueError):
            raise EditError(f"the constant {name!r} holds {dtype} values, not {values!r}", file=file) from None
        found[min(nodes, key=trace.rank)] = new.ravel()  # its twins get the values if they stand in the way
    return found


def constants_behind(node: Node) -> dict[Node, Array]:
    """The constants that may hold a size for the node."""
    signature = signature_of(node.op)
    inputs = list(node.inputs)
    if signature and len(signature.inputs) == len(inputs):
        inputs = [value for value, kind in zip(inputs, signature.inputs, strict=True) if kind.name not in _AXES]
    sources = [node, *(value.node for value in (inputs[:-1] if node.op == "ConcatV2" else inputs))]
    for source in sources[1:]:  # a shape may be put together from constants; a concatenation ends with its axis
        pieces = {"Pack": source.inputs, "ConcatV2": source.inputs[:-1]}.get(source.op, [])
        sources += [piece.node for piece in pieces]
    values = {source: source.outputs[0].constant() for source in sources if source.outputs}
    return {s: array for s, array in values.items() if array is not None and (array.dtype.kind == "i" or s is node)}


def twins_behind(node: Node, given: Mapping[Node, Array]) -> dict[Node, Array]:
    """TensorFlow 2 traces a layer into several functions. A constant that is given for one is meant for them all."""

    def is_twin(constant: Node, values: Array, other: Node) -> bool:
        short, long = sorted((f"/{constant.name}", f"/{other.name}"), key=len)
        elsewhere = constant not in given and constant.graph is not other.graph and bool(other.graph.name)
        return elsewhere and long.endswith(short) and np.array_equal(values, _values_of(other))

    behind = constants_behind(node).items()
    return {twin: new for twin, values in behind for other, new in given.items() if is_twin(twin, values, other)}


def option_for(constant: Node, values: Array, name: str = "") -> str:
    return f"{name or full_name(constant)}={','.join(map(str, values.flat)) if values.size <= _MOST_SHOWN else 'V,...'}"


def _offer(constant: Node, values: Array) -> str:
    """By its own name, if that leads back to it."""
    others = [node for graph in constant.graph.functions.values() if (node := graph.nodes.get(constant.name))]
    plain = bool(constant.scope) and all(node.op == "Const" for node in others) and _all_alike(others)
    return f"--const {shlex.quote(option_for(constant, values, constant.name if plain else ''))}"


def refusal(name: str, pin: Pin, is_input: bool) -> EditError:
    node = pin.node
    offers = [_offer(*pair) for pair in list(constants_behind(node).items())[:_MOST_OFFERS]]
    ways = [f"give new values in place of these: {' '.join(offers)}"] if offers else []
    ways += [] if is_input else [VARIABLES_ONLY]
    lines = [f"cannot be resized: node {full_name(node)!r} ({node.op}) {pin.why}. Nothing was written."]
    lines += ["\nor ".join(ways)] if ways else []
    lines += [] if offers or is_input else ["(--const NODE=V,... sets a constant, where one holds the size)"]
    return EditError("\n".join(lines), file=node.graph.file, tensor=name)
