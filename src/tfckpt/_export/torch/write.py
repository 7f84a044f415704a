"""Writing the folder: the text of `model.py`, and the tensors of `model.safetensors`."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfckpt._analysis.frozen_weights import marked_as_variables
from tfckpt._edit.torch_layout.convert import TorchLayout
from tfckpt._export.torch import arithmetic, control, shapes  # noqa: F401 - importing them fills the table
from tfckpt._export.torch.forward_pass import ForwardPass
from tfckpt._export.torch.layers import declare
from tfckpt._export.torch.names import BUILTINS, Names, common_scope, scopes_of
from tfckpt._export.torch.polish import polished
from tfckpt._export.torch.printing import WIDTH, listed, printed
from tfckpt._export.torch.weights import Parameters, key_of
from tfckpt._graph.graph import Node, Value, split_name
from tfckpt._graph.ops.layers import LAYER
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.shapes import shape_text
from tfckpt._layers.raising import raise_layers
from tfckpt._layers.raising.layer_ops import Tags
from tfckpt._model.program.program import Program
from tfckpt._storage.formats.safetensors import write_safetensors
from tfckpt._storage.io import progress
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.forward import forward
from tfckpt._translate.primitives.translate import Translation, translate, with_input_ranks
from tfckpt._translate.refusal import refusal
from tfckpt.errors import UnsupportedError

_LONGEST_ATTRIBUTE, _LONGEST_VARIABLE = 44, 22
_LIGHT_LAYERS = ("BatchNormalization", "Dropout", "LayerNormalization")
_HEAD = '''"""A TensorFlow model in PyTorch, written by tfckpt.

