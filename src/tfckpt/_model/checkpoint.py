"""`Contents` is what every format reads into and every edit and writer consumes. `Checkpoint` is its public face."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from tfckpt import _names
from tfckpt._analysis.roles.by_graph import bind_by_graph
from tfckpt._analysis.roles.by_name import bind_by_name
from tfckpt._analysis.roles.by_object import bind_by_object, bind_by_path
from tfckpt._graph.network import Network
from tfckpt._readers.source import ModelSource
from tfckpt._readers.tensorflow import object_graph
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX, ObjectGraph
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import SAVED_MODEL_GRAPHS, SAVED_MODEL_PARTS, ModelFolder, walk
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding, Tensor
from tfckpt.errors import Error, NotFoundError, UsageError

_Source = TypeVar("_Source", bound=ModelSource)
_NOTEBOOK_ROWS = 200


class Change(NamedTuple):
    """One line of an edit's report."""

    #: resize, rename, drop, cast, assign or average for a tensor; graph for a node; note for advice.
    kind: str
    #: The tensor's key before the change, or the node's name.
    name: str
    #: What changed, for people.
    detail: str
    #: Why, where it follows from something else.
    reason: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    #: Sorted by key.
    data: Mapping[str, Data]
    format: str
    #: The prefix, file or SavedModel directory that was read; None for arrays in memory.
    origin: File | None = None
    #: Every file that the values come from.
    files: tuple[File, ...] = ()
    source: ModelSource | None = None
    #: Roles that the format itself states, or that an edit carried over. They outrank any guess.
    known: Mapping[str, Binding] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    #: The V2 shards and then the index, for as long as `data` is exactly what they hold.
    bundle_files: tuple[File, ...] = ()
    #: The text that a safetensors header holds besides its tensors.
    metadata: Mapping[str, str] = field(default_factory=dict)
    #: Where the tensors were joined with another file's graph: the other names of keys.
    aliases: Mapping[str, str] = field(default_factory=dict)
    #: Why a Keras config that lies beside the weights is not their source.
    why_no_graph: str = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return Contents, tuple(getattr(self, item.name) for item in fields(self))  # without the caches

    @cached_property
    def network(self) -> Network | None:
        return self.source.network_for(self.data) if self.source else None

    @property
    def folder(self) -> ModelFolder | None:
        return self.source.folder(self.origin) if self.source else None

    def source_as(self, kind: type[_Source]) -> _Source | None:
        """The source if it is of this kind, for code that is about that kind alone."""
        return self.source if isinstance(self.source, kind) else None

    def inputs(self) -> Iterator[File]:
        """Every file that is part of the model. No output may replace one."""
        yield from self.files
        for file in self.files:
            if file.container is file:
                if file.name in SAVED_MODEL_GRAPHS:
                    yield from map(file.parent.child, walk(file.parent, SAVED_MODEL_PARTS))
                elif file.name.endswith((".index", ".meta")) or self.format == "v1":
                    yield file.parent.child("checkpoint")
        if source := self.source_as(GraphSource):
            from tfckpt._analysis.named_files import READER_WORDS, named_files

            with suppress(Error):  # whatever needs the graph will report this
                content = source.content()
                if any(word.encode() in content for word in READER_WORDS):  # most graphs need not be parsed
                    yield from named_files(source.network, source.folder(self.origin)).values()

    @cached_property
    def objects(self) -> ObjectGraph | None:
        return object_graph.read_object_graph(self.data, self.origin)

    @cached_property
    def moved_keys(self) -> Mapping[str, str]:
        """The keys of a TF2 graph that the checkpoint has under other keys, as after `save_weights` into a SavedModel.

        `tf.saved_model.load` finds them by their objects.
        """
        network = source.network if (source := self.source_as(GraphSource)) else None
        if network is None or not network.traced or all(saved.key in self.data for saved in network.saved):
            return {}
        try:
            ours, theirs = self.objects, ObjectGraph(network.saved_objects or b"", network.file)
        except Error:  # whatever reads the values will say so
            return {}
        found = object_graph.same_objects(ours, theirs) if ours else {}
        return {key: own for key, own in found.items() if key not in self.data and own in self.data}

    @cached_property
    def _bindings(self) -> Mapping[str, Binding]:
        try:
            if self.objects:
                return bind_by_object(self.objects, self.data)
            source = self.source_as(GraphSource)  # no other graph says how it was trained
            return bind_by_graph(source.network, self.data) if source else {}
        except Error as error:
            # The index alone can still be listed.
            warnings.warn(f"{error} (roles are guessed from names instead)", stacklevel=2)
            return {}

    def binding(self, key: str) -> Binding:
        found = self.known.get(key) or self._bindings.get(key)
        return found or (bind_by_path if "/.ATTRIBUTES/" in key else bind_by_name)(key, self.data)

    def resolve(self, name: str) -> str:
        """The key that the user means: a key, with or without `:0`, an object path, or a variable's own name."""
        bare = name.removesuffix(":0")
        for key in (name, bare, bare + VALUE_SUFFIX):
            if key in self.data:
                return key
        aliased = self.data if OBJECT_GRAPH_KEY in self.data else self.known
        own = {key: variable for key in aliased if key in self.data and (variable := self.binding(key).variable)}
        keys = [key for key, variable in own.items() if variable == bare]
        alias = self.aliases.get(name) or self.aliases.get(bare + VALUE_SUFFIX) or self.aliases.get(bare)
        if alias and alias in self.data and alias not in keys:
            keys.append(alias)
        if not keys and "/" in bare:
            keys = [key for key, names in self._layer_paths.items() if bare in names]
        if len(keys) > 1 and self.objects:
            keys = [key for key in keys if key not in self.objects.copies]
        if len(keys) == 1:
            self._refuse_position(name, keys)
            return keys[0]
        if keys:
            cause = f"is the name of {len(keys)} variables; use one of their keys: {_names.quoted(keys)}"
        else:
            cause = "is not in this checkpoint" + _names.suggest(name, dict.fromkeys([*self.data, *own.values()]))
        raise NotFoundError(cause, file=self.origin, tensor=name)

    def select(self, patterns: list[str]) -> list[str]:
        """The keys that names, scopes or globs choose, in key order. Each pattern must choose something."""
        chosen: set[str] = set()
        for pattern in patterns:
            # A key means itself alone, though it is also the scope of its slots.
            keys = [pattern] if pattern in self.data else [key for key in self.data if _names.matches(key, pattern)]
            if not keys:
                keys = [key for key in self.data if _names.matches(self.binding(key).variable or key, pattern)]
                self._refuse_position(pattern, keys)
                keys = self._with_aliases(pattern, keys)
            if not keys:
                paths = self._layer_paths.items()
                keys = [key for key, names in paths if any(_names.matches(name, pattern) for name in names)]
            chosen.update(keys or [self.resolve(pattern)])
        return [key for key in self.data if key in chosen]

    def _with_aliases(self, pattern: str, keys: list[str]) -> list[str]:
        """`keys` are those whose own names match."""
        others = [key for name, key in self.aliases.items() if key in self.data and _names.matches(name, pattern)]
        if keys and not set(others) <= set(keys) and not set(keys) <= set(others):
            cause = f"means {keys[0]!r} in the weights, but {others[0]!r} in the graph; use the keys"
            raise UsageError(cause, file=self.origin, tensor=pattern)
        return [*keys, *others]

    @cached_property
    def _layer_paths(self) -> Mapping[str, list[str]]:
        """For each weight that the source names: `lstm/kernel`, and the same after the models around it."""
        try:
            names = self.source.weight_names(self.data) if self.source else {}
        except Error:
            return {}
        paths = {key: name.split("/") for key, name in names.items()}
        return {key: ["/".join(parts[start:]) for start in range(len(parts) - 1)] for key, parts in paths.items()}

    def _refuse_position(self, name: str, keys: list[str]) -> None:
        """A file that does not name its layers cannot say which of two Dense layers the user calls `dense_1`."""
        numbered = {key: _names.uncounted(b.variable or key) for key in keys if (b := self.binding(key)).by_position}
        others = self.data.keys() - set(keys) if numbered else ()
        rivals = {_names.uncounted(self.binding(key).variable or key) for key in others}
        if unsure := [key for key, own in numbered.items() if own in rivals]:
            raise UsageError(
                "may stand for several layers, since this file does not record the layers' names. "
                f"Use a key: counting the layers of its class from 0 gives {_names.quoted(unsure)}",
                file=self.origin,
                tensor=name,
            )


