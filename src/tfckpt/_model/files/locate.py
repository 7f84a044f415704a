"""What did the user mean? From any member file, prefix or directory to one checkpoint."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, NoReturn

from tfckpt import _names
from tfckpt._analysis import expected
from tfckpt._graph.network import Network
from tfckpt._graph.shapes import fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files import downloads
from tfckpt._model.files.downloads import (
    entered,
    is_converted,
    meant_folders,
    meant_models,
    weight_endings,
    weight_files,
)
from tfckpt._model.files.formats import FORMATS, OTHER_ENDINGS, format_of, refuse_other_frameworks
from tfckpt._readers.tensorflow.source import GraphSource, may_be_graph
from tfckpt._readers.tfjs.description import TFJS_SHARD, description_listing, is_old_graph
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.formats.directory import DATA_SHARD, INDEX_ENDING, STATE_NAME, V1_SHARD, listed_paths
from tfckpt._storage.formats.v1 import is_v1
from tfckpt._storage.io import model_folder
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import DESCRIPTIONS, SAVED_MODEL_GRAPHS, WEIGHTS_MEMBER
from tfckpt._storage.io.sniff import kind_of
from tfckpt._storage.io.table import Table
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, Error, NotFoundError, UnsupportedError

#: A graph of over 2 GB is cut into chunks, which tfckpt does not join.
_CHUNKED_GRAPH = "saved_model.cpb"
_SAVED_MODEL_EXTRAS = ("fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb", _CHUNKED_GRAPH)
_LOOKS = 200
_LISTED_MODELS = 20


class Found(NamedTuple):
    #: The name of a format, or "manifest" for the JSON index of several files, or "config" for a Keras model's JSON.
    kind: str
    #: The prefix, the file or the SavedModel's directory.
    origin: File
    #: The V2 index, or the V1 shards.
    tables: tuple[File, ...] = ()
    graph: GraphSource | None = None

    @property
    def prefix(self) -> File:
        return self.origin.child("variables/variables") if self.kind == "saved_model" else self.origin


def locate(place: File) -> Found:
    if place.plus(".index").is_file():
        return _bundle(place)
    place = entered(place)
    if place.is_file():
        return _from_file(place)
    if place.is_dir():
        return _from_directory(place, downloads.SEARCH_DEPTH) or _from_below(place)
    return _from_missing(place)


def graph_for(prefix: File) -> GraphSource | None:
    if prefix.name == prefix.parent.name == "variables" and (
        file := model_folder.saved_model_graph(prefix.parent.parent)
    ):
        return GraphSource(file)
    file = folder.graph_beside(prefix)
    if file is None:
        return None
    return GraphSource(file) if file == prefix.plus(".meta") else BorrowedGraph(file)


def _bundle(prefix: File, index: File | None = None) -> Found:
    return Found("bundle", prefix, (index or prefix.plus(".index"),), graph_for(prefix))


def _sharded_v1(prefix: File, count: str) -> Found:
    if "?" in count:
        count = max(shard.name[-5:] for shard in folder.v1_shards(prefix))
    shards = folder.all_v1_shards(prefix, count)
    if missing := next((shard for shard in shards if not shard.is_file()), None):
        raise CorruptError(f"is missing, and is one of this checkpoint's {len(shards)} shards", file=missing)
    return Found("v1", prefix, shards, graph_for(prefix))


def _from_table(file: File) -> Found:
    if is_v1(Table(file)):
        if shard := V1_SHARD.fullmatch(file.name):
            return _sharded_v1(file.parent.child(shard[1]), shard[3])
        return Found("v1", file, (file,), graph_for(file))
    prefixes = {match[1] for name in file.parent.names() if (match := DATA_SHARD.fullmatch(name))}
    fitting = [prefix for prefix in prefixes if file.name.startswith(prefix)]
    renamed = fitting and not file.name.endswith(".index")
    name = max(fitting, key=len) if renamed else file.name.removesuffix(".index")
    return _bundle(folder.prefix_in(file.parent, name), file)


def _from_file(file: File) -> Found:
    name, directory = file.name, file.parent
    # A data shard is raw values, so it may look like anything.
    if shard := DATA_SHARD.fullmatch(name):
        prefix = folder.prefix_in(directory, shard[1])
        return _bundle(prefix) if prefix.plus(".index").is_file() else _lost_index(prefix)
    if name in DESCRIPTIONS and model_folder.is_in_keras_folder(weights := directory.child(WEIGHTS_MEMBER)):
        return _from_file(weights)
    if description := description_listing(file):
        cause = f"is a shard of a TensorFlow.js model, and holds only raw values; open {description}"
        raise UnsupportedError(cause, file=file)
    kind = kind_of(file)
    if kind == "table":
        return _from_table(file)
    if format := format_of(file):
        index = folder.manifest_of(file)
        return Found("manifest", index) if index else Found(format, file)
    if kind in ("zip", "other"):
        refuse_other_frameworks(file)
    if kind == "zip":
        return Found("npz", file)  # whose reader says what is wrong with it
    if _is_keras_config(file):
        return Found("config", file)
    if kind == "manifest":
        return Found(kind, file)
    if kind == "state" or (name == STATE_NAME and listed_paths(file)):
        return _from_state(file)
    if name in SAVED_MODEL_GRAPHS:
        return _saved_model(GraphSource(file))
    if name in _SAVED_MODEL_EXTRAS:
        graph = model_folder.saved_model_graph(directory)
        return _saved_model(GraphSource(graph)) if graph else _variables_alone(directory)
    if name.endswith(".meta") and folder.exists(prefix := folder.prefix_in(directory, name.removesuffix(".meta"))):
        return locate(prefix)._replace(graph=GraphSource(file))
    if name == STATE_NAME and (prefix_found := folder.latest(directory)):
        return locate(prefix_found)
    if may_be_graph(file) and not name.endswith(".index"):
        return _from_graph(GraphSource(file))
    if story := accident(file):
        raise CorruptError(story, file=file)
    if name.endswith(".index") or file.head(2) == b"\0\0" or file.plus(".meta").is_file():
        Table(file)  # says what is wrong with it
    if TFJS_SHARD.search(name):
        cause = "seems to be a shard of a TensorFlow.js model, and cannot be read without the JSON file that lists it"
        raise UnsupportedError(f"{cause}; put that beside it, and open that", file=file)
    raise UnsupportedError("is not a checkpoint, a graph or a weights file" + _nearby(file), file=file)


def _is_keras_config(file: File) -> bool:
    from tfckpt._model.files.keras.joined.config_file import looks_like_config

    return looks_like_config(file)


def _keras_configs(directory: File) -> list[File]:
    from tfckpt._model.files.keras.joined.config_file import configs_in

    return configs_in(directory)


def _from_state(state: File) -> Found:
    prefix = folder.latest(state.parent, state) or folder.named_but_unindexed(state)
    return _nothing_in(state.parent) if prefix is None or prefix == state else locate(prefix)


def _from_graph(source: GraphSource) -> Found:
    network, directory = source.network, source.file.parent
    if network.kind == "saved_model":
        return _saved_model(source)
    if not network.has_variables and is_old_graph(network, source.file):
        return Found("tfjs_graph", source.file)
    if not network.has_variables:
        return Found("frozen_graph", source.file, graph=source)
    stem = folder.stem_and_step(source.file.name.rpartition(".")[0])
    # model-1000.meta belongs to step 1000 alone; model.meta and graph.pbtxt serve every step.
    if stem[1] < 0 and (prefix := folder.latest(directory)):
        return locate(prefix)._replace(graph=source)
    return Found("graph", source.file, graph=source)


def _saved_model(graph: GraphSource) -> Found:
    directory = graph.file.parent
    prefix = directory.child("variables/variables")
    if prefix.plus(".index").is_file():
        return Found("saved_model", directory, (prefix.plus(".index"),), graph)
    if folder.exists(prefix):
        return locate(prefix)._replace(graph=graph)
    return Found("graph" if graph.network.has_variables else "frozen_graph", directory, graph=graph)


def _variables_alone(directory: File) -> Found:
    """The variables of a SavedModel whose graph is missing, or is in chunks."""
    prefix, chunked = directory.child("variables/variables"), directory.child(_CHUNKED_GRAPH)
    if chunked.is_file():
        file, cause = chunked, "is a graph in chunks, which tfckpt cannot read"
    else:
        file, cause = directory.child(SAVED_MODEL_GRAPHS[0]), "is missing"
    if not folder.exists(prefix):
        raise NotFoundError(f"{cause}, and there are no variables beside it", file=file)
    warnings.warn(f"{file} {cause}; using the variables alone", stacklevel=2)
    return locate(prefix)


def _from_directory(directory: File, depth: int) -> Found | None:
    if graph := model_folder.saved_model_graph(directory):
        return _saved_model(GraphSource(graph))
    if prefix := folder.latest(directory):
        return locate(prefix)
    if lost := folder.unindexed(directory):
        _lost_index(folder.named_but_unindexed(directory.child(STATE_NAME)) or lost[-1])
    names = folder.visible(directory)
    if _CHUNKED_GRAPH in names or ("variables" in names and set(names).intersection(_SAVED_MODEL_EXTRAS)):
        return _variables_alone(directory)
    usual = [name for format in FORMATS.values() for name in format.usual_names] if directory.remote else []
    files = meant_models(weight_files(directory, names or usual))
    if files and (shard := folder.SAFETENSORS_SHARD.fullmatch(files[0].name)):
        cause = "is missing, so the shards may be incomplete; copy it too, or name one shard to open that alone"
        raise NotFoundError(cause, file=directory.child(shard[1] + INDEX_ENDING))
    if files and is_converted(files[0]) and not all(map(is_converted, downloads.search_below(directory).models)):
        return None  # its original lies below
    if len(files) > 1 and (described := _described(directory, files)):
        return _from_file(described)
    if files:
        return _from_file(files[0]) if len(files) == 1 else None
    inner = meant_folders([child for child in map(directory.child, names if depth else ()) if child.is_dir()])
    return _from_directory(inner[0], depth - 1) if len(inner) == 1 else None


def _described(directory: File, files: list[File]) -> File | None:
    """Beside a Keras model's config and its weights, arrays are only data."""
    others = [file for file in files if not file.name.endswith(".npz")]
    is_keras = len(others) == 1 and others[0].name.endswith((*FORMATS["keras_h5"].endings, ".weights.json"))
    return others[0] if is_keras and _keras_configs(directory) else None


