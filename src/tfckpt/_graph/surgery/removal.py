"""Taking keys out of a graph's savers, and variables out of the graph with all that depends on them."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._graph.graph import ASSIGN_OPS, CONTROL, Graph, Use, port
from tfckpt._graph.saver import variable_behind
from tfckpt._graph.surgery.references import remove_nodes
from tfckpt._graph.surgery.savers import FIRST_TENSOR, keep_entries, saver_entries
from tfckpt.errors import EditError

#: These take any number of inputs, and can do with fewer.
_LISTS = ("MergeSummary",)


class Removal(NamedTuple):
    graph: Graph
    nodes: set[str]
    signatures: list[str]


def _dependents(graph: Graph, seeds: set[str]) -> set[str]:
    """What cannot run without the seeds.

    Groups such as `init` and `restore_all` only lose one of their assignments. A train op that lost its
    updates would run and do nothing, so it goes.
    """
    gone, queue = set(seeds), list(seeds)
    while queue:
        name = queue.pop()
        for use in graph.uses[name]:
            if use.node not in gone and not _can_do_without(graph, use, gone):
                gone.add(use.node)
                queue.append(use.node)
    return gone


def _can_do_without(graph: Graph, use: Use, gone: set[str]) -> bool:
    kind = graph.op(use.node)
    if kind in _LISTS:
        return any(source.node not in gone for source in graph.inputs(use.node))
    return kind == "SaveV2" or (kind == "NoOp" and _only_sets(graph, use.node))


def _only_sets(graph: Graph, group: str) -> bool:
    """Whether a NoOp groups initializers or restores, rather than steps of training."""
    members = [port(text).node for text in graph.nodes[group].input]
    named = any(word in group.lower() for word in ("init", "restore"))
    initializers = all(graph.op(m) in ASSIGN_OPS and m.endswith("/Assign") for m in members)
    return named or initializers


def _orphans(graph: Graph, gone: set[str], variables: set[str]) -> set[str]:
    """The initial values of the removed variables, and the lists of removed save ops."""
    found: set[str] = set()
    owners = variables | gone
    queue = [source.node for name in gone for source in graph.inputs(name)]
    while queue:
        name = queue.pop()
        scopes = {name[:at] for at, c in enumerate(name) if c == "/"}
        if name in found or name in gone or name not in graph.nodes or scopes.isdisjoint(owners):
            continue
        if variable_behind(graph, name) is None and all(
            use.node in gone or use.node in found for use in graph.uses[name]
        ):
            found.add(name)
            queue += [source.node for source in graph.inputs(name)]
    return found


def remove(old: Graph, keys: set[str], variables: set[str]) -> Removal:
    """Stop saving and restoring `keys`, and remove `variables`. Other variables stay, to be initialised."""
    graph, gone = old.copy(), _dependents(old, variables)
    seeds: set[str] = set()
    for op, entries in saver_entries(old):
        kept = [position for position, entry in enumerate(entries) if entry.key not in keys]
        if old.op(op) == "SaveV2":
            kept = [position for position in kept if old.inputs(op)[FIRST_TENSOR + position].node not in gone]
        else:
            wanted = {CONTROL, *kept}
            seeds |= {use.node for use in old.uses[op] if use.number not in wanted}
        if not kept:
            seeds.add(op)
        elif len(kept) < len(entries):
            keep_entries(graph, op, entries, kept)
    gone = _dependents(old, gone | seeds)
    for name, node in graph.nodes.items():
        if node.op in _LISTS:
            node.attr["N"].i = sum(source.node not in gone for source in old.inputs(name))
    gone |= _orphans(old, gone, variables)
    saver = old.meta.saver_def
    if lost := gone & {port(saver.save_tensor_name).node, saver.restore_op_name}:
        raise EditError(f"its saver would have an empty shard, and lose {min(lost)!r}", file=old.file)
    return Removal(graph, gone, remove_nodes(graph, gone))
