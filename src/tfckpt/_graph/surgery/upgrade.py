"""Turning a V1 saver into a V2 one. V1's restore ops cannot read the V2 files that tfckpt writes."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, attr, port
from tfckpt._graph.saver import SAVE_OPS, strings_of
from tfckpt._graph.surgery.references import edit_records, remove_nodes
from tfckpt._graph.surgery.savers import add_node, set_strings
from tfckpt._proto import Message
from tfckpt._tensors.dtypes import STRING

_V1_OPS = ("Save", "SaveSlices", "Restore", "RestoreSlice")
_V2 = 2


def _set_v2(graph: Graph, node: Message, prefix: str, lists: tuple[list[str], list[str]], types: list[int]) -> None:
    """Give the op its V2 form, but for a save op's tensors. The old list constants are left to be removed."""
    node.op = "SaveV2" if node.op.startswith("Save") else "RestoreV2"
    constants = [add_node(graph, f"{node.name}/{name}", node) for name in ("keys", "slices")]
    for constant, values in zip(constants, lists, strict=True):
        set_strings(constant, values)
    node.input[:] = [prefix, *(constant.name for constant in constants)]
    for name in ("T", "dt", "preferred_shard"):
        node.attr.pop(name, None)
    node.attr["dtypes"].list.type[:] = types


def _lists(old: Graph, name: str) -> tuple[list[str], list[str]]:
    inputs = old.inputs(name)
    keys = strings_of(old, inputs[1].node)
    return keys, strings_of(old, inputs[2].node) if "Slice" in old.op(name) else [""] * len(keys)


def _become(node: Message, op: str, inputs: list[str]) -> None:
    node.op = op
    node.input[:] = inputs
    for name in [name for name in node.attr if not name.startswith("_")]:
        del node.attr[name]


def _upgrade_saves(old: Graph, graph: Graph, names: list[str], prefix: str) -> None:
    """The shards of one save become a single op, since V2 shards would need a merge."""
    lists = [_lists(old, name) for name in names]
    types = [dtype for name in names for dtype in attr(old.nodes[name], "T").list.type]
    inputs = [text for name in names for text in old.nodes[name].input[SAVE_OPS[old.op(name)] :]]
    first = graph.nodes[names[0]]
    _set_v2(
        graph, first, prefix, ([k for keys, _ in lists for k in keys], [s for _, specs in lists for s in specs]), types
    )
    first.input.extend(sorted(inputs, key=lambda text: text.startswith("^")))
    for name in names[1:]:
        _become(graph.nodes[name], "NoOp", [])


def with_v2_saver(old: Graph) -> Graph:
    """The graph itself if it has no V1 ops, otherwise an upgraded copy."""
    names = [
        n for n, node in old.nodes.items() if node.op in _V1_OPS and len(old.inputs(n)) >= 2 + ("Slice" in node.op)
    ]
    if not names:
        return old
    graph, saves = old.copy(), dict[tuple[str, str], list[str]]()
    for name in names:
        path = old.nodes[name].input[0]
        sharded = old.op(port(path).node) == "ShardedFilename"
        prefix = old.nodes[port(path).node].input[0] if sharded else path
        if old.op(name).startswith("Save"):
            saves.setdefault((prefix, "" if sharded else name), []).append(name)
        else:
            _set_v2(graph, graph.nodes[name], prefix, _lists(old, name), [attr(old.nodes[name], "dt").type])
    for (prefix, _), shards in saves.items():
        _upgrade_saves(old, graph, shards, prefix)
    for name, node in old.nodes.items():
        if node.op == "ShardedFilespec":  # a sharded save returned a pattern; now it returns the prefix
            _become(graph.nodes[name], "Identity", [node.input[0], *(text for text in node.input if text[:1] == "^")])
            graph.nodes[name].attr["T"].type = STRING.enum
    lists = {source.node for name in names for source in old.inputs(name)[1 : 2 + ("Slice" in old.op(name))]}
    remove_nodes(graph, {name for name in lists & old.uses.keys() if all(use.node in names for use in old.uses[name])})
    if graph.meta.HasField("saver_def"):
        _mark_v2(graph.meta.saver_def)
    edit_records(graph, _mark_v2)
    return Graph(graph.kind, graph.root, graph.file, graph.meta_index)


def _mark_v2(record: Message) -> bool:
    if record.DESCRIPTOR.name == "SaverDef":
        record.version, record.sharded = _V2, False
    return True
