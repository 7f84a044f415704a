"""The source of a TensorFlow graph: a GraphDef, a MetaGraphDef or a SavedModel, in binary or as text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

from tfckpt._readers.source import ModelSource
from tfckpt._readers.tensorflow.meta_graph import MESSAGES, TensorFlowNetwork, choose_meta_graph, remove_stand_ins
from tfckpt._storage import protobuf
from tfckpt._storage.io import damage, limits
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ModelFolder
from tfckpt._storage.io.sniff import text_of
from tfckpt._storage.io.wire import shortfall
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, Error, UnsupportedError

KERAS_METADATA = "keras_metadata.pb"
_TEXT_START = re.compile(r"\s*(?:#[^\n]*\n\s*)*([a-z_]+)\s*[:{<]")
_TEXT_KINDS = {
    "node": "graph_def",
    "library": "graph_def",
    "versions": "graph_def",
    "meta_info_def": "meta",
    "graph_def": "meta",
    "saved_model_schema_version": "saved_model",
    "meta_graphs": "saved_model",
}


def _plausible(kind: str, root: Message | None) -> bool:
    """Protobuf parses many things as any message, so look for nodes where they belong."""
    if root is None or (kind == "saved_model" and not root.meta_graphs):
        return False
    meta = root.meta_graphs[choose_meta_graph(root, None, None)] if kind == "saved_model" else root
    nodes = (root if kind == "graph_def" else meta.graph_def).node
    return bool(nodes) and bool(nodes[0].name) and bool(re.fullmatch(r"[\w>.-]+", nodes[0].op))


def _text_kind(content: bytes) -> str | None:
    start = _TEXT_START.match(text_of(content[:4096]))
    return _TEXT_KINDS.get(start[1]) if start else None


def may_be_graph(file: File) -> bool:
    """A cheap test, so that gigabytes of something else are not read to find out."""
    head = file.head(4096)
    return head[:1] in (b"\x08", b"\x0a", b"\x12", b"\x22") or _text_kind(head) is not None


def parse_graph(content: bytes) -> tuple[str, Message] | None:
    if kind := _text_kind(content):
        root = protobuf.try_parse_text(MESSAGES[kind], text_of(content), skip_unknown=True)
        return (kind, root) if _plausible(kind, root) else None
    for kind, message in MESSAGES.items():
        root = protobuf.try_parse(message, content)
        if _plausible(kind, root):
            return (kind, root)
    return None


def _too_deep(content: bytes) -> bool:
    if _text_kind(content):
        marks = re.sub(rb'"(?:[^"\\\n]|\\.)*+"?|[^"{}<>]+', b"", content)
        return any(depth > limits.NESTING for depth in accumulate(1 if mark in b"{<" else -1 for mark in marks))
    for name in MESSAGES.values():
        try:
            protobuf.message_class(name).FromString(content)
        except protobuf.parse_errors() as error:
            if re.search("depth|nest", str(error), re.IGNORECASE):
                return True
    return False


def _unparsed(file: File, content: bytes) -> Error:
    """Why the content is no graph."""
    if story := damage.accident(file):
        return CorruptError(story, file=file)
    if _too_deep(content):
        return UnsupportedError(f"has messages nested beyond the limit of {limits.NESTING} levels", file=file)
    story = "is damaged, cut short or not a TensorFlow graph; copy it again"
    if not _text_kind(content):
        with file.open() as reader:
            sample = damage.sample(reader)
        if sample.all_crlf:
            story = damage.LINE_ENDS_GROWN
        elif sample.reencoded:
            story = damage.REENCODED
        elif may_be_graph(file) and (lost := shortfall(content)):
            story = f"is damaged or was cut short, by at least {lost:,} bytes; copy it again"
    return CorruptError(story, file=file)


@dataclass(frozen=True, eq=False, repr=False)
class GraphSource(ModelSource):
    """A graph file, or with `edited` the bytes of a changed graph that started as that file."""

    file: File
    edited: bytes | None = None
    #: Which of a SavedModel's graphs is meant. None is the one for inference.
    tags: tuple[str, ...] | None = None
    edited_metadata: bytes | None = None
    follows_edits = True

    def content(self) -> bytes:
        return self.file.read_all(limits.MESSAGE_BYTES) if self.edited is None else self.edited

    @property
    def keras_metadata_file(self) -> File:
        return self.file.parent.child(KERAS_METADATA)

    def keras_metadata(self) -> bytes:
        """The contents of a SavedModel's keras_metadata.pb. They are empty if it has none."""
        if self.edited_metadata is not None:
            return self.edited_metadata
        file = self.keras_metadata_file
        return file.read_all(limits.MESSAGE_BYTES) if file.is_file() else b""

    @property
    def is_text(self) -> bool:
        return self.edited is None and _text_kind(self.file.head(4096)) is not None

    @cached_property
    def network(self) -> TensorFlowNetwork:
        content = self.content()
        parsed = parse_graph(content)
        if parsed is None:
            raise _unparsed(self.file, content)
        kind, root = parsed
        chosen = choose_meta_graph(root, self.tags, self.file) if kind == "saved_model" else None
        if chosen is not None:
            remove_stand_ins(root.meta_graphs[chosen])
        return TensorFlowNetwork(kind, root, self.file, chosen)

    def network_for(self, data: Mapping[str, Data]) -> TensorFlowNetwork:
        return self.network

    def folder(self, origin: File | None) -> ModelFolder:
        return ModelFolder(self.file, origin)

    def with_root(self, root: Message) -> Self:
        """The source of a changed copy of the file's message."""
        return replace(self, edited=protobuf.serialize(root))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.edited, self.tags, self.edited_metadata)  # without the graph
