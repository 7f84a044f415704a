"""Which Keras a config is read as: the one that it states, the weights' own, or any that gives the same numbers."""

from __future__ import annotations

import json
from collections.abc import Callable

from tfckpt._graph.graph import OPAQUE, Graph
from tfckpt._graph.text import graph_text
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import config_in_h5
from tfckpt._model.files.keras.joined.source import WrongConfigError
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.reader import hdf5_files
from tfckpt._readers.keras.entries import Entry, dicts_in
from tfckpt._readers.keras.source import SavedConfig

#: Oldest first. The oldest that has all of a model's layers is compared with the newest.
_KERAS_2 = ("2.0.8", "2.2.4-tf", "2.4.0", "2.10.0", "2.13.1", "2.21.0")
_KERAS_3 = ("3.0.0", "3.4.0", "3.15.0", "3.16.0")
_KERAS_1_OPTIONS = {"init", "nb_filter", "border_mode", "input_dtype"}


def of_weights(weights: Contents) -> SavedConfig:
    """What an .h5 file of Keras 1 or 2 says about its writer and its layers. Other files say nothing."""
    if weights.format == "keras_h5" and not is_positional(weights.data):
        return config_in_h5(hdf5_files(weights)[0])
    return SavedConfig("", "")


def with_release(saved: SavedConfig, written: SavedConfig, join: Callable[[SavedConfig], Contents]) -> Contents:
    """`written` is from `of_weights`. A kernel is as the backend that trained it left it, so that one counts."""
    saved = saved._replace(backend=written.backend or saved.backend)
    if saved.version:
        return join(saved)
    versions = _by_form(saved)
    if written.version[:2] == versions[0][:2]:
        return join(saved._replace(version=written.version))
    results, misfit = dict[str, Contents](), None
    for version in versions:
        try:
            results[version] = join(saved._replace(version=version))
        except WrongConfigError as error:  # the releases number their groups differently
            misfit = error
    if misfit and not results:
        raise misfit
    graphs = {version: result.network.graph for version, result in results.items() if result.network}
    oldest = min(graphs, key=lambda version: _unknown_layers(graphs[version]))
    newest = list(graphs)[-1]
    if graph_text(graphs[oldest]) != graph_text(graphs[newest]):
        raise WrongConfigError(
            f"it does not say which Keras wrote it, and Keras {oldest} and {newest} may compute different numbers from "
            f'it. Put the version beside its first "class_name", as in "keras_version": "{newest}"'
        )
    return results[newest]


def _unknown_layers(graph: Graph) -> int:
    return sum(node.op.startswith(OPAQUE) for node in graph.nodes.values())


def _by_form(saved: SavedConfig) -> tuple[str, ...]:
    """The releases that write a config in this way."""
    entries = list(filter(None, map(Entry.of, dicts_in(json.loads(saved.config)))))
    kinds, options = {entry.kind for entry in entries}, {option for entry in entries for option in entry.config}
    if "batch_shape" in options or kinds & {"DTypePolicy", "__keras_tensor__"}:
        first = 1 if "DTypePolicy" in kinds else 0  # up to 3.3, a policy is saved as its name
        return _KERAS_3[first:] if "optional" in options else _KERAS_3[first:-1]
    if options & _KERAS_1_OPTIONS:
        return ("1.2.2",)
    return _KERAS_2[-2:] if any(entry.states_module for entry in entries) else _KERAS_2