`load()` gives the model with its weights, which are in model.safetensors.
"""

'''
_LOAD = '''def load(path=None):
    """The model with its weights, in eval mode. They lie beside this file."""
    model = Model()
    load_model(model, path or __file__.removesuffix(".py") + ".safetensors")
    return model.eval()
'''

_CODE, _WEIGHTS = "model.py", "model.safetensors"


class Source(NamedTuple):
    text: str
    tensors: dict[str, Data]
    #: The names of `forward`'s arguments.
    arguments: list[str]
    #: For each TensorFlow node that has no counterpart in PyTorch, the reason. If there is any, there is no text.
    refused: dict[Node, str]


@cache
def _helpers() -> dict[str, str]:
    with open(os.path.join(os.path.dirname(__file__), "helpers.txt"), encoding="ascii") as file:
        return {re.split(r"\W", text)[1]: text for text in file.read().strip().split("\n\n\n")}


def _words_in(text: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])\w+", re.sub(r'""".*?"""', "", text, flags=re.DOTALL)))


def _helpers_for(text: str) -> list[str]:
    used = _words_in(text)
    used |= {word for name, helper in _helpers().items() if name in used for word in _words_in(helper)}
    return [helper for name, helper in _helpers().items() if name in used]


def _described(names: Sequence[str], values: Sequence[Value]) -> list[str]:
    pairs = zip(names, values, strict=True)
    return [f"    {name}: {x.type_name or ''} {shape_text(x.shape)}" for name, x in pairs]


def _identifiers(names: Names, given: Sequence[str]) -> list[str]:
    return [names.new(scopes_of(split_name(name)[0], keep_last=True)) for name in given]


def _forward_method(model: Translation, code: ForwardPass, arguments: list[str], layers: dict[Node, str]) -> list[str]:
    graph = model.graph
    heavy = {attribute for node, attribute in layers.items() if node.op not in _LIGHT_LAYERS}
    body = list(printed(polished(code, heavy), 2))
    if any("device=device" in line for line in body):
        source = f"{arguments[0]}.device" if arguments else "next(iter(self.state_dict().values())).device"
        body.insert(0, f"        device = {source if arguments or code.weights.tensors else None}")
    if any(".to(dtype)" in line for line in body):
        has_weights = any("nn.Parameter" in line or "nn.Linear" in line for line in code.weights.lines)
        body.insert(0, f"        dtype = {'next(self.parameters()).dtype' if has_weights else 'torch.float32'}")
    head = [f"    def forward({listed(['self', *arguments])}):"]
    if len(head[0]) > WIDTH:
        head = ["    def forward(", *(f"        {name}," for name in ("self", *arguments)), "    ):"]
    outputs = _identifiers(Names(_LONGEST_ATTRIBUTE), model.outputs)
    about = ["Takes", *_described(arguments, graph.arguments), "and returns"] if arguments else ["Returns"]
    about += _described(outputs, graph.results)
    return [*head, '        """', *(f"        {line}" for line in about), '        """', *body]


def _file(init: list[str], forward: list[str]) -> str:
    model = "\n".join(["class Model(nn.Module):", "    def __init__(self):", *init, "", *forward])
    code = "\n\n\n".join([*_helpers_for(model), model, _LOAD])
    imports = {
        "torch": "import torch",
        "load_model": "from safetensors.torch import load_model",
        "nn": "from torch import nn",
        "F": "from torch.nn import functional as F",
    }
    return _HEAD + "\n".join(line for name, line in imports.items() if name in _words_in(code)) + "\n\n\n" + code


def source_of(model: Translation, weights: Parameters) -> Source:
    graph = model.graph
    layers = declare(graph, weights)
    paths = ("/".join(node.attrs[LAYER].name) for node in layers if node.op != "Dropout")
    outer = common_scope(scopes_of(path, keep_last=True) for path in paths)
    names = Names(_LONGEST_VARIABLE, [*BUILTINS, *_helpers()], outer)
    names.taken.remove("x")
    arguments = _identifiers(names, model.inputs)
    names.taken.add("x")
    code = ForwardPass(graph, weights, names, layers)
    code.code.update(zip(graph.arguments, arguments, strict=True))
    code.write(graph)
    if code.refused:
        return Source("", {}, arguments, code.refused)
    code.line(f"return {listed(map(code.tensor, graph.results))}")
    forward = _forward_method(model, code, arguments, layers)
    init = list(printed(ast.parse("\n".join(["super().__init__()", *weights.lines])).body, 2))
    return Source(_file(init, forward), weights.tensors, arguments, {})


def _frozen(program: Program) -> set[str]:
    """The keys of the variables that do not train. A TensorFlow 1 graph that trains none was built for inference."""
    state = program.state
    if not state.trainable and program.network.kind != "keras":
        return set()
    return {saved.key for node, saved in state.stored.items() if node not in state.trainable}


def _trains(program: Program, frozen: Container[str]) -> Callable[[Node], bool]:
    """Whether a constant that no layer holds is a parameter."""
    if program.state.variables:
        return lambda constant: constant.stored is not None and constant.stored.key not in frozen
    marked = marked_as_variables(program.graph)
    return lambda constant: key_of(constant) in marked if marked else "_name" in constant.attrs and is_weight(constant)


def generated(program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value]) -> Source:
    graph, notes = with_input_ranks(forward(program, list(inputs.values()), list(outputs.values())), list(inputs))
    layout, frozen = TorchLayout(program.contents), _frozen(program)
    graph = raise_layers(graph, Tags(layout.layer_names, frozen))
    model = translate(graph, list(inputs), list(outputs), "PyTorch")
    for name, value in (*inputs.items(), *outputs.items()):
        if value.kind == "string":
            cause = "is text, which PyTorch has no tensors for. Name numeric tensors with --input and --output"
            raise UnsupportedError(cause, file=program.file, tensor=name)
    names = {key: placement.name for key, placement in layout.placements.items()}
    source = source_of(model, Parameters(names, _trains(program, frozen)))
    if source.refused:
        refused = {model.sources.get(node, node): reason for node, reason in source.refused.items()}
        raise refusal(graph, list(inputs), refused, "PyTorch", list(outputs))
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return source


def write(
    program: Program, inputs: Mapping[str, Value], outputs: Mapping[str, Value], directory: File, overwrite: bool
) -> list[str]:
    """Gives the names of `forward`'s arguments."""
    source = generated(program, inputs, outputs)
    size = sum(data.nbytes for data in source.tensors.values())
    names, checksums = [_WEIGHTS, _CODE], Checksums(directory, _WEIGHTS)
    staging = staged(directory, lambda: names, overwrite, program.contents.inputs(), size, checksums=checksums)
    with progress.task("writing", size), staging as stage:
        with stage.create(_WEIGHTS) as out:
            write_safetensors(out, source.tensors, {"format": "pt", **blank(len(names))})
        with stage.create(_CODE) as out:
            out.write(source.text.encode())
    return source.arguments
