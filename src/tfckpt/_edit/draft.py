"""An edit in the making: what all edits do before and after their own work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from tfckpt._edit.patch.saved_model.keras_metadata import KerasMetadata
from tfckpt._model.checkpoint import Change, Checkpoint
from tfckpt._model.files.read import Source, contents_of
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data, Forwarded, InMemory, by_key
from tfckpt._storage.tensors.partitioned import Partitioned, partition
from tfckpt._writers.editable import Editable
from tfckpt._writers.upgrade import with_v2_saver
from tfckpt.errors import EditError

VARIABLES_ONLY = "pass --no-graph (no_graph=True) to write the variables alone, for a model that you build in code"


class Replaced(Forwarded):
    """Other values in a tensor's place in the file."""

    def __init__(self, values: Data, old: Data) -> None:
        super().__init__(values)
        self._position = old.position

    @property
    def position(self) -> tuple[str, int]:
        return self._position


class Draft:
    def __init__(self, source: Source, no_graph: bool) -> None:
        self.old = old = contents_of(source)
        self.data = dict(old.data)
        self.changes: list[Change] = []
        self.files: list[File] = list(old.files)
        self.no_graph = no_graph
        self._graph: Editable | None = None
        self._metadata: KerasMetadata | None = None
        #: For each key whose variable gets another name of its own: that name.
        self.variable_names: dict[str, str] = {}
        #: The result's source. An edit that changes a Keras config puts the new one here.
        self.source = None if no_graph else old.source
        self._format = old.format
        if old.format == "frozen_graph":
            advice = "To keep the graph, `convert` it to a checkpoint, edit that, and `freeze` it"
            self._leave_graph(f"is a frozen graph; the result holds its constants alone. {advice}")
        elif old.source and not old.source.follows_edits:
            cause = "is in a format that tfckpt only reads; the result holds its tensors alone"
            if any(data.stored_as for data in old.data.values()):
                cause += ", as their real values"
            self._leave_graph(f"{cause}. For a whole model, `export` it to a .keras file first, and edit that")
        elif old.why_no_graph and not no_graph and not old.changes:
            self.note(str(old.origin), f"is edited without a graph: {' '.join(old.why_no_graph.splitlines())}")

    def _leave_graph(self, why: str) -> None:
        self.source, self._format = None, "bundle"
        self.note(str(self.old.origin), why)

    def graphs(self) -> list[Editable]:
        """A copy of each graph that must follow the edit, the one for inference first. They become the result's."""
        if not isinstance(self.source, GraphSource):
            return []
        if self.source.network.traced and self.old.format != "saved_model":  # the user named the variables alone
            self.source = None
            return []
        network = with_v2_saver(self.source.network)
        if network.traced and len(network.all_tags) > 1:
            cause = f"is a TF2 SavedModel with several graphs, which share one set of objects; {VARIABLES_ONLY}"
            raise EditError(cause, file=self.old.origin)
        if self.old.moved_keys:
            cause = "has variables that were saved later than its graph, under other keys"
            cure = f"Load it and save it again in TensorFlow, or {VARIABLES_ONLY}"
            raise EditError(f"{cause}. {cure}", file=self.old.origin)
        self._graph = first = Editable(network)
        return [first, *(Editable(other, first.root) for other in network.every_graph()[1:])]

    def keras_metadata(self, graph: Editable) -> KerasMetadata:
        """A copy of what Keras 2 keeps in a SavedModel. It becomes the result's."""
        assert isinstance(self.source, GraphSource)
        if self._metadata is None:
            self._metadata = KerasMetadata(graph, self.source)
        return self._metadata

    @contextmanager
    def naming_file(self) -> Iterator[None]:
        """An EditError that is raised inside the block names the checkpoint, if it names no file yet."""
        try:
            yield
        except EditError as error:
            raise EditError(error.cause, file=error.file or self.old.origin, tensor=error.tensor) from None

    def set_objects(self, content: bytes) -> None:
        self.data[OBJECT_GRAPH_KEY] = Replaced(InMemory(content), self.old.data[OBJECT_GRAPH_KEY])

    def set_values(self, key: str, values: Data) -> None:
        """New values of the same shape, in the same partitions. A copy of the tensor gets them too."""
        old = self.old.data[key]
        new = Replaced(values, old)
        self.data[key] = partition(key, new, [p.extents for p in old.parts]) if isinstance(old, Partitioned) else new
        for copy, original in self.copies.items():
            if key in (copy, original):
                self.data[copy] = self.data[original] = self.data[key]

    def record(self, kind: str, name: str, detail: str, reason: str = "") -> None:
        self.changes.append(Change(kind, name, detail, reason))

    def note(self, name: str, detail: str) -> None:
        self.record("note", name, detail)

    @cached_property
    def copies(self) -> dict[str, str]:
        """For each key that only repeats another, as in an early Keras 3 export: that other key."""
        data = self.old.data
        pairs = self.old.objects.copies.items() if self.old.objects else ()
        return {
            copy: key for copy, key in pairs if copy in data and key in data and data[copy].shape == data[key].shape
        }

    def followers(self, keys: Iterable[str]) -> dict[str, str]:
        """The slots and averages of these keys, each with the reason why it follows."""
        owners = set(keys)
        bindings = {key: self.old.binding(key) for key in self.old.data if key not in owners}
        return {
            key: f"{'average' if binding.role == 'average' else 'slot'} of {binding.owner}"
            for key, binding in bindings.items()
            if binding.owner in owners
        }

    def finish(self, renamed: Mapping[str, str] | None = None) -> Checkpoint:
        old, names, source = self.old, renamed or {}, self.source
        if isinstance(source, GraphSource) and self._graph:
            if self._metadata:
                source = replace(source, edited_metadata=self._metadata.write())
            source = source.with_root(self._graph.root)
        known = {}
        for key in old.data:
            binding = old.binding(key)
            if key in self.variable_names:
                binding = binding._replace(variable=self.variable_names[key])
            owner = binding.owner and names.get(binding.owner, binding.owner)
            if names.get(key, key) in self.data:
                known[names.get(key, key)] = binding._replace(owner=owner if owner in self.data else None)
        format = self._format
        if format == "object" or (format == "saved_model" and source is None):
            format = "object" if OBJECT_GRAPH_KEY in self.data else "bundle"
        data, files, changes = by_key(self.data), tuple(self.files), (*old.changes, *self.changes)
        new = replace(old, data=data, format=format, files=files, source=source, bundle_files=())
        return Checkpoint(replace(new, known=known, changes=changes))
