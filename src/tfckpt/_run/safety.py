"""Which nodes could do more than compute: write files, use the network or call Python.

Reading a local file is allowed, as vocabularies need it. TensorFlow opens URLs through the same ops, so
a read is allowed only where its path can be traced to constants or feeds that are no URLs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property

from tfckpt._graph.functions import CALL_OPS, Library, mentioned
from tfckpt._graph.graph import VARIABLE_OPS, Graph, attr
from tfckpt._graph.saver import saved_tensors
from tfckpt._proto import Message
from tfckpt._tensors.constants import to_array
from tfckpt._tensors.dtypes import STRING
from tfckpt.errors import Error

_WRITES = "writes files"
_UNSAFE = {
    _WRITES: r"WriteFile|Save(V2|Slices)?|MergeV2Checkpoints|CreateSummary\w+Writer|Write\w*Summary|ImportEvent"
    r"|\w*DatasetToTFRecord|SaveDataset(V\d)?|SnapshotDataset(V\d)?|DistributedSave|DumpTensor|\w*SqlDataset"
    r"|CalibrationStatisticsSaver|StoreMinibatchStatisticsInFdo|\w*LMDB\w+",
    "uses the network": r"(Try)?Rpc\w*|DataServiceDataset\w*|RegisterDataset\w*|RemoteCall|RemoteFused\w+|IO>.*"
    r"|_?(Host)?(Send|Recv)|Collective\w+|Gcs\w+|\w*BigQuery\w+|Bigtable\w+|(Kafka|Kinesis|Ignite)\w+"
    r"|FileSystemSetConfiguration|WorkerHeartbeat",
    "calls Python": r"\w*PyFunc\w*|GeneratorDataset",
    "runs a program that cannot be inspected": r"DatasetFromGraph|DeserializeIterator|XlaCustomCall\w*|\w*Mlir\w*",
    "ends the process": r"Abort",
}
#: Ops that open the path at their input 0.
_READER = re.compile(
    r"ReadFile|MatchingFiles|\w*(MatchingFiles|TextLine|TFRecord|FixedLengthRecord|CSV|Load|SnapshotChunks?)Dataset\w*"
    r"|SnapshotDatasetReader|\w*Restore(V2|Slice)?|LoadAndRemapMatrix"
)
_PATH_SLOTS = {
    "GenerateVocabRemapping": (0, 1),
    **dict.fromkeys(("InitializeTableFromTextFile", "InitializeTableFromTextFileV2"), (1,)),
    **dict.fromkeys(("ReaderRead", "ReaderReadV2", "ReaderReadUpTo", "ReaderReadUpToV2"), (1,)),
}
_PATH_ATTRS = ("vocab_file", "file_pattern", "filename", "memory_region_name")
#: Ops whose strings are among those of their input 0, and ops that may take them from any input.
_FIRST = re.compile(
    r"Identity|Reshape|Squeeze|ExpandDims|(Strided)?Slice|Gather(V2)?|Unpack|Enter|Switch|Exit|NextIteration|Tile"
    r"|RandomShuffle|ReadVariableOp|PlaceholderWithDefault|MatchingFiles|EnsureShape|QueueDequeue\w*"
    r"|(Shuffle|ShuffleAndRepeat|Repeat|Options|Prefetch|Shard|Take|Skip|MatchingFiles)Dataset(V\d)?"
)
_ANY = ("Pack", "Merge", "IdentityN", "TensorSliceDataset", "TensorDataset")
_HOLDER = re.compile(r"(Padding)?FIFOQueue(V2)?|RandomShuffleQueue(V2)?|" + "|".join(VARIABLE_OPS))
_FILLS = re.compile(r"Assign(VariableOp)?|QueueEnqueue\w*")
_LOOKS = re.compile(r"ReadVariableOp|\w+Initialized(Op)?|Queue(Dequeue|Close|Size)\w*|ReaderRead\w*")
_MAPS = re.compile(r"(FlatMap|(Parallel)?Map|(Parallel)?Interleave)Dataset(V\d)?")
_TOP = ""


def is_url(path: bytes) -> bool:
    return (b"://" in path and not path.startswith(b"file://")) or path.startswith((b"\\\\", b"//"))


@cache
def _always(op: str) -> str | None:
    return next((reason for reason, ops in _UNSAFE.items() if re.fullmatch(ops, op)), None)


@cache
def _path_slots(op: str) -> tuple[int, ...]:
    return _PATH_SLOTS.get(op, (0,) if _READER.fullmatch(op) else ())


def _data_inputs(node: Message) -> list[str]:
    return [text.partition(":")[0] for text in node.input if not text.startswith("^")]


class Safety:
    """A *place* is a node or argument within a scope, which is a function's name or _TOP."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._library = graph, Library(graph)
        self._scopes = {name: {n.name: n for n in function.node_def} for name, function in graph.functions.items()}
        self._scopes[_TOP] = graph.nodes
        #: The graph's nodes whose values end up as paths.
        self.paths: set[str] = set()
        inside = {name: self._first_hazard(name, function.node_def) for name, function in graph.functions.items()}
        #: For each unsafe node of the graph, a phrase such as `WriteFile, which writes files`.
        self.hazards: dict[str, str] = {}
        for name, node in graph.nodes.items():
            called = (f"{inside[f]}, in the function {f!r}" for f in self._library.functions([node]) if inside[f])
            if hazard := self._first_hazard(_TOP, [node]) or next(called, None):
                self.hazards[name] = hazard

    def _first_hazard(self, scope: str, nodes: Iterable[Message]) -> str | None:
        for node in nodes:
            if reason := _always(node.op) or self._conditional(scope, node):
                return f"{node.op}, which {reason}"
            for op in mentioned(self.graph, node)[1:]:  # an op may be given where a function is expected
                if op not in self.graph.functions and (_always(op) or _path_slots(op)):
                    return f"{op}, which {_always(op) or 'reads files'}"
        return None

    def _conditional(self, scope: str, node: Message) -> str | None:
        """Ops that are harmless unless they are told otherwise."""
        op, inputs = node.op, _data_inputs(node)
        if op.startswith("Debug") and (attr(node, "debug_urls").list.s or attr(node, "debug_urls").placeholder):
            return "writes files or uses the network"
        if op == "PrintV2" and "output_stream" in node.attr:
            return None if re.fullmatch(rb"std(out|err)|log\(\w+\)", node.attr["output_stream"].s) else _WRITES
        if op.startswith("CacheDataset"):
            names = self._strings([(scope, name) for name in inputs[1:2]], fed=False)
            return _WRITES if names is None or any(names) else None
        stated = [node.attr[key] for key in _PATH_ATTRS if key in node.attr]
        slots = _path_slots(op)
        paths = self._strings([(scope, inputs[slot]) for slot in slots if slot < len(inputs)]) if slots else []
        if paths is None or any(value.placeholder for value in stated):
            return "reads a computed path that could be a URL"
        return "reads a URL" if any(map(is_url, [*paths, *(value.s for value in stated)])) else None

    def _strings(self, places: list[tuple[str, str]], fed: bool = True) -> list[bytes] | None:
        """The constants that these places' strings come from, or None if that cannot be told."""
        seen, found = set(places), list[bytes]()
        while places:
            scope, name = places.pop()
            node = self._scopes[scope].get(name)
            if scope == _TOP:
                self.paths.add(name)
            if node is not None and node.op == "Const":
                if (values := self._constant(node)) is None:
                    return None
                found += values
            elif not (fed and scope == _TOP and node is not None and node.op == "Placeholder"):
                origins = list(self._arguments(scope, name) if node is None else self._origins(scope, node))
                if None in origins:
                    return None
                places += [place for place in origins if place is not None and place not in seen]
                seen.update(places)
        return found

    @staticmethod
    def _constant(node: Message) -> list[bytes] | None:
        tensor = attr(node, "value").tensor
        try:
            values = list(to_array(tensor).flat) if tensor.tensor_content else list(tensor.string_val)
        except Error:
            return None
        return values if tensor.dtype == STRING.enum else None

    def _origins(self, scope: str, node: Message) -> Iterator[tuple[str, str] | None]:
        if node.op in self.graph.functions:
            yield None
        elif _FIRST.fullmatch(node.op) or node.op in _ANY:
            yield from ((scope, name) for name in _data_inputs(node)[: None if node.op in _ANY else 1])
        elif scope == _TOP and _HOLDER.fullmatch(node.op) and node.name not in self._unaccounted:
            for use in self.graph.uses[node.name]:
                user = self.graph.nodes[use.node]
                if _FILLS.fullmatch(user.op):
                    yield from ((_TOP, name) for name in _data_inputs(user)[1:])
                elif use.number >= 0 and not self._only_looks(user, node):
                    yield None
        else:
            yield None

    def _only_looks(self, user: Message, holder: Message) -> bool:
        if user.op in CALL_OPS:
            return not any(re.search("Assign|Scatter|Enqueue", op) for op in self._library.run_by([user]))
        return bool(_LOOKS.fullmatch(user.op)) or (user.op == "Identity" and holder.op in ("Variable", "VariableV2"))

    @cached_property
    def _unaccounted(self) -> set[str | None]:
        """Holders that the checkpoint fills, or that another node can reach by their shared name."""
        sharing = defaultdict(list)
        for scope, nodes in self._scopes.items():
            for name, node in nodes.items():
                if _HOLDER.fullmatch(node.op):
                    sharing[attr(node, "shared_name").s or name.encode()].append(name if scope == _TOP else None)
        shared = {name for names in sharing.values() if len(names) > 1 for name in names}
        return shared | {saved.variable for saved in saved_tensors(self.graph) if saved.op}

    def _arguments(self, scope: str, name: str) -> Iterator[tuple[str, str] | None]:
        names = [arg.name for arg in self.graph.functions[scope].signature.input_arg] if scope != _TOP else []
        for outer, caller in self._callers[scope] if name in names else ():
            inputs, position = _data_inputs(caller), names.index(name)
            if (caller.op in CALL_OPS or caller.op == scope) and position < len(inputs):
                yield outer, inputs[position]
            elif _MAPS.fullmatch(caller.op):
                yield from ((outer, n) for n in inputs[: 1 + len(attr(caller, "Targuments").list.type)])
            else:
                yield None

    @cached_property
    def _callers(self) -> dict[str, list[tuple[str, Message]]]:
        callers = defaultdict(list)
        live = {_TOP, *self._library.functions(self.graph.nodes.values())}
        for scope in live:
            for node in self._scopes[scope].values():
                for name in mentioned(self.graph, node):
                    callers[name].append((scope, node))
        return callers
