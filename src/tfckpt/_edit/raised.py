"""The forward pass as the writers of trainable models take it, with its layers raised and named."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._edit.resize.forward_pass import with_open_sizes
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.passes.quantization import before_rounding, has_quantized_values, with_clamps_alone
from tfckpt._graph.passes.reshapes import with_plain_reshapes
from tfckpt._layers.names import LayerNames
from tfckpt._layers.raising import raise_layers
from tfckpt._model.program.program import Program
from tfckpt._translate.forward import finished, unfolded
from tfckpt._translate.primitives.translate import with_input_ranks
from tfckpt._translate.training import AsTrained


class Raised(NamedTuple):
    graph: Graph
    #: What to tell the user, if the export succeeds.
    notes: list[str]
    #: The arguments and the axes whose size the arithmetic has built in, as in `total / 128`.
    unsafe: Sequence[tuple[int, int]]


def _rounded(outputs: Mapping[str, Value]) -> list[str]:
    real = {name: before_rounding(value) or value for name, value in outputs.items()}
    if not (rounded := [name for name, value in outputs.items() if real[name] is not value]):
        return []
    flags = " ".join(f"--output {shlex.quote(value.name)}" for value in real.values())
    return [f"{_names.quoted(rounded)} stays in integers, which have no gradient. To train it, export with {flags}"]


def raised(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value], names: LayerNames) -> Raised:
    model = AsTrained(program, inputs, outputs)
    program, fed, wanted = model.program, model.inputs, model.outputs
    graph = unfolded(program, fed, wanted)
    graph, sizes, unsafe = with_open_sizes(with_clamps_alone(graph) if has_quantized_values(graph) else graph)
    graph, notes = with_input_ranks(finished(program, graph, fed, wanted), list(inputs))
    layers = raise_layers(graph, model.tags(names))
    return Raised(
        with_plain_reshapes(layers, sizes), [*notes, *model.left_out(graph, layers), *_rounded(outputs)], unsafe
    )
