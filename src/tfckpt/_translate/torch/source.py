"""The text of `model.py`, and the tensors of `model.safetensors`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import follow
from tfckpt._layers.blocks import find_blocks
from tfckpt._layers.blocks.activations import with_one_activation
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.primitives.translate import translate
from tfckpt._translate.refusal import refusal
from tfckpt._translate.torch import arithmetic, control, shapes  # noqa: F401 - importing them fills the table
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.forward_pass import ForwardPass
from tfckpt._translate.torch.idioms import use_idioms
from tfckpt._translate.torch.layers import declare
from tfckpt._translate.torch.names import BUILTINS
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.arguments import model_arguments
from tfckpt._translate.torch.structure.boundaries import boundaries_of, worth_a_class
from tfckpt._translate.torch.structure.layout import ModelLayout
from tfckpt._translate.torch.structure.lists import BlockLists
from tfckpt._translate.torch.structure.outlining import Outliner
from tfckpt._translate.torch.structure.statements import RETURN, Statement, in_order, parsed, parsed_steps
from tfckpt._translate.torch.text import ClassPrinter
from tfckpt._translate.torch.weights import Parameters, Part
from tfckpt.errors import UnsupportedError

_HEAD = '''"""A TensorFlow model in PyTorch, written by tfckpt.

`load()` gives the model with its weights, which are in model.safetensors.
"""

'''
_LOAD = '''def load(path=None):
    """The model with its weights, in eval mode. They lie beside this file."""
    model = Model()
{}
    return model.eval()
'''
_STRICTLY = '    load_model(model, path or __file__.removesuffix(".py") + ".safetensors")'
#: The file from `convert` has a tied weight under each of its names, and also the weights that the outputs do not need.
_LENIENTLY = """\
    path = path or __file__.removesuffix(".py") + ".safetensors"
    missing, _ = load_model(model, path, strict=False)  # the file may hold more
    if missing:
        raise KeyError(f"{path} lacks {sorted(missing)}")"""


class Source(NamedTuple):
    #: Gives the text. Those who need only the tensors are spared the printing.
    text: Callable[[], str]
    tensors: dict[str, Data]
    #: The names of `forward`'s arguments.
    arguments: list[str]
    #: Those of its arguments and then of its results.
    shapes: list[PartialShape | None]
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


def _file(classes: list[str], is_strict: bool) -> str:
    code = "\n\n\n".join(
        [*_helpers_for("\n".join(classes)), *classes, _LOAD.format(_STRICTLY if is_strict else _LENIENTLY)]
    )
    imports = {
        "torch": "import torch",
        "load_model": "from safetensors.torch import load_model",
        "nn": "from torch import nn",
        "F": "from torch.nn import functional as F",
    }
    return _HEAD + "\n".join(line for name, line in imports.items() if name in _words_in(code)) + "\n\n\n" + code


def _statements(code: ForwardPass, results: Sequence[str], owners: Mapping[str, Hashable]) -> list[Statement]:
    """`owners` has the use of a block that each raised node lies in, by the node's name."""
    body = []
    for node, lines in code.lines.items():
        for statement in (
            parsed_steps(node.op, "\n".join(lines), code.weights.attributes, code.variables) if lines else ()
        ):
            statement.node, statement.owner = node, owners.get(node.attrs.get("_source", ""))
            body.append(statement)
    body.append(parsed(RETURN, f"return {listed(results)}", code.weights.attributes))
    return in_order(body, body[-1:])


def _size_check(variable: str, name: str, value: Value, axis: int) -> Statement:
    size = (value.shape or ())[axis]
    message = f"the model is built for {name}.shape[{axis}] == {size}"
    return parsed("Check", f"if {variable}.shape[{axis}] != {size}:\n    raise ValueError({message!r})", {})


def _own_attributes(body: Sequence[Statement], weights: Parameters, lists: Iterable[Attribute]) -> list[Attribute]:
    """Those of the model itself, in the order of their use. One that no line uses may hold a weight of another."""
    outer = {inner: blocks for blocks in lists for inner in blocks.inner.values()}
    used = [follow(attribute, outer.get) for statement in body for attribute in statement.attributes]
    unused = (attribute for attribute in weights.attributes.values() if not attribute.is_dropout)
    return [attribute for attribute in dict.fromkeys([*used, *unused]) if not attribute.is_held]


def written_as_torch(
    raised: Graph,
    inputs: Sequence[str],
    outputs: Sequence[str],
    weights: Parameters,
    checked: Sequence[tuple[int, int]] = (),
) -> Source:
    """The names are for the graph's arguments and results. `checked` has arguments and axes whose size must be so."""
    searched, activations = with_one_activation(raised)
    blocks = worth_a_class(find_blocks(searched))
    model = translate(raised, inputs, outputs, "PyTorch", boundaries=boundaries_of(blocks, raised))
    for name, value in zip([*inputs, *outputs], [*raised.arguments, *raised.results], strict=True):
        if value.kind == "string":
            cause = "is text, which PyTorch has no tensors for. Name numeric tensors with --input and --output"
            raise UnsupportedError(cause, file=raised.file, tensor=name)
    graph = use_idioms(model.graph)
    code = ForwardPass(graph, weights, declare(graph, weights))
    given = [code.variable(value) for value in graph.arguments]
    code.code.update(zip(graph.arguments, given, strict=True))
    code.write(graph)
    if code.refused:
        refused = {model.sources.get(node, node): reason for node, reason in code.refused.items()}
        raise refusal(raised, inputs, refused, "PyTorch", outputs)
    owners = {node.name: use for block in blocks for use in block.uses for node in use.nodes}
    owners |= {node.name: owners[last] for last, nodes in activations.items() if last in owners for node in nodes}
    body = _statements(code, list(map(code.tensor, graph.results)), owners)
    reserved = [*BUILTINS, *_helpers()]
    names = model_arguments(dict(zip(given, model.inputs, strict=True)), body, code.variables, reserved)
    arguments = dict(zip(given, names, strict=True))
    body = [*(_size_check(given[n], names[n], graph.arguments[n], axis) for n, axis in checked), *body]
    outliner = Outliner(body, arguments, code.variables, reserved)
    outliner.attention()
    outliner.units()
    outliner.blocks(block.uses for block in blocks)
    lists = BlockLists(outliner.body, code.variables)
    layout = ModelLayout(_own_attributes(lists.body, weights, lists.lists.values()))
    printer = ClassPrinter(code.variables, weights, reserved)

    def text() -> str:
        classes = [printer.block(*outlined) for outlined in outliner.classes]
        used = {key for weight in weights.stored.values() for key in weight.keys}
        is_strict = not weights.ties and used.issuperset(weights.names)
        return _file([*classes, printer.model(model, layout, lists.body, arguments)], is_strict)

    def key(part: Part) -> str:
        return f"{layout.keys[part[0]]}.{part[1]}".rstrip(".")

    tensors = {key(part): weight.data for part, weight in weights.stored.items()}
    tensors |= {key(part): data for part, data in weights.others.items()}
    keys = {key(part): weight.keys for part, weight in weights.stored.items()}
    sizes = [value.shape for value in (*graph.arguments, *graph.results)]
    return Source(text, tensors, names, sizes, keys, {key(part): key(home) for part, home in weights.ties.items()})
