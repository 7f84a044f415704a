"""Reading the text that `tfckpt._graph.text` prints, so that a pass is tested by its before and after.

    check(without_unused, '''
        graph(x: float32[2]):
          y = Mul(x, 2.0)
          z = Neg(x)
          return y
    ''', '''
        graph(x: float32[2]):
          y = Mul(x, 2.0)
          return y
    ''')

Beyond what is printed, the reader takes `c = Const(2.0)` for a constant that is shared, `y: float32[2] = ...` to state
an output's type and shape, and comments. `Const(float32[3,4])` has seeded values. A plain number takes the type of the
inputs beside it.
"""

import ast
import difflib
import itertools
import re
import textwrap
import zlib

import numpy as np

from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.storage import StoredAt
from tfckpt._graph.text import graph_text
from tfckpt._graph.verifier import verify
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import InMemory

_TOKEN = re.compile(
    r"""b?'(?:\\.|[^'])*'|b?"(?:\\.|[^"])*"|-?\d[\d.]*(?:e[-+]?\d+)?|-inf|\.\.\.|[A-Za-z_][\w./]*(?::\d+)?|\S"""
)
_WORDS = {"True": True, "False": False, "None": None, "inf": np.inf, "-inf": -np.inf, "nan": np.nan, "?": None}


class _Name(str):
    """A node's or a value's."""


class _Line:
    def __init__(self, text):
        self.text, self.indent = text, len(text) - len(text.lstrip())
        self.tokens = list(itertools.takewhile("#".__ne__, _TOKEN.findall(text)))

    def peek(self, ahead=0):
        return self.tokens[ahead] if ahead < len(self.tokens) else None

    def take(self):
        assert self.tokens, f"ends too soon: {self.text}"
        return self.tokens.pop(0)

    def skip(self, token):
        return self.peek() == token and bool(self.take())

    def expect(self, token):
        assert self.skip(token), f"expected {token!r}: {self.text}"

    def several(self, read, closing=None):
        items = []
        while self.peek() != closing:
            items.append(read())
            if not self.skip(","):
                break
        if closing:
            self.expect(closing)
        return items

    def type(self):
        dtype = dtypes.BY_NAME.get(self.take())
        return dtype, tuple(self.several(self.literal, "]")) if self.skip("[") else None

    def argument(self):
        name = self.take()
        self.expect(":")
        return name, *self.type()

    def literal(self):
        if self.peek() in dtypes.BY_NAME and self.peek(1) == "[":
            seed = zlib.crc32(self.text.strip().encode())
            dtype, shape = self.type()
            return InMemory(np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(dtype.numpy))
        token = self.take()
        if token in dtypes.BY_NAME:
            if not self.skip("("):
                return dtypes.BY_NAME[token]
            return InMemory(np.array(self.several(self.literal, ")")[0], dtypes.BY_NAME[token].numpy))
        if token == "[":
            return self.several(self.literal, "]")
        if token == "(":
            return tuple(self.several(self.literal, ")"))
        if token in _WORDS:
            return _WORDS[token]
        return _Name(token) if re.fullmatch(r"[A-Za-z_][\w./:]*", token) else ast.literal_eval(token)

    def operand_or_attribute(self):
        if self.peek(1) != "=":
            return None, self.literal()
        name, _ = self.take(), self.take()
        return name, _attribute(self.literal())


def _attribute(item):
    if isinstance(item, list):
        return ShapeAttr(None if item == [...] else tuple(item))
    return tuple(map(_attribute, item)) if type(item) is tuple else item


def _grouped(signature, operands):
    """The operands as the builder takes them: a list for each input of the op that is a list."""
    lists = [bool(argument.number or argument.mixed) for argument in signature.inputs]
    size = (len(operands) - lists.count(False)) // max(1, sum(lists))
    rest = iter(operands)
    groups = [list(itertools.islice(rest, size)) if is_list else next(rest) for is_list in lists]
    assert next(rest, None) is None, "too many inputs"
    return groups


