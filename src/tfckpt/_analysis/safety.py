"""Which nodes could do more than compute: write files, read other files, use the network or call Python.

Reading a file is allowed, as vocabularies need it, but only where its path can be traced to feeds and constants. It
must be no URL, which TensorFlow opens through the same ops, and a constant must name one of the model's own files.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import TypeAlias

from tfckpt import _names
from tfckpt._graph.attributes import Template
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, inner_nodes, nested_graphs
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.unsafe import RISKS, WRITES, Risk, risk_of
from tfckpt._graph.walks import grouped, reach
from tfckpt.errors import Error

#: Ops whose strings are among those of their input 0, besides those that pass, route or read a value.
_PICKS_FROM_FIRST = re.compile(
    r"Reshape|Squeeze|ExpandDims|(Strided)?Slice|Gather(V2)?|Unpack|Tile|RandomShuffle|PlaceholderWithDefault"
    r"|MatchingFiles|QueueDequeue\w*|(Shuffle|ShuffleAndRepeat|Repeat|Options|Prefetch|Shard|Take|Skip)Dataset(V\d)?"
    r"|MatchingFilesDataset"
)
_PICKS_FROM_ANY = ("Pack", "Merge", "IdentityN", "TensorSliceDataset", "TensorDataset")
_QUEUE = re.compile(r"((Padding)?FIFO|RandomShuffle)Queue(V2)?")
#: Ops that use a queue or a variable without putting anything into it.
_ONLY_LOOKS = re.compile(r"ReadVariableOp|\w+Initialized(Op)?|Queue(Dequeue|Close|Size)\w*|ReaderRead(UpTo)?(V2)?")
_MAPS = re.compile(r"(FlatMap|(Parallel)?Map|(Parallel)?Interleave)Dataset(V\d)?")
_COMPUTED = "reads a computed path that could be a URL or any file"
_OUTSIDE = "outside the model's folder"

#: Whether the graph may read a path, given whether that is a pattern.
MayRead: TypeAlias = Callable[[str, bool], bool]


def is_url(path: bytes) -> bool:
    return (b"://" in path and not path.startswith(b"file://")) or path.startswith((b"\\\\", b"//"))


def _is_holder(node: Node) -> bool:
    return has(node, Trait.VARIABLE) or bool(_QUEUE.fullmatch(node.op))


def _fills(node: Node) -> bool:
    return has(node, Trait.ASSIGNS) or node.op.startswith("QueueEnqueue")


def _stated_paths(node: Node, attributes: Iterable[str]) -> list[bytes] | None:
    """The paths in these attributes. None where the caller of a function is to fill one in."""
    paths = []
    for name in attributes:
        stated = node.attrs.get(name)
        if isinstance(stated, Template):
            return None
        for item in stated if type(stated) is tuple else [stated]:
            if isinstance(item, str) and item and not re.fullmatch(RISKS[node.op].no_file, item, re.DOTALL):
                paths.append(_names.encode(item))
    return paths


def _constant_strings(value: Value) -> list[bytes] | None:
    try:
        array = value.constant()
    except Error:
        return None
    if array is None or array.dtype != object:
        return None
    return list(array.flat[:1] if not any(array.strides) else array.flat)  # one value may stand for billions


def _run_by(nodes: Collection[Node]) -> list[Graph]:
    """The graphs that the nodes run. A SymbolicGradient may run any function that the file names as a gradient."""
    bodies = nested_graphs(nodes)
    for node in (*nodes, *(inner for body in bodies for inner in body.nodes.values())):
        if node.op == "SymbolicGradient":
            return list(dict.fromkeys([*bodies, *node.graph.functions.values()]))
    return bodies


class Safety:
    def __init__(self, graph: Graph, restored: Collection[Node] = (), may_read: MayRead = lambda *_: True) -> None:
        """`restored` are the variables whose values come from the checkpoint."""
        self.graph, self._restored, self._may_read = graph, restored, may_read
        self._bodies = _run_by(graph.nodes.values())
        #: The graph's nodes whose values end up as paths.
        self.paths: set[Node] = set()
        #: For each constant that holds a path to read, the ops that read it.
        self.readers: dict[Node, list[Node]] = {}
        found = {node: hazard for node in self._every_node() if (hazard := self._hazard(node))}
        # The constant is the hazard and not its reader, since it may be a mere default that the user feeds past.
        found |= {node: hazard for node in self.readers if (hazard := self._outside(node))}
        inside = {node.graph: hazard for node, hazard in reversed(found.items()) if node.graph is not graph}
        #: For each unsafe node of the graph, a phrase such as `WriteFile, which writes files`.
        self.hazards: dict[Node, str] = {}
        for node in graph.nodes.values():
            if node in found:
                self.hazards[node] = found[node] + self._written_out_from(node)
            elif inside and (unsafe := [body for body in _run_by([node]) if body in inside]):
                self.hazards[node] = f"{inside[unsafe[0]]}, in the function {unsafe[0].name!r}"

    def _first_outside(self, paths: Iterable[bytes], reader: Node) -> str | None:
        texts = (os.fsdecode(path) for path in paths if path and not is_url(path))
        return next((text for text in texts if not self._may_read(text, RISKS[reader.op].reads_pattern)), None)

    def _outside(self, constant: Node) -> str | None:
        for reader in self.readers[constant]:
            if path := self._first_outside(_constant_strings(constant.outputs[0]) or (), reader):
                return f"the path {path!r}, {_OUTSIDE}, which {reader.name!r} ({reader.op}) reads"
        return None

    def _written_out_from(self, node: Node) -> str:
        function = self._functions_by_origin.get(id(node.origin))
        return f", in the function {function!r}" if function else ""

    @cached_property
    def _functions_by_origin(self) -> dict[int, str]:
        functions = self.graph.functions.items()
        return {id(node.origin): name for name, body in functions for node in body.nodes.values() if risk_of(node.op)}

    def _hazard(self, node: Node) -> str | None:
        risk = risk_of(node.op)
        if risk and (reason := risk.always or self._by_arguments(node, risk)):
            return f"{node.op}, which {reason}"
        for function in node.functions():  # an op may be given where a function is expected
            if risk := risk_of(function.name):
                return f"{function.name}, which {risk.always or 'uses files'}"
        return None

    def _by_arguments(self, node: Node, risk: Risk) -> str | None:
        """Why an op is unsafe that is harmless unless it is told otherwise."""
        written = self._paths(node, risk.write_inputs, risk.write_attributes, is_read=False)
        if written is None or any(written):
            return WRITES
        read = self._paths(node, risk.read_inputs, risk.read_attributes, is_read=True)
        if read is None:
            return _COMPUTED
        if any(map(is_url, read)):
            return "reads a URL"
        path = self._first_outside(_stated_paths(node, risk.read_attributes) or (), node)
        return f"reads {path!r}, {_OUTSIDE}" if path else None

    def _paths(self, node: Node, slots: Iterable[int], attributes: Iterable[str], is_read: bool) -> list[bytes] | None:
        """The paths that these inputs and attributes may hold, besides fed ones. None if that cannot be told."""
        paths = _stated_paths(node, attributes)
        constants = self._constants([node.inputs[slot] for slot in slots if slot < len(node.inputs)], is_read)
        if paths is None or constants is None:
            return None
        for constant in constants:
            if (strings := _constant_strings(constant)) is None:
                return None
            paths += strings
            if is_read:
                self.readers.setdefault(constant.node, []).append(node)
        return paths

    def _constants(self, values: list[Value], may_be_fed: bool) -> list[Value] | None:
        """The constants that these values' strings come from, or None if that cannot be told."""

        def earlier(value: Value | None) -> Iterable[Value | None]:
            if value is None or value.node.op == "Const":
                return ()
            is_fed = may_be_fed and value.node.graph is self.graph and value.node.op == "Placeholder"
            return () if is_fed else self._origins(value)

        reached: set[Value | None] = reach(values, earlier)
        sources = sorted(filter(None, reached), key=lambda value: value.name)
        self.paths.update(value.node for value in sources if value.node.graph is self.graph)
        return None if None in reached else [value for value in sources if value.node.op == "Const"]

    def _origins(self, value: Value) -> Iterator[Value | None]:
        """The values whose strings this one may hold. None stands for any string."""
        node = value.node
        if node.op == ARGUMENT:
            yield from self._passed_as(value)
        elif node.op in self.graph.functions:
            yield None
        elif node.op == "IdentityN" and value.number < len(node.inputs):
            yield node.inputs[value.number]
        elif node.op in _PICKS_FROM_ANY:
            yield from node.inputs
        elif has(node, Trait.PASSES | Trait.ROUTES | Trait.READS) or _PICKS_FROM_FIRST.fullmatch(node.op):
            yield from node.inputs[:1]
        elif node.graph is self.graph and _is_holder(node) and node not in self._unaccounted:
            for user in node.users:
                if _fills(user):
                    yield from user.inputs[1:]
                elif not _only_looks(user, node):
                    yield None
        else:
            yield None

    @cached_property
    def _unaccounted(self) -> set[Node]:
        """Holders that the checkpoint fills, or that another node can reach by their shared name."""
        sharing = defaultdict(list)
        for node in self._every_node():
            if _is_holder(node):
                if isinstance(node.attrs.get("shared_name"), Template):  # it could be any
                    return set(self.graph.nodes.values())
                sharing[str(node.attrs.get("shared_name") or node.name)].append(node)
        return {node for nodes in sharing.values() if len(nodes) > 1 for node in nodes} | set(self._restored)

    def _every_node(self) -> Iterator[Node]:
        return (node for graph in (self.graph, *self._bodies) for node in graph.nodes.values())

    def _passed_as(self, argument: Value) -> Iterator[Value | None]:
        body = argument.node.graph
        if body not in self._callers:
            yield None
        position = body.arguments.index(argument)
        for caller in self._callers.get(body, ()):
            if caller.callee is body and position < len(caller.inputs):
                yield caller.inputs[position]
            elif _MAPS.fullmatch(caller.op) and type(captured := caller.attrs.get("Targuments", ())) is tuple:
                yield from caller.inputs[: 1 + len(captured)]
            else:
                yield None

    @cached_property
    def _callers(self) -> dict[Graph, list[Node]]:
        return grouped(self._every_node(), lambda node: node.bodies)


def _only_looks(user: Node, holder: Node) -> bool:
    if user.callee is not None:
        return not any(_fills(node) or has(node, Trait.CHANGES_VARIABLE) for node in inner_nodes([user]))
    return bool(_ONLY_LOOKS.fullmatch(user.op)) or (user.op == "Identity" and holder.op in ("Variable", "VariableV2"))
