"""A model as PyTorch code and tensors, before anything is written."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from tfckpt._edit.raised import raised
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._graph.graph import Graph, Value, all_nodes
from tfckpt._model.program.program import Program
from tfckpt._translate.torch.source import Source, written_as_torch
from tfckpt._translate.torch.weights import MADE_FROM, Parameters
from tfckpt._translate.training import frozen_keys, trains


def _mark_cells_weights(graph: Graph) -> None:
    """The constants of a recurrent cell are new ones, so they do not say which keys they come from."""
    for cell in (node for node in all_nodes(graph) if node.op in ("_LSTM", "_GRU", "_RNN")):
        for weight in cell.inputs[1 : 4 if "bias" in cell.attrs["optional"] else 3]:
            weight.node.attrs = {**weight.node.attrs, MADE_FROM: cell.attrs["keys"]}


def generated(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Source:
    layout = TorchLayout(program.contents)
    graph, notes, unsafe = raised(program, inputs, outputs, layout.layer_names)
    _mark_cells_weights(graph)
    names = {key: (placement.name, placement.readable) for key, placement in layout.placements.items()}
    source = written_as_torch(
        graph, list(inputs), list(outputs), Parameters(names, trains(program, frozen_keys(program))), unsafe
    )
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return source
