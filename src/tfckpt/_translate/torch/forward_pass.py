"""The body of `forward`, at first with one assignment for each primitive, and the table of rules that write those."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.walks import reach
from tfckpt._storage.io import limits
from tfckpt._translate.primitives.builder import ABSENT, graphs_in, primitives_in
from tfckpt._translate.primitives.table import RuleTable, Untranslatable
from tfckpt._translate.torch.names import Names
from tfckpt._translate.torch.printing import call, listed, model_type, number, torch_type
from tfckpt._translate.torch.variables import LONGEST_VARIABLE, CodeVariables
from tfckpt._translate.torch.weights import Parameter, Parameters

#: A plain Python number in the code: an integer that is known now, or else an expression.
Term: TypeAlias = int | str

#: Longer vectors of integers are buffers.
_MOST_SIZES = 8
#: These are written out wherever they are used.
_PLAIN_NUMBER = re.compile(r"\w+(\.shape\[\d+\])?|-\d+")
_ONLY_HOLD = ("Cast", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Transpose", "Unsqueeze", "_OfRank")
_APPLY_MASKS = ("Add", "Sub", "Mul", "Where", "Expand", "Reshape", "Tile", "Transpose", "Unsqueeze")


class Number(NamedTuple):
    """Sizes, and arithmetic on them, stay out of tensors."""

    term: Term


class Sizes(NamedTuple):
    """A vector of plain Python integers."""

    parts: Sequence[Term]


#: What stands for a value in the code. A `str` is an expression for a tensor, or for a list of tensors.
Code: TypeAlias = str | Number | Sizes

#: Each takes the forward pass, the node and its inputs, with None for one that is left out. It gives the `Code` of the
#: output. For a node with several outputs, it gives one expression that unpacks into them.
CODE_RULES = RuleTable()
writes = CODE_RULES.enter


def _before_softmax(nodes: Sequence[Node]) -> set[Value]:
    def sources(value: Value) -> Sequence[Value]:
        return value.node.inputs if value.node.op in _APPLY_MASKS else ()

    scores = [node.inputs[0] for node in nodes if node.op in ("Softmax", "LogSoftmax")]
    masks = [mask for node in nodes if node.op == "_Attention" for mask in node.inputs[3:]]
    return reach([*scores, *masks], sources)


class ForwardPass:
    def __init__(self, graph: Graph, weights: Parameters, layers: Mapping[Node, str]) -> None:
        """`layers` has what the code calls the layer that does a node's work."""
        self.graph, self.weights, self.layers = graph, weights, layers
        self.variables = CodeVariables()
        #: The lines of each of the graph's own nodes. Those of a body are among them.
        self.lines: dict[Node, list[str]] = {}
        self.code: dict[Value, Code] = {}
        #: For each primitive that has no counterpart in PyTorch, the reason.
        self.refused: dict[Node, str] = {}
        nodes = list(primitives_in(graph))
        self.uses = Counter(value for node in nodes for value in node.inputs)
        self.uses.update(value for each in graphs_in(graph) for value in each.results)
        #: The values that a softmax's input is made from, element by element. An attention's mask is among them.
        self.scores = _before_softmax(nodes)
        self._indent, self._lines = "", list[str]()

    def line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(f"{head}:")
        self._indent += "    "
        yield
        self._indent = self._indent[:-4]

    def named(self, *parts: str) -> str:
        """A new variable that has a part to play."""
        return self.variables.new(Names(LONGEST_VARIABLE).stem(list(parts)))

    def variable(self, value: Value) -> str:
        """A new variable for a primitive's value."""
        name = self.variables.new()
        self.variables.values[name] = value
        return name

    def code_of(self, value: Value) -> Code:
        if value not in self.code:
            self.code[value] = self._constant(value)
        return self.code[value]

    def _constant(self, value: Value) -> Code:
        data, node = value.node.attrs["value"], value.node
        torch_type(data.dtype)
        is_plain = not (node.stored and data.dtype.kind == "float")
        if is_plain and data.shape == ():
            scalar = data.load()[()]
            return Number(int(scalar) if data.dtype.kind == "int" else f"({number(scalar)})")
        if is_plain and data.dtype.name in ("int32", "int64") and len(data.shape) == 1 and data.size <= _MOST_SIZES:
            return Sizes(data.load().tolist())
        return self.weights.text_of(Parameter.of(value))

    def is_number(self, value: Value) -> bool:
        return isinstance(self.code_of(value), Number)

    def known_sizes(self, value: Value) -> Sequence[Term] | None:
        code = self.code_of(value)
        return code.parts if isinstance(code, Sizes) else None

    def tensor(self, value: Value) -> str:
        code = self.code_of(value)
        if isinstance(code, str):
            return code
        items = code.term if isinstance(code, Number) else f"[{listed(code.parts)}]"
        is_usual = value.type_name in ("int64", "bool") and items != "[]"
        return call("torch.tensor", items, dtype=None if is_usual else model_type(value.dtype), device="device")

    def operand(self, value: Value) -> str:
        """A plain number if it is one, and else a tensor."""
        code = self.code_of(value)
        return str(code.term) if isinstance(code, Number) else self.tensor(value)

    def number(self, value: Value) -> Term:
        """A tensor of one element, as a plain number."""
        code = self.code_of(value)
        if isinstance(code, Sizes):
            return code.parts[0]
        return code.term if isinstance(code, Number) else f"{code}.item()"

    def sizes(self, value: Value) -> list[Term]:
        """The elements of an integer vector. Where their count is not known, one starred expression.

        torch.export follows a size that comes from `item()`, but not one that comes from `int()`.
        """
        code = self.code_of(value)
        if isinstance(code, Sizes):
            return list(code.parts)
        if (array := value.constant()) is not None:
            return list(array.reshape(-1).tolist())
        count = value.shape[0] if value.shape else None
        if count is None or count > limits.RANK:
            return [f"*{code}.tolist()"]
        return [f"{code}[{place}].item()" for place in range(count)]

    def _assign(self, value: Value, code: Code) -> None:
        if isinstance(code, Number) and not _PLAIN_NUMBER.fullmatch(str(code.term)):
            name = self.named("size" if value.kind == "int" else "number")
            self.line(f"{name} = {code.term}")
            self.variables.numbers.add(name)
            code = Number(name)
        elif isinstance(code, str) and not code.isidentifier():
            name = self.variable(value)
            self.line(f"{name} = {code}")
            code = name
        self.code[value] = code

    def _write(self, node: Node) -> None:
        if node.op not in CODE_RULES:
            raise Untranslatable("")
        for value in (*node.inputs, *node.outputs):
            if value.node.op != ABSENT:
                torch_type(value.dtype, only_held=node.op in _ONLY_HOLD)
        code = CODE_RULES[node.op](self, node, *(None if value.node.op == ABSENT else value for value in node.inputs))
        if all(value in self.code for value in node.outputs):  # control flow writes its own lines
            return
        if len(node.outputs) == 1:
            self._assign(node.outputs[0], code)
            return
        names = [self.variable(value) if self.uses[value] else "_" for value in node.outputs]
        self.line(f"{listed(names)} = {code}")
        self.code.update(zip(node.outputs, names, strict=True))

    def write(self, graph: Graph) -> None:
        """The graph's arguments must be in `code`."""
        for node in graph.nodes.values():
            if node.op in ("Const", ARGUMENT, ABSENT):
                continue
            indent = self._indent
            if graph is self.graph:
                self._lines = self.lines[node] = []
            try:
                self._write(node)
            except Untranslatable as reason:
                self.refused[node] = str(reason)
                self.code.update(dict.fromkeys(node.outputs, "refused"))
                self._indent = indent


class _Input(NamedTuple):
    code: ForwardPass
    value: Value

    def __format__(self, form: str) -> str:
        text = getattr(self.code, form or "tensor")(self.value)
        return listed(text) if form == "sizes" else str(text)


def writes_as(**templates: str) -> None:
    """Enter ops that are one expression.

    `{0}` is the first input as a tensor. `{0:number}`, `{0:operand}` and `{0:sizes}` give it in those forms, and
    `{axis}` is an attribute.
    """

    def filled(template: str, code: ForwardPass, node: Node, *inputs: Value) -> str:
        return template.format(*(_Input(code, value) for value in inputs), **node.attrs)

    for op, template in templates.items():
        writes(op)(partial(filled, template))
