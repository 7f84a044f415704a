"""Taking keys out of a TF1 graph's savers, and variables out of the graph with all that depends on them."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt._graph.graph import MISSING, Node
from tfckpt._graph.ops import Trait, has, variable_behind
from tfckpt._names import scopes
from tfckpt._writers.editable import Editable
from tfckpt._writers.references import remove_nodes
from tfckpt._writers.savers import FIRST_TENSOR, keep_entries, saver_entries
from tfckpt.errors import EditError

#: These take any number of inputs, and can do with fewer.
_LISTS = ("MergeSummary",)


def dependents(seeds: Iterable[Node]) -> set[Node]:
    """The seeds, and what cannot run without them.

    Groups such as `init` and `restore_all` only lose one of their assignments. A train op that lost its
    updates would run and do nothing, so it goes.
    """
    gone = set(seeds)
    queue = list(gone)
    # A group has an edge from each variable, so judge it only once.
    groups: dict[Node, bool] = {}

    def can_stay(node: Node) -> bool:
        if node.op in _LISTS:
            return any(value.node not in gone for value in node.inputs)
        if node.op == "NoOp" and node not in groups:
            groups[node] = _only_sets(node)
        return node.op == "SaveV2" or groups.get(node, False)

    while queue:
        lost = queue.pop()
        for node in (*lost.users, *lost.followers):
            if node not in gone and not can_stay(node):
                gone.add(node)
                queue.append(node)
    return gone


def _only_sets(group: Node) -> bool:
    """Whether a NoOp groups initializers or restores, rather than steps of training."""
    named = any(word in group.name.lower() for word in ("init", "restore"))
    return named or all(has(member, Trait.ASSIGNS) and member.name.endswith("/Assign") for member in group.sources)


def _orphans(gone: set[Node]) -> set[Node]:
    """The initial values of the removed variables, and the lists of removed save ops."""
    found: set[Node] = set()
    owners = {node.name for node in gone}
    queue = [value.node for node in gone for value in node.inputs]
    while queue:
        node = queue.pop()
        if node in found or node in gone or node.op == MISSING or owners.isdisjoint(scopes(node.name)):
            continue
        unused = all(user in gone or user in found for user in (*node.users, *node.followers))
        if unused and variable_behind(node.outputs[0]) is None:
            found.add(node)
            queue += [value.node for value in node.inputs]
    return found


def shorten_savers(graph: Editable, keys: set[str], gone: set[Node]) -> set[Node]:
    """Stop saving and restoring `keys`, and saving the `gone` nodes. Returns the nodes that this leaves useless."""
    useless: set[Node] = set()
    for op, entries in saver_entries(graph.network):
        kept = [position for position, entry in enumerate(entries) if entry.key not in keys]
        if op.op == "SaveV2":
            kept = [position for position in kept if op.inputs[FIRST_TENSOR + position].node not in gone]
        else:
            dropped = (value for value, entry in zip(op.outputs, entries, strict=False) if entry.key in keys)
            useless |= {use.node for value in dropped for use in value.uses}
        if not kept:
            useless.add(op)
        elif len(kept) < len(entries):
            keep_entries(graph, op, entries, kept)
    return useless


def remove(graph: Editable, keys: set[str], nodes: set[Node]) -> tuple[set[str], list[str]]:
    """Stop saving and restoring `keys`, and remove `nodes`. Other variables stay, to be initialised.

    Returns the names of the nodes that went, and of the signatures that went with them.
    """
    network = graph.network
    gone = dependents(nodes)
    gone = dependents(gone | shorten_savers(graph, keys, gone))
    for node in network.graph.nodes.values():
        if node.op in _LISTS:
            graph.set_attribute(node, "N", sum(value.node not in gone for value in node.inputs))
    names = {node.name for node in gone | _orphans(gone)}
    if network.saver and (lost := names & {network.saver.save, network.saver.restore}):
        raise EditError(f"its saver would have an empty shard, and lose {min(lost)!r}", file=network.file)
    return names, remove_nodes(graph, names)
