"""A model as PyTorch code and tensors, before anything is written."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._graph.graph import Graph, Value, all_nodes
from tfckpt._layers.blocks import find_blocks
from tfckpt._model.program.program import Program
from tfckpt._translate.primitives.translate import translate
from tfckpt._translate.refusal import refusal
from tfckpt._translate.torch.source import Source, source_of
from tfckpt._translate.torch.structure.boundaries import boundaries_of, worth_a_class
from tfckpt._translate.torch.weights import MADE_FROM, Parameters
from tfckpt._translate.training import frozen_keys, trains
from tfckpt.errors import UnsupportedError


def _mark_cells_weights(graph: Graph) -> None:
    """The constants of a recurrent cell are new ones, so they do not say which keys they come from."""
    for cell in (node for node in all_nodes(graph) if node.op in ("_LSTM", "_GRU", "_RNN")):
        for weight in cell.inputs[1 : 4 if "bias" in cell.attrs["optional"] else 3]:
            weight.node.attrs = {**weight.node.attrs, MADE_FROM: cell.attrs["keys"]}


def generated(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Source:
    layout = TorchLayout(program.contents)
    graph, notes = raised(program, inputs, outputs, layout.layer_names)
    _mark_cells_weights(graph)
    blocks = worth_a_class(find_blocks(graph))
    model = translate(graph, list(inputs), list(outputs), "PyTorch", boundaries=boundaries_of(blocks))
    for name, value in (*inputs.items(), *outputs.items()):
        if value.kind == "string":
            cause = "is text, which PyTorch has no tensors for. Name numeric tensors with --input and --output"
            raise UnsupportedError(cause, file=program.file, tensor=name)
    names = {key: placement.name for key, placement in layout.placements.items()}
    source = source_of(model, Parameters(names, trains(program, frozen_keys(program))), blocks)
    if source.refused:
        refused = {model.sources.get(node, node): reason for node, reason in source.refused.items()}
        raise refusal(graph, list(inputs), refused, "PyTorch", list(outputs))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return source
