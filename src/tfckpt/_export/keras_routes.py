"""The two ways to Keras 3. A whole Keras model goes from config to config, and all else goes by its graph."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from tfckpt._export.exported import WrittenNames
from tfckpt._export.keras.calls import KerasTensor, NewLayer, functional
from tfckpt._export.keras.conversion import ByGraph, Conversion
from tfckpt._export.keras.upgrade import Upgraded, upgrade, write_upgraded
from tfckpt._export.keras_graph.waiting import let_wait, with_taps
from tfckpt._model.applications.hint import with_hint
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.model import flatten
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.saved_model import SavedModelSource, saved_model_source
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import check_output
from tfckpt.errors import CorruptError, UnsupportedError, UsageError


class KerasRoute:
    """Chooses the way before anything is written."""

    def __init__(self, contents: Contents, target: File, is_whole: bool, inference: bool) -> None:
        if not target.name.endswith(".keras"):
            raise UsageError("has to end in .keras, or Keras will not load it", file=target)
        if contents.network is None:
            cause = "has only weights, and a .keras file needs the model's layers too"
            raise UnsupportedError(with_hint(cause, contents), file=contents.origin)
        #: What the inputs and the outputs are looked up in.
        self.contents = contents
        self._upgraded: Upgraded | None = None
        #: Why the model's config was not enough.
        self._passed_over: str | None = None
        #: The names of that model's inputs and of its outputs, in its own order.
        self.names: tuple[Collection[str], Collection[str]] = (), ()
        if is_whole and (source := contents.source_as(KerasSource)):
            self._upgraded = upgraded_whole(contents, source, inference)
        elif is_whole:
            self._try_config(inference)

    def _try_config(self, inference: bool) -> None:
        """For a SavedModel of Keras 2. Its graph is still there if the config fails."""
        contents, graph = self.contents, self.contents.source_as(GraphSource)
        if not (graph and graph.network.traced and contents.objects):
            return
        try:
            source = saved_model_source(graph, contents.objects)
            if source is None or source.read(contents.data).wiring is None:
                return
            network = KerasNetwork(source, contents.data, inference=inference)
        except CorruptError:
            return
        by_config = replace(contents, source=source)
        try:
            self._upgraded = upgrade(
                by_config, network, inference, _wire, _by_graph, _tracing(contents, source, network, inference)
            )
            self.contents = by_config
        except (UnsupportedError, CorruptError) as error:
            self._passed_over = error.cause.split("\n")[:2][-1].strip()
            self.names = network.signatures["serving_default"]

    def write(self, program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
        check_output(target, overwrite, program.contents.inputs())
        if self._upgraded:
            return WrittenNames(*write_upgraded(self._upgraded, program.contents, target, overwrite))
        from tfckpt._export.keras_graph.write import write_from_graph

        if self._passed_over is None:
            return write_from_graph(program, ends, target, overwrite)
        reason = self._passed_over
        try:
            names = write_from_graph(program, ends, target, overwrite)
        except UnsupportedError as error:
            raise UnsupportedError(
                f"{error.cause}\n  Its layers cannot be used in place of its graph, because {reason}.\n  To give your "
                "own code to Keras 3, load the model in Keras 2, save it as a .keras file, and export that",
                file=program.file,
                tensor=error.tensor,
            ) from None
        warnings.warn(f"The model was rebuilt from its graph and not from its layers, because {reason}.", stacklevel=3)
        return names


def upgraded_whole(contents: Contents, source: KerasSource, inference: bool) -> Upgraded:
    """A whole Keras file, which has its config and no traced functions."""
    return upgrade(contents, KerasNetwork(source, contents.data, inference=inference), inference, _wire, _by_graph)


def _wire(config: dict[str, Any], inputs: Any, outputs: Any) -> NewLayer:
    """A Functional model, with its shared layers in the form that Keras 3.4 loads."""
    model = with_taps(flatten(outputs), lambda: functional(config, inputs, outputs))
    let_wait(model)
    return model


def _by_graph(to: Conversion, call: LayerCall) -> list[KerasTensor]:
    from tfckpt._export.keras_op_layers import by_graph  # most models do without the graph route

    return by_graph(to, call)


def _tracing(contents: Contents, source: SavedModelSource, network: KerasNetwork, inference: bool) -> ByGraph | None:
    """None for a SavedModel that was saved with no graph at all, by `save_traces=False`."""
    if not source.network.signatures and not source.traces.of_model():
        return None
    from tfckpt._export.keras_traces import TracedLayers

    return TracedLayers(contents, source.traces, network.trace, inference).convert
