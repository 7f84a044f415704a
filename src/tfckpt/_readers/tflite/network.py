"""A TFLite model as one graph of TensorFlow ops, which holds the subgraph of each signature."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tfckpt._graph.graph import FreshNames, Graph, Value, ancestors, split_name
from tfckpt._graph.network import Network, Saved, Signature
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import rewrite
from tfckpt._readers.tflite.builder import OpaqueOperatorError, as_real, as_stored
from tfckpt._readers.tflite.layer_norms import with_plain_layer_norms
from tfckpt._readers.tflite.schema import LiteModel, LiteSignature, LiteTensor
from tfckpt._readers.tflite.subgraphs import ModelReader, SubgraphReader
from tfckpt._readers.tflite.weights import LiteWeights
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import UnsupportedError

_DEFAULT = "serving_default"


class LiteNetwork(Network):
    def __init__(self, file: File, model: LiteModel, weights: LiteWeights, data: Mapping[str, Data]) -> None:
        super().__init__("tflite", Graph("", file))
        shared = ModelReader(self.graph, model, weights, data)
        stated = model.signatures or {_DEFAULT: LiteSignature(0, {}, {})}
        self.signatures = signatures = dict[str, Signature]()
        for key in sorted(stated, key=lambda key: (key != _DEFAULT, stated[key].subgraph)):
            prefix = f"{key.replace(':', '_')}/" if len(stated) > 1 else ""
            reader = SubgraphReader(shared, stated[key].subgraph, self.graph, prefix)
            try:
                signatures[key] = _written(reader, stated[key])
            except OpaqueOperatorError:
                cause = "has an input or an output with a scale for each channel, which LiteRT cannot run either"
                raise UnsupportedError(cause, file=file) from None
        self.graph = _without_spare(with_plain_layer_norms(self.graph), signatures.values())
        nodes = self.graph.nodes.values()
        self.saved = [Saved(node.stored.key, None, node, node.outputs[0], None) for node in nodes if node.stored]


def _without_spare(graph: Graph, signatures: Iterable[Signature]) -> Graph:
    """Only what the ends need stays, and what fills a table."""
    names = (name for signature in signatures for side in signature for name in side.values())
    ends = [graph.nodes[split_name(name)[0]] for name in names]
    wanted = ancestors([*ends, *(node for node in graph.nodes.values() if not node.outputs)])
    return rewrite(graph, lambda _, node: node not in wanted) if len(wanted) < len(graph.nodes) else graph


def _keys(indices: Sequence[int], tensors: Sequence[LiteTensor], named: Mapping[int, str], word: str) -> list[str]:
    """The signature's names, or else the tensors' own. An end that was quantized may be under its old index."""
    named = dict(zip(indices, named.values(), strict=True)) if len(indices) == len(named) == 1 else named
    names = FreshNames()
    return [names.new(named.get(index) or tensors[index].name.partition(";")[0] or word) for index in indices]


def _written(reader: SubgraphReader, signature: LiteSignature) -> Signature:
    """The ends are in the subgraph's order, which is LiteRT's."""
    subgraph, build = reader.subgraph, Builder(reader.graph)
    inputs: dict[str, Value] = {}
    arguments = []
    keys = _keys(subgraph.inputs, subgraph.tensors, signature.inputs, "input")
    for key, index in zip(keys, subgraph.inputs, strict=True):
        tensor = subgraph.tensors[index]
        inputs[key] = build.placeholder(next(iter(tensor.op_names), "input"), tensor.dtype, tensor.free_shape)
        arguments.append(as_real(build.within(f"{inputs[key].node.name}_dequantized"), inputs[key], tensor))
    results, outputs = reader.read(arguments), {}
    keys = _keys(subgraph.outputs, subgraph.tensors, signature.outputs, "output")
    for key, index, real in zip(keys, subgraph.outputs, results, strict=True):
        end = as_stored(build.within(real.node.scope), real, subgraph.tensors[index])
        if reader.has_changes:
            end = build.op("Identity", end, name=reader.prefix + key.replace(":", "_"))
            end.node.after = reader.last_effects
        outputs[key] = end.name
    return Signature({key: value.name for key, value in inputs.items()}, outputs)
