"""`--const`: the constants that the user gives to a resize, and those that a refusal offers."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt import _names
from tfckpt._analysis.axes.trace import Trace
from tfckpt._edit.draft import VARIABLES_ONLY
from tfckpt._ir.graph import Node, split_name
from tfckpt._lazy import Array, np
from tfckpt._ops.symbols import Pin
from tfckpt._patch.resize import full_name
from tfckpt.errors import EditError, NotFoundError

_MOST_OFFERS, _MOST_SHOWN = 4, 16


def given_constants(trace: Trace, const: Mapping[str, object]) -> dict[Node, Array]:
    constants = {full_name(node): node for node in trace.order if node.op == "Const"} if const else {}
    found = {}
    for text, values in const.items():
        name, file = split_name(text)[0], trace.graph.file
        old = constants[name].outputs[0].constant() if name in constants else None
        if old is None:
            raise NotFoundError(f"has no Const node {name!r}{_names.suggest(name, constants)}", file=file)
        try:
            new = np.asarray(values).astype(old.dtype, casting="same_kind" if old.dtype.kind in "if" else "unsafe")
        except (TypeError, ValueError):
            raise EditError(f"the constant {name!r} holds {old.dtype} values, not {values!r}", file=file) from None
        found[constants[name]] = new.ravel()
    return found


def constants_behind(node: Node) -> dict[Node, Array]:
    """The constants that may hold a size for the node."""
    sources = [node, *(value.node for value in node.inputs)]
    for source in sources[1:]:  # a shape may be put together from constants; a concatenation ends with its axis
        pieces = {"Pack": source.inputs, "ConcatV2": source.inputs[:-1]}.get(source.op, [])
        sources += [piece.node for piece in pieces]
    values = {source: source.outputs[0].constant() for source in sources if source.outputs}
    return {s: array for s, array in values.items() if array is not None and (array.dtype.kind == "i" or s is node)}


def option_for(constant: Node, values: Array) -> str:
    return f"{full_name(constant)}={','.join(map(str, values.flat)) if values.size <= _MOST_SHOWN else 'V,...'}"


def refusal(name: str, pin: Pin, is_input: bool) -> EditError:
    node = pin.node
    offers = [f"--const {option_for(*pair)}" for pair in constants_behind(node).items()][:_MOST_OFFERS]
    ways = [f"give new values in place of these: {' '.join(offers)}"] if offers else []
    ways += [] if is_input else [VARIABLES_ONLY]
    lines = [f"cannot be resized: node {full_name(node)!r} ({node.op}) {pin.why}. Nothing was written."]
    lines += ["\nor ".join(ways)] if ways else []
    lines += [] if offers else ["(--const NODE=V,... sets a constant, where one holds the size)"]
    return EditError("\n".join(lines), file=node.graph.file, tensor=name)