class Checkpoint(Mapping[str, Tensor]):
    """An immutable mapping from key to `Tensor`, in TensorFlow's order. Get one from `tfckpt.open`.

    Look-up also takes a trailing `:0`, an object path without `/.ATTRIBUTES/VARIABLE_VALUE`, and a TF2
    variable's own name where that is unique. `in` and iteration know the keys alone.
    """

    __slots__ = ("_contents",)

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    @property
    def path(self) -> str | None:
        """The prefix, file or SavedModel directory that was chosen."""
        return self._contents.origin.path if self._contents.origin else None

    @property
    def format(self) -> str:
        """v1, bundle, object, saved_model, frozen_graph, npz, npy, safetensors, keras_h5, keras_zip or tflite.

        From TensorFlow.js it is tfjs_layers, tfjs_graph or tfjs_weights.
        """
        return self._contents.format

    @property
    def changes(self) -> tuple[Change, ...]:
        """What the edits that led to this checkpoint did, and why."""
        return self._contents.changes

    def select(self, *patterns: str) -> list[Tensor]:
        """The tensors that match any of these names, scopes or globs; all of them without a pattern."""
        contents = self._contents
        keys = contents.select(list(patterns)) if patterns else contents.data
        return [Tensor(key, contents.data[key], contents) for key in keys]

    def __getitem__(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise KeyError(name)
        contents = self._contents
        key = name if name in contents.data else contents.resolve(name)
        return Tensor(key, contents.data[key], contents)

    def __contains__(self, name: object) -> bool:
        return name in self._contents.data

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.data)

    def __len__(self) -> int:
        return len(self._contents.data)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other._contents is self._contents

    def __hash__(self) -> int:
        return id(self._contents)

    def __repr__(self) -> str:
        return f"<Checkpoint {self.path!r}: {self.format}, {len(self):,} tensors>"

    def _repr_html_(self) -> str:
        from html import escape
        from itertools import islice

        def row(tag: str, *cells: object) -> str:
            texts = (escape(str(cell).encode("utf-8", "backslashreplace").decode()) for cell in cells)
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

        shown = islice(self.values(), _NOTEBOOK_ROWS)
        rows = [row("td", t.name, t.tf_dtype, list(t.shape), f"{t.nbytes:,}", t.role) for t in shown]
        if len(self) > _NOTEBOOK_ROWS:
            rows.append(row("td", f"and {len(self) - _NOTEBOOK_ROWS:,} more"))
        head = row("th", "name", "dtype", "shape", "bytes", "role")
        caption = escape(repr(self)[1:-1])
        return f"<table><caption>{caption}</caption><thead>{head}</thead><tbody>{''.join(rows)}</tbody></table>"
