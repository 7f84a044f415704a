"""The two ways to Keras 3. A whole Keras model goes from config to config, and all else goes by its graph."""

from __future__ import annotations

import warnings
from dataclasses import replace

from tfckpt._export.exported import WrittenNames
from tfckpt._export.keras.conversion import Tracing
from tfckpt._export.keras.upgrade import Upgraded, upgrade, write_upgraded
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.saved_model import SavedModelSource, saved_model_source
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import check_output
from tfckpt.errors import CorruptError, Error, UnsupportedError, UsageError


class KerasRoute:
    """Chooses the way before anything is written."""

    def __init__(self, contents: Contents, target: File, is_whole: bool, inference: bool) -> None:
        if not target.name.endswith(".keras"):
            raise UsageError("has to end in .keras, or Keras will not load it", file=target)
        if contents.network is None:
            cause = "has only weights, and a .keras file needs the model's layers too"
            raise UnsupportedError(cause, file=contents.origin)
        #: What the inputs and the outputs are looked up in.
        self.contents = contents
        self._upgraded: Upgraded | None = None
        #: The model's config, and why that was not enough.
        self._passed_over: tuple[KerasNetwork, str] | None = None
        if is_whole and (source := contents.source_as(KerasSource)):
            self._upgraded = upgrade(contents, KerasNetwork(source, contents.data, inference=inference), inference)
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
            self._upgraded = upgrade(by_config, network, inference, _tracing(contents, source, network, inference))
            self.contents = by_config
        except (UnsupportedError, CorruptError) as error:
            self._passed_over = network, error.cause.split("\n")[:2][-1].strip()

    def ordered(self, ends: Ends) -> Ends:
        """A signature sorts its inputs and its outputs. Those of a Keras model keep the model's own order."""
        if self._passed_over is None:
            return ends
        (inputs, outputs), *_ = self._passed_over[0].signatures.values()
        return ends._replace(
            inputs={name: ends.inputs[name] for name in inputs} if inputs.keys() == ends.inputs.keys() else ends.inputs,
            outputs={n: ends.outputs[n] for n in outputs} if outputs.keys() == ends.outputs.keys() else ends.outputs,
        )

    def write(self, program: Program, ends: Ends, target: File, overwrite: bool) -> WrittenNames:
        check_output(target, overwrite, program.contents.inputs())
        if self._upgraded:
            return WrittenNames(*write_upgraded(self._upgraded, program.contents, target, overwrite))
        from tfckpt._export.keras_graph.write import write_from_graph

        if self._passed_over is None:
            return write_from_graph(program, ends, target, overwrite)
        reason = self._passed_over[1]
        try:
            names = write_from_graph(program, ends, target, overwrite)
        except Error as error:
            raise UnsupportedError(
                f"cannot be written from its layers, because {reason}. Its graph {error.cause}\nTo give your own "
                "code to Keras 3 instead, load the model in Keras 2, save it as a .keras file, and export that",
                file=program.file,
            ) from None
        warnings.warn(f"The model was rebuilt from its graph and not from its layers, because {reason}.", stacklevel=3)
        return names


def _tracing(contents: Contents, source: SavedModelSource, network: KerasNetwork, inference: bool) -> Tracing:
    from tfckpt._export.keras_traces import TracedLayers

    return TracedLayers(contents, source.traces, network.trace, inference).convert