def _from_below(directory: File) -> Found:
    """The only model below a directory that is not a model itself. An archive counts where there is no other."""
    search = downloads.search_below(directory)
    models = search.models or search.archives
    if not search.complete:
        limit = f"{downloads.SEARCH_FOLDERS:,} folders, {downloads.SEARCH_DEPTH} deep"
        cause = f"is too large to search for a model (the limit is {limit}); name the model's own path"
        raise NotFoundError(cause + (". So far:" + _listed(models) if models else ""), file=directory)
    if len(models) > 1:
        what = "models" if search.models else "archives"
        raise NotFoundError(f"holds {len(models):,} {what}; name one of them:{_listed(models)}", file=directory)
    return locate(models[0]) if models else _nothing_in(directory)


def _listed(models: list[File]) -> str:
    paths = sorted((model.path for model in models), key=_names.natural)
    more = [f"and {len(paths) - _LISTED_MODELS:,} more"] if len(paths) > _LISTED_MODELS else []
    return "".join(f"\n{line}" for line in [*paths[:_LISTED_MODELS], *more])


def lost_index(index: File, graph: GraphSource | None) -> NotFoundError:
    advice = "`tfckpt repair` can rebuild it from the graph" if graph else "copy it from the same save"
    return NotFoundError(f"is missing, and the data cannot be read without it; {advice}", file=index)