class _GraphReader:
    def __init__(self, lines, functions, name):
        self.lines, self.functions = lines, functions
        self.graph = Graph(name, "test", functions)
        self.build = Builder(self.graph)

    def read(self):
        heading = self.lines.pop(0)
        heading.take()
        heading.expect("(")
        for argument in heading.several(heading.argument, ")"):
            self.graph.add_argument(*argument)
        back_edges = []
        while self.lines and self.lines[0].indent > heading.indent:
            line = self.lines.pop(0)
            if line.peek(1) not in ("=", ":") and line.skip("return"):
                self.graph.results = [self._value(item) for item in line.several(line.literal)]
            elif line.peek(1) not in ("=", ":") and line.skip("run"):
                self.graph.effects = [self.graph.nodes[name] for name in line.several(line.take)]
            else:
                back_edges += self._node(line)
            assert not line.tokens, f"cannot read the end of: {line.text}"
        for node, slot, name in back_edges:
            node.inputs[slot] = self._value(name)
        return self.graph

    def _value(self, item):
        if not isinstance(item, _Name):
            return item if isinstance(item, Value) else self.build.constant(item)
        value = self.graph.value(item)
        assert value is not None, f"there is no value {item}"
        return value

    def _bodies(self, line, op):
        """The attributes that hold the bodies below the line."""
        attrs = {}
        while self.lines and self.lines[0].indent > line.indent:
            attribute = self.lines[0].peek()
            name = op if attribute == "function" else f"{attribute}_{len(self.functions)}"
            self.functions[name] = None
            body = self.functions[name] = _GraphReader(self.lines, self.functions, name).read()
            if attribute == "branches":
                attrs[attribute] = (*attrs.get(attribute, ()), Function(name, body))
            elif attribute != "function":
                attrs[attribute] = Function(name, body)
            if attribute not in ("cond", "body", "function"):
                attrs["Tout"] = tuple(value.dtype for value in body.results)
        return attrs

    def _node(self, line):
        """Adds the node, and gives the inputs that are still to come."""
        name = line.take()
        stated = line.several(line.type) if line.skip(":") else []
        line.expect("=")
        op = line.take()
        line.expect("(")
        given = line.several(line.operand_or_attribute, ")")
        operands = [item for key, item in given if key is None]
        attrs = {key: item for key, item in given if key} | self._bodies(line, op)
        later = {
            slot: item
            for slot, item in enumerate(operands)
            if op.endswith("Merge") and isinstance(item, _Name) and self.graph.value(item) is None
        }
        known = [operands[0] if slot in later else item for slot, item in enumerate(operands)]
        node = self._add(name, op, [self._value(i) if isinstance(i, _Name) else i for i in known], attrs, stated)
        assert node.name == name, f"{name} is there twice"
        for value, (_, shape) in zip(node.outputs, stated, strict=False):
            value.stated = value.shape = shape
        if line.skip("stored"):
            node.stored = StoredAt(line.literal())
        if line.skip("after"):
            node.after = [self.graph.nodes[earlier] for earlier in line.several(line.take)]
        return [(node, slot, item) for slot, item in later.items()]

    def _add(self, name, op, operands, attrs, stated):
        if op == "Const":
            return self.build.constant(*operands, name=name).node
        if op == "Placeholder":
            return self.build.placeholder(name, attrs["dtype"], attrs.get("shape", ShapeAttr(None)).dims).node
        if signature := signature_of(op):
            return self.build.node(op, *_grouped(signature, operands), name=name, **attrs)
        return self.graph.add(name, op, [self._value(item) for item in operands], attrs, stated)


def read_graph(text):
    """The graph, verified and with its shapes inferred."""
    lines = [line for line in map(_Line, text.splitlines()) if line.tokens]
    functions = {}
    graph = _GraphReader(lines, functions, "").read()
    assert not lines, f"lies outside the graph: {lines[0].text}"
    verify(graph)
    infer_shapes(graph)
    return graph


def assert_text(graph, expected, shapes=False):
    verify(graph)
    printed, expected = graph_text(graph, shapes), textwrap.dedent(expected).strip()
    assert printed == expected, "\n".join(["", *difflib.ndiff(expected.splitlines(), printed.splitlines())])


def check(run, before, after, shapes=False):
    """`run` turns the graph `before` into a sound graph that prints as `after`, and leaves the old one alone."""
    graph = read_graph(before)
    printed = graph_text(graph)
    changed = run(graph)
    assert_text(changed, after, shapes)
    assert graph_text(graph) == printed, "the pass changed the graph that it was given"
    return changed


def check_unchanged(run, text):
    check(run, text, graph_text(read_graph(text)))


def fix_values(graph, values):
    """The graph with constants that can be folded in place of these values. An argument that is fixed is dropped."""
    rewriter = Rewriter(graph)
    for value, array in values.items():
        constant = rewriter[value] = Builder(rewriter.new).constant(InMemory(array), name=f"{value.node.name}/fixed")
        constant.node.attrs = {**constant.node.attrs, FOLDED: True}
    for node in graph.order:
        if not (node.op == ARGUMENT and node.outputs[0] in values):
            rewriter.copy(node)
    fixed = rewriter.finish()
    fixed.arguments = [rewriter[value] for value in graph.arguments if value not in values]
    return fixed
