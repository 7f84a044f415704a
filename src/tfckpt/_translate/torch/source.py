"""The text of `model.py`, and the tensors of `model.safetensors`."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value, split_name
from tfckpt._graph.ops.layers import LAYER
from tfckpt._graph.shapes import shape_text
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.primitives.translate import Translation
from tfckpt._translate.torch import arithmetic, control, shapes  # noqa: F401 - importing them fills the table
from tfckpt._translate.torch.forward_pass import ForwardPass
from tfckpt._translate.torch.idioms import use_idioms
from tfckpt._translate.torch.layers import declare
from tfckpt._translate.torch.names import BUILTINS, Names, common_scope, expression, scopes_of
from tfckpt._translate.torch.polish import polished
from tfckpt._translate.torch.printing import WIDTH, listed, printed
from tfckpt._translate.torch.weights import Parameters

_LONGEST_ATTRIBUTE, _LONGEST_VARIABLE = 44, 22
_LIGHT_LAYERS = ("BatchNormalization", "Dropout", "LayerNormalization")
_READS_DTYPE = re.compile(r"(?<![\w.])dtype\b(?!=)")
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


class Source(NamedTuple):
    text: str
    tensors: dict[str, Data]
    #: The names of `forward`'s arguments.
    arguments: list[str]
    #: For each TensorFlow node that has no counterpart in PyTorch, the reason. If there is any, there is no text.
    refused: dict[Node, str]
    #: For a tensor that is made from the model's own values, their keys. In a frozen graph those are nodes' names.
    keys: Mapping[str, tuple[str, ...]] = {}
    #: The further names that `state_dict()` has for a tensor, each with its name in `tensors`.
    tied: Mapping[str, str] = {}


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


def _float_tensor(code: ForwardPass, arguments: list[str]) -> str:
    """A tensor that `.half()` changes, or else an input. A model with neither gets an empty buffer for the purpose."""
    held = (name for name, data in code.weights.tensors.items() if data.dtype.name == "float32")
    given = (name for name, value in zip(arguments, code.graph.arguments, strict=True) if value.type_name == "float32")
    if name := next(held, None):
        return expression(tuple(name.split(".")))
    return next(given, None) or code.weights.empty_buffer()


def _forward_method(model: Translation, code: ForwardPass, arguments: list[str], layers: dict[Node, str]) -> list[str]:
    graph = model.graph
    heavy = {attribute for node, attribute in layers.items() if node.op not in _LIGHT_LAYERS}
    body = list(printed(polished(code, heavy), 2))
    if any("device=device" in line for line in body):
        source = f"{arguments[0]}.device" if arguments else "next(iter(self.state_dict().values())).device"
        body.insert(0, f"        device = {source if arguments or code.weights.tensors else None}")
    if any(_READS_DTYPE.search(line) for line in body):
        body.insert(0, f"        dtype = {_float_tensor(code, arguments)}.dtype")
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
    graph = use_idioms(model.graph)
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
    return Source(_file(init, forward), weights.tensors, arguments, {}, weights.keys, weights.tied)
