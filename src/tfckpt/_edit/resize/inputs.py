"""What a resize of the batch or the length would have to guess. Some of that is refused, and the rest gets a note."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tfckpt._edit.resize.axes.guesses import LEAKS, NUMBER, UNROLLED, guesses
from tfckpt._edit.resize.axes.open_sizes import is_length
from tfckpt._edit.resize.axes.outputs import influential
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._edit.resize.axes.trace import Caution, Trace
from tfckpt._edit.resize.constants import constants_behind
from tfckpt._graph.graph import Node, Value, ancestors, descendants
from tfckpt._graph.network import Network
from tfckpt._graph.ops.symbols import Dim, Pin


def guesses_about(network: Network, trace: Trace, axes: Sequence[tuple[Value, Dim]]) -> list[Caution]:
    """For a change of these axes of the inputs, as far as the outputs depend on it. A loss may change its scale."""
    is_batch: dict[Dim, bool] = {}
    for value, dim in axes:
        axis = (trace.symbolic(value).shape or ()).index(dim)
        if dim.size and (axis == 0 or is_length(value, axis)):
            is_batch.setdefault(dim.root, axis == 0)
    found = [caution for root in is_batch for caution in guesses(trace, root, is_batch[root])]
    if not found:
        return []
    fed = descendants(value.node for value, _ in axes)
    live = ancestors(node for node in fed if any(value.kind == "float" for value in node.outputs))
    in_outputs = influential(network, trace)
    return [item for item in found if item.node in in_outputs and (item.node.graph.name or item.node in live)]


def refuse_other_code(cautions: Iterable[Caution]) -> None:
    """No constant can make up for these."""
    for node, _, why in cautions:
        if why in (LEAKS, UNROLLED):
            raise BlockedError(Pin(node, why))


def refuse_numbers(trace: Trace, cautions: Iterable[Caution], given: Collection[Node]) -> None:
    """A number is no guess once the user has given it, or one that is tied to it."""

    def numbers(constants: Iterable[Node]) -> set[Dim]:
        return {cell.root for node in constants for cell in trace.symbolic(node.outputs[0]).cells or ()}

    decided = numbers(given)
    for node, _, why in cautions:
        constants = constants_behind(node)
        axes = {dim.root for dim in trace.symbolic(node.outputs[0]).shape or () if not dim.root.varies}
        if why == NUMBER and constants.keys().isdisjoint(given) and decided.isdisjoint(numbers(constants) | axes):
            raise BlockedError(Pin(node, f"{why} (give the same value to keep it)"))