def _lost_index(prefix: File) -> NoReturn:
    raise lost_index(prefix.plus(".index"), graph_for(prefix))


def _from_missing(place: File) -> Found:
    pattern = V1_SHARD.fullmatch(place.name)
    prefix = place.parent.child(pattern[1]) if pattern else place
    if folder.v1_shards(prefix) or (pattern and folder.first_shard(place).is_file()):
        return _sharded_v1(prefix, pattern[3] if pattern else "?")
    if folder.data_shards(place):
        _lost_index(place)
    if place.plus(".meta").is_file():
        return _from_file(place.plus(".meta"))
    if place.name.endswith(".safetensors") and place.plus(".index.json").is_file():
        return Found("manifest", place.plus(".index.json"))
    if place.remote and (found := _from_directory(place, 0)):  # a web server's directories cannot be seen
        return found
    if place.remote and listed_paths(place.child(STATE_NAME)):
        _nothing_in(place)
    place.explain_absence()
    raise NotFoundError("no such checkpoint" + _nearby(place), file=place)


def _nothing_in(directory: File) -> NoReturn:
    directory.child(STATE_NAME).explain_absence()
    listed = listed_paths(directory.child(STATE_NAME))
    names = folder.visible(directory)
    stale = f"; its state file names {listed[0][0]!r}, which is absent" if listed else ""
    held = f". It holds {_names.quoted(names, 8)}" if names and not listed else ""
    if directory.remote and not names:
        held = ". It cannot be listed, so name one of the checkpoint's files"
    has_folders = any(directory.child(name).is_dir() for name in names[:_LOOKS])
    for file in map(directory.child, () if has_folders else names[:_LOOKS]):
        if file.is_file() and file.size():
            if file.name.endswith(OTHER_ENDINGS):
                refuse_other_frameworks(file)
            if story := accident(file):
                raise CorruptError(story, file=file)
    if configs := _keras_configs(directory) if names else None:
        held = f". {configs[0].name} is a Keras config, but its weights are not beside it"
    raise NotFoundError(f"holds no checkpoint{stale}{held}", file=directory)


