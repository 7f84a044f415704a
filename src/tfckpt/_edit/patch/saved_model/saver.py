"""Taking keys out of the functions that save and restore a TF2 SavedModel. TensorFlow Serving restores with them."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt._edit.patch.removal import shorten_savers
from tfckpt._edit.patch.saved_model import functions
from tfckpt._graph.graph import ARGUMENT, Node
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.walks import reach
from tfckpt._writers.editable import Editable
from tfckpt._writers.savers import saver_calls
from tfckpt.errors import EditError


def _computed_from(seeds: Iterable[Node], spared: list[Node]) -> set[Node]:
    """The seeds and the nodes that use their values. Save ops and the `spared` calls only lose an input."""
    return reach(seeds, lambda node: [user for user in node.users if user.op != "SaveV2" and user not in spared])


def remove_saved(graph: Editable, keys: set[str]) -> set[Node]:
    """Stop saving and restoring the keys. Returns the top level's nodes that must go with their variables."""
    network = graph.network
    calls = saver_calls(network)
    gone = _computed_from((saved.variable for saved in network.saved if saved.key in keys and saved.variable), calls)
    useless = shorten_savers(graph, keys, set())
    for call in calls:
        body = call.callee
        assert body is not None
        kept = [position for position, value in enumerate(call.inputs) if value.node not in gone]
        given = zip(body.arguments, call.inputs, strict=False)
        lost = [argument.node for argument, value in given if value.node in gone]
        inner = _computed_from([*lost, *(node for node in useless if node.graph is body)], [])
        useless -= inner
        if any(has(node, Trait.SAVES) for node in inner) or any(value.node in inner for value in body.results):
            raise EditError(f"its save function would have an empty shard in {body.name!r}", file=network.file)
        function = graph.functions[body.name]
        functions.remove_nodes(function, {node.name for node in inner if node.op != ARGUMENT})
        functions.select_arguments(function, kept)
        functions.select_inputs(graph, call, kept)
    if useless:
        raise EditError("is restored by a function that tfckpt cannot change", file=network.file)
    feeding = {value.node for node in gone for value in node.inputs if has(value.node, Trait.PLACEHOLDER)}
    return gone | {node for node in feeding if gone.issuperset(node.users)}
