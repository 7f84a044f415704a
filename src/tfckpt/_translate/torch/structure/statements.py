"""The lines of one primitive, with gaps for all that may differ between two uses of a block."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfckpt._graph.graph import Node
from tfckpt._graph.walks import grouped, sources_first
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.printing import with_defaults
from tfckpt._translate.torch.variables import VARIABLE, CodeVariables

RETURN = "return"
#: One of these may differ between the uses of a block, as a number does.
_ACTIVATION = re.compile(r"_w0 = (F\.(?:relu6?|elu|selu|silu|gelu|mish|hardswish))\(_r0\)")
_GAP = re.compile(r"\b_([rwal])(\d+)\b")


@dataclass(eq=False)
class Statement:
    op: str
    #: `_r0` is the first of `reads`, and likewise `_w0`, `_a0` and `_l0`. No text from a model's file is in it.
    text: str
    #: CodeVariables. One that is read twice is there twice.
    reads: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    attributes: list[Attribute] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)
    #: For each literal, what it is: the keyword that it is passed by, a word for its function, or "".
    keywords: list[str] = field(default_factory=list)
    #: What it calls some of the variables that it reads, by their place in `reads`.
    takes: Mapping[int, str] = field(default_factory=dict)
    node: Node | None = None
    #: The use of a block that it lies in.
    owner: Hashable = None
    #: For a loop that stands for repeated statements, those of its last turn.
    steps: Sequence[Statement] = ()

    @property
    def form(self) -> Hashable:
        """Equal for statements that one line can stand for. Two orders of axes are two different things to do."""
        order = tuple(self.literals) if self.op == "Transpose" else ()
        return self.text, order, *(attribute.kind for attribute in self.attributes)

    @property
    def layer(self) -> Attribute | None:
        """The layer or the block that it calls, unless that is only a norm or a dropout."""
        return next((attribute for attribute in self.attributes if not attribute.is_light), None)

    def filled(self, reads: Sequence[str], attributes: Sequence[str], literals: Sequence[str]) -> str:
        fillings = {"r": reads, "w": self.writes, "a": attributes, "l": [f"({text})" for text in literals]}
        return _GAP.sub(lambda gap: fillings[gap[1]][int(gap[2])], self.text)

    def read_instead(self, attribute: Attribute, variable: str) -> None:
        """Take a variable wherever it takes that attribute."""
        kept = [each for each in self.attributes if each is not attribute]
        places, gaps = iter(range(len(kept))), []
        for each in self.attributes:
            gaps.append(f"_r{len(self.reads)}" if each is attribute else f"_a{next(places)}")
            self.reads += [variable] if each is attribute else []
        self.text = re.sub(r"\b_a(\d+)\b", lambda gap: gaps[int(gap[1])], self.text)
        self.attributes = kept

    def code(self, name_of: Callable[[Attribute], str]) -> str:
        return self.filled(self.reads, list(map(name_of, self.attributes)), self.literals)


def _is_literal(node: ast.AST) -> bool:
    if isinstance(node, (ast.Tuple, ast.List)):
        return bool(node.elts) and all(map(_is_literal, node.elts))
    node = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Constant) and node.value is not Ellipsis


def _constant_slice(node: ast.Slice) -> str | None:
    bounds = [bound or ast.Constant(None) for bound in (node.lower, node.upper)]
    is_constant = node.step is None and all(map(_is_literal, bounds))
    return f"slice({ast.unparse(bounds[0])}, {ast.unparse(bounds[1])})" if is_constant else None


def _word_for(call: ast.Call) -> str:
    function = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    return "pad" if "pad" in function else "pool_size" if "pool" in function else ""


class _Gaps(ast.NodeTransformer):
    def __init__(self, statement: Statement, attributes: Mapping[str, Attribute]) -> None:
        self.statement, self.attributes, self.keyword = statement, attributes, ""

    def _gap(self, letter: str, place: int) -> ast.Name:
        return ast.Name(f"_{letter}{place}")

    def visit(self, node: ast.AST) -> ast.AST:
        statement = self.statement
        if _is_literal(node):
            statement.literals.append(ast.unparse(node))
            statement.keywords.append(self.keyword)
            return self._gap("l", len(statement.literals) - 1)
        if isinstance(node, ast.Slice) and (text := _constant_slice(node)):
            statement.literals.append(text)
            statement.keywords.append("crop")
            return self._gap("l", len(statement.literals) - 1)
        if isinstance(node, ast.Name):
            return self._name(node)
        outer = self.keyword
        if isinstance(node, ast.keyword):
            self.keyword = node.arg or ""
        elif isinstance(node, ast.Call):
            self.keyword = _word_for(node)
            with_defaults(node)
        self.generic_visit(node)
        self.keyword = outer
        return node

    def _name(self, node: ast.Name) -> ast.Name:
        statement = self.statement
        if node.id in statement.writes:
            return self._gap("w", statement.writes.index(node.id))
        if node.id in self.attributes:
            statement.attributes.append(self.attributes[node.id])
            return self._gap("a", len(statement.attributes) - 1)
        if not VARIABLE.fullmatch(node.id):
            return node
        if self.keyword == "attn_mask":
            statement.takes = {**statement.takes, len(statement.reads): "mask"}
        statement.reads.append(node.id)
        return self._gap("r", len(statement.reads) - 1)


def parsed(op: str, text: str, attributes: Mapping[str, Attribute]) -> Statement:
    """`attributes` has them by what the text calls them."""
    return _statement(op, ast.parse(text), attributes)


def _statement(op: str, tree: ast.AST, attributes: Mapping[str, Attribute]) -> Statement:
    stored = (node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    statement = Statement(op, "", writes=[name for name in dict.fromkeys(stored) if VARIABLE.fullmatch(name)])
    statement.text = ast.unparse(_Gaps(statement, attributes).visit(tree))
    if activation := _ACTIVATION.fullmatch(statement.text):
        statement.text, statement.literals, statement.keywords = "_w0 = _l0(_r0)", [activation[1]], ["activation"]
    return statement


def parsed_steps(op: str, text: str, attributes: Mapping[str, Attribute], variables: CodeVariables) -> list[Statement]:
    """The padding before a layer and the cropping after it are steps of their own, as only some uses may need them."""
    tree = ast.parse(text)
    for unused in (node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == "_"):
        unused.id = variables.new()  # another use of the block may need it
    line, before, after = tree.body[0], list[Statement](), list[Statement]()
    if len(tree.body) == 1 and isinstance(line, ast.Assign):
        if op == "ConvTranspose" and isinstance(crop := line.value, ast.Subscript):
            line.value, crop.value = crop.value, ast.Name(variables.new(), ast.Load())
            after.append(parsed("Slice", f"{ast.unparse(line.targets[0])} = {ast.unparse(crop)}", attributes))
            line.targets = [ast.Name(crop.value.id, ast.Store())]
        arguments = line.value.args if isinstance(line.value, ast.Call) else []
        if arguments and isinstance(arguments[0], ast.Call) and _word_for(arguments[0]) == "pad":
            padding, arguments[0] = arguments[0], ast.Name(padded := variables.new(), ast.Load())
            before.append(parsed("Pad", f"{padded} = {ast.unparse(padding)}", attributes))
    return [*before, _statement(op, tree, attributes), *after]


def writers_in(statements: Iterable[Statement]) -> dict[str, Statement]:
    return {variable: statement for statement in statements for variable in statement.writes}


def readers_in(statements: Iterable[Statement]) -> dict[str, list[Statement]]:
    return grouped(statements, lambda statement: statement.reads)


def in_order(statements: Sequence[Statement], results: Sequence[Statement]) -> list[Statement]:
    """What the results and the checks need. The longest path comes first, so that a chain of layers stays together."""
    writers = writers_in(statements)

    def sources(statement: Statement) -> list[Statement]:
        return [writers[variable] for variable in statement.reads if variable in writers]

    starts = [*(statement for statement in statements if not statement.writes and statement.op != RETURN), *results]
    depths: dict[Statement, int] = {}
    for statement in sources_first(starts, sources):
        depths[statement] = 1 + max((depths.get(source, 0) for source in sources(statement)), default=0)

    def by_depth(statement: Statement) -> list[Statement]:
        is_a_list = statement.op in ("Concat", RETURN) and len(statement.reads) > 2  # which is in its author's order
        return sorted(sources(statement), key=lambda source: 0 if is_a_list else -depths[source])[::-1]

    return list(sources_first(starts, by_depth))


def replaced(body: Sequence[Statement], old: Iterable[Statement], new: Iterable[Statement]) -> list[Statement] | None:
    """The body, which ends with its `return`, in order again. None if the new statements would need each other."""
    gone = set(old)
    ordered = in_order([*(statement for statement in body if statement not in gone), *new], body[-1:])
    later = set(writers_in(ordered))
    for statement in ordered:
        if not later.isdisjoint(statement.reads):
            return None
        later.difference_update(statement.writes)
    return ordered