def _nearby(place: File) -> str:
    """The real paths most like one that led nowhere."""
    while not place.parent.is_dir() and place.parent != place and not place.remote:
        place = place.parent
    directory = place.parent
    try:
        names = [prefix.name for prefix in folder.checkpoints(directory)]
    except (Error, OSError):
        names = []
    others = (name for name in folder.visible(directory) if name != place.name)
    names += [n for n in others if (n.endswith(weight_endings()) or directory.child(n).is_dir())]
    near = [directory.child(name).path for name in _names.nearest(place.name, names)]
    return f"; nearest: {', '.join(near)}" if near else ""


class BorrowedGraph(GraphSource):
    """A graph file that is not named after the checkpoint, such as another step's .meta or graph.pbtxt.

    People often save the graph once for a whole run. But the checkpoint may have been edited since, so the graph is
    dropped if it contradicts the checkpoint.
    """


def _contradiction(network: Network, data: Mapping[str, Data]) -> str | None:
    wanted = expected.by_key(network)
    # A graph.pbtxt may hold several savers, and does not say which of them wrote the checkpoint.
    needs_all = network.saver is not None or wanted.keys().isdisjoint(data)
    for key, item in wanted.items():
        tensor = data.get(key)
        if tensor is None:
            if needs_all:
                return f"it restores {key!r}, which the checkpoint lacks"
        elif not fits(tensor.shape, item.shape):
            return f"it gives {key!r} the shape {shape_text(item.shape)}, not {shape_text(tensor.shape)}"
        elif item.dtype and item.dtype != tensor.dtype:
            return f"it gives {key!r} the dtype {item.dtype.name}, not {tensor.dtype.name}"
    return None


def without_contradicting_graph(contents: Contents) -> Contents:
    if (source := contents.source_as(BorrowedGraph)) is None:
        return contents
    try:
        cause = _contradiction(source.network, contents.data)
    except (CorruptError, UnsupportedError):  # whatever needs the graph will report this
        return contents
    if cause is None:
        return contents
    warnings.warn(f"{source.file} is not used as this checkpoint's graph, because {cause}", stacklevel=4)
    return replace(contents, source=None)
