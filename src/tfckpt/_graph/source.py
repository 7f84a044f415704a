"""Where a graph comes from. A source pickles and costs nothing until its graph is asked for."""

from __future__ import annotations

import re
from functools import cached_property
from itertools import accumulate
from typing import Any

from tfckpt import _proto
from tfckpt._graph.graph import MESSAGES, Graph, Kind
from tfckpt._io import accidents, limits
from tfckpt._io.files import File
from tfckpt._io.wire import shortfall
from tfckpt._proto import Message
from tfckpt.errors import CorruptError, Error, UnsupportedError

_TEXT_START = re.compile(r"\s*(?:#[^\n]*\n\s*)*([a-z_]+)\s*[:{<]")
_TEXT_KINDS: dict[str, Kind] = {
    "node": "graph_def",
    "library": "graph_def",
    "versions": "graph_def",
    "meta_info_def": "meta",
    "graph_def": "meta",
    "saved_model_schema_version": "saved_model",
    "meta_graphs": "saved_model",
}


def _plausible(kind: Kind, root: Message | None) -> bool:
    """Protobuf parses many things as any message, so look for nodes where they belong."""
    if root is None or (kind == "saved_model" and not root.meta_graphs):
        return False
    nodes = Graph(kind, root, None).graph_def.node
    return bool(nodes) and bool(nodes[0].name) and bool(re.fullmatch(r"[\w>.-]+", nodes[0].op))


def _text_kind(content: bytes) -> tuple[Kind, str] | None:
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    start = _TEXT_START.match(content[:4096].decode(encoding, "replace"))
    return (_TEXT_KINDS[start[1]], encoding) if start and start[1] in _TEXT_KINDS else None


def may_be_graph(file: File) -> bool:
    """A cheap test, so that gigabytes of something else are not read to find out."""
    head = file.head(4096)
    return head[:1] in (b"\x08", b"\x0a", b"\x12", b"\x22") or _text_kind(head) is not None


def parse_graph(content: bytes, file: object) -> Graph | None:
    if text := _text_kind(content):
        kind, encoding = text
        root = _proto.try_parse_text(MESSAGES[kind], content.decode(encoding, "replace"), skip_unknown=True)
        return Graph(kind, root, file) if _plausible(kind, root) else None
    for kind, message in MESSAGES.items():
        root = _proto.try_parse(message, content)
        if _plausible(kind, root):
            return Graph(kind, root, file)
    return None


def _too_deep(content: bytes) -> bool:
    from google.protobuf.message import DecodeError

    if _text_kind(content):
        marks = re.sub(rb'"(?:[^"\\\n]|\\.)*+"?|[^"{}<>]+', b"", content)
        return any(depth > limits.NESTING for depth in accumulate(1 if mark in b"{<" else -1 for mark in marks))
    for name in MESSAGES.values():
        try:
            _proto.message_class(name).FromString(content)
        except (DecodeError, RecursionError, UnicodeDecodeError) as error:
            if re.search("depth|nest", str(error), re.IGNORECASE):
                return True
    return False


def _unparsed(file: File, content: bytes) -> Error:
    """Why the content is no graph."""
    if story := accidents.accident(file):
        return CorruptError(story, file=file)
    if _too_deep(content):
        return UnsupportedError(f"has messages nested beyond the limit of {limits.NESTING} levels", file=file)
    story = "is damaged, cut short or not a TensorFlow graph; copy it again"
    if not _text_kind(content):
        with file.open() as reader:
            sample = accidents.sample(reader)
        if sample.all_crlf:
            story = accidents.LINE_ENDS_GROWN
        elif sample.reencoded:
            story = accidents.REENCODED
        elif may_be_graph(file) and (lost := shortfall(content)):
            story = f"is damaged or was cut short, by at least {lost:,} bytes; copy it again"
    return CorruptError(story, file=file)


class GraphSource:
    """A graph file, or with `edited` the bytes of a changed graph that started as that file."""

    def __init__(self, file: File, edited: bytes | None = None) -> None:
        self.file, self.edited = file, edited

    def content(self) -> bytes:
        return self.file.read_all(limits.MESSAGE_BYTES) if self.edited is None else self.edited

    @property
    def is_text(self) -> bool:
        return self.edited is None and _text_kind(self.file.head(4096)) is not None

    @cached_property
    def graph(self) -> Graph:
        content = self.content()
        graph = parse_graph(content, self.file)
        if graph is None:
            raise _unparsed(self.file, content)
        return graph

    def replaced(self, graph: Graph) -> GraphSource:
        return GraphSource(self.file, _proto.serialize(graph.root))

    def __reduce__(self) -> tuple[Any, ...]:
        return GraphSource, (self.file, self.edited)
