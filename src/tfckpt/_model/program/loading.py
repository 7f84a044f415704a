"""From the graph as it was saved to one that can be run."""

from __future__ import annotations

from contextlib import ExitStack, suppress

from tfckpt._graph.network import Network
from tfckpt._graph.passes.dropout import mark_layers
from tfckpt._graph.passes.inline import flattened, inline_calls
from tfckpt._graph.passes.side_effects import without_idle_waits
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.assets import with_own_files
from tfckpt._model.program.names import network_of
from tfckpt._model.program.state import objects_of
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt.errors import UnsupportedError


def _with_signature(contents: Contents, network: Network) -> Network:
    """A TF2 SavedModel that has no signature gets one, which calls the model's own function."""
    if network.signatures or not network.traced:
        return network
    from tfckpt._readers.tensorflow.default_call import with_default_call

    objects = objects_of(contents, network)
    return with_default_call(network, objects.keys if objects else {}) or network


def _saves_tables(network: Network) -> bool:
    return network.traced and any(saved.variable is None and "/.ATTRIBUTES/" in saved.key for saved in network.saved)


def written_out(contents: Contents, network: Network) -> Network:
    """With TensorFlow 2's calls written out. A TensorFlow 1 function stays, since it may have a gradient of its own."""
    network = _with_signature(contents, network)
    nodes = network.graph.nodes.values() if network.graph.functions else ()
    if any(node.op.endswith("PartitionedCall") for node in nodes):
        with suppress(UnsupportedError):  # a function that calls itself still runs as a function
            network = flattened(network)
            if _saves_tables(network):  # the saver's own ops fill them
                network = network.with_graph(inline_calls(network.graph))
            network = network.with_graph(without_idle_waits(network.graph))
    return network


def scratch_for(contents: Contents, cleanup: ExitStack) -> str | None:
    """A temporary folder for the files that the graph names, if they lie in an archive or on another machine."""
    if contents.source is None or contents.source.file.on_disk or not contents.folder:
        return None
    from tempfile import TemporaryDirectory

    return cleanup.enter_context(TemporaryDirectory(prefix="tfckpt-"))


def runnable(contents: Contents, scratch: str | None = None, inference: bool = False) -> Network:
    """The model with its calls written out and its files' paths filled in. Remote files are copied to `scratch`."""
    network = network_of(contents).for_inference() if inference else network_of(contents)
    network = written_out(contents, with_own_files(contents, network, scratch))
    if network.traced and (source := contents.source_as(GraphSource)):
        from tfckpt._readers.keras.metadata import dropout_layers

        network = network.with_graph(mark_layers(network.graph, dropout_layers(source)))
    return network
