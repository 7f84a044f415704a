"""Python source as text: numbers, shapes, types and calls, and statements as ruff's formatter would print them."""

from __future__ import annotations

import ast
import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tfckpt._lazy import np
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.primitives.table import Untranslatable

_TYPES = ("float16", "bfloat16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool")
_LARGEST_SINGLE = 3.4028234663852886e38

WIDTH = 88
_INDENT = "    "


def number(value: Any) -> str:
    """A float32 is given with the fewest digits that still mean it."""
    if isinstance(value, (bool, np.bool_, int, np.integer)):
        return repr(value if isinstance(value, int) else value.item())
    if not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "torch.inf" if value > 0 else "-torch.inf"
    if isinstance(value, np.float64):
        return repr(float(value))
    if abs(float(value)) == _LARGEST_SINGLE:  # in fewer digits it would be too large
        return f"torch.finfo(torch.float32).{'max' if value > 0 else 'min'}"
    is_single = abs(float(value)) <= _LARGEST_SINGLE and float(np.float32(value)) == float(value)
    return repr(float(str(np.float32(value))) if is_single else float(value))


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def as_tuple(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({texts[0]},)" if len(texts) == 1 else f"({listed(texts)})"


def one_or_each(items: Iterable[object]) -> str:
    """PyTorch takes one number where all axes have the same."""
    texts = list(map(str, items))
    return texts[0] if len(set(texts)) == 1 else as_tuple(texts)


def torch_type(dtype: DType | None, only_held: bool = False) -> str:
    """PyTorch holds wide unsigned integers and converts them, but does not compute with them."""
    if only_held and dtype is not None and dtype.name in ("uint16", "uint32", "uint64"):
        return f"torch.{dtype.name}"
    if dtype is None or dtype.numpy_name.removeprefix("ml_dtypes.") not in _TYPES:
        raise Untranslatable(f"on {dtype.name if dtype else 'unknown'} values, which PyTorch cannot compute with")
    return f"torch.{dtype.numpy_name.removeprefix('ml_dtypes.')}"


def model_type(dtype: DType | None) -> str:
    """For a tensor that `forward` makes. What was float32 follows the model to `.half()` and `.double()`."""
    return "dtype" if dtype is not None and dtype.name == "float32" else torch_type(dtype)


def call(function: str, *arguments: object, **keywords: object) -> str:
    """A keyword that is None is left out."""
    named = (f"{name}={value}" for name, value in keywords.items() if value is not None)
    return f"{function}({listed([*arguments, *named])})"


def _is_simple(bound: ast.expr | None) -> bool:
    bound = bound.operand if isinstance(bound, ast.UnaryOp) else bound
    return bound is None or isinstance(bound, (ast.Name, ast.Constant))


def with_defaults(node: ast.Call) -> None:
    """Two calls are easier to compare if both state every keyword. The printer leaves the defaults out again."""
    if defaults := _defaults_of(node):
        given = {keyword.arg: keyword.value for keyword in node.keywords}
        values = {name: ast.Constant(value) for name, value in defaults.items()} | given
        node.keywords = [ast.keyword(name, value) for name, value in values.items()]


def _defaults_of(node: ast.Call) -> dict[str | None, Any]:
    is_pooling = isinstance(node.func, ast.Attribute) and node.func.attr.startswith(("max_pool", "avg_pool"))
    return {"stride": None, "padding": 0, "ceil_mode": False} if is_pooling else {}


def _as_slice(node: ast.expr) -> ast.expr:
    is_slice = isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "slice"
    return ast.Slice(*node.args) if is_slice and isinstance(node, ast.Call) else node


class _Plain(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        defaults = {name: ast.dump(ast.Constant(value)) for name, value in _defaults_of(node).items()}
        node.keywords = [
            each for each in node.keywords if not defaults or defaults.get(each.arg) != ast.dump(each.value)
        ]
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        items = list(map(_as_slice, node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]))
        for bounds in (item for item in items if isinstance(item, ast.Slice)):
            bounds.lower, bounds.upper = (None if _is_none(bound) else bound for bound in (bounds.lower, bounds.upper))
        node.slice = ast.Tuple(items, ast.Load()) if isinstance(node.slice, ast.Tuple) else items[0]
        return self.generic_visit(node)


def _is_none(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def parsed_plainly(lines: Iterable[str]) -> list[ast.stmt]:
    """With `x[1:]` for `x[slice(1, None)]`, and without the keywords that `with_defaults` added."""
    return [_Plain().visit(statement) for statement in ast.parse("\n".join(lines)).body]


class _Respell(ast.NodeTransformer):
    """Python's own printer differs in its quotes, its exponents and the spaces in a slice."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str):
            return ast.Name('"' + node.value.encode("unicode_escape").decode().replace('"', '\\"') + '"')
        return ast.Name(repr(node.value).replace("e+", "e")) if isinstance(node.value, float) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp) and not node.keywords:
            node.args = [ast.Name(one_line(node.args[0])[1:-1])]
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        is_negated = [isinstance(value, ast.UnaryOp) for value in node.values]
        node.values = [
            ast.Name(one_line(x)) if is_not else x for x, is_not in zip(node.values, is_negated, strict=True)
        ]
        return self.generic_visit(node)

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        bounds = [node.lower, node.upper, *([node.step] if node.step else [])]
        texts = [one_line(bound) if bound else "" for bound in bounds]
        if all(map(_is_simple, bounds)):
            return ast.Name(":".join(texts))
        return ast.Name(":".join(f" {text} " if text else "" for text in texts).strip())


def one_line(node: ast.AST) -> str:
    text = ast.unparse(ast.fix_missing_locations(_Respell().visit(copy.deepcopy(node))))
    if isinstance(node, (ast.Assign, ast.Return)) and isinstance(node.value, ast.Tuple) and len(node.value.elts) > 1:
        value = one_line(node.value)
        return text.removesuffix(value) + value[1:-1]
    return text


def _bracketed(node: ast.AST) -> tuple[str, Sequence[ast.AST], str] | None:
    """What comes before its last brackets' items, those items, and what closes them."""
    if isinstance(node, ast.keyword) and (inner := _bracketed(node.value)):
        return f"{node.arg}={inner[0]}", inner[1], inner[2]
    if isinstance(node, ast.Call) and [type(each) for each in (*node.args, *node.keywords)] == [ast.GeneratorExp]:
        return f"{one_line(node.func)}(", [ast.Name(one_line(node.args[0])[1:-1])], ")"
    if isinstance(node, ast.Call) and (node.args or node.keywords):
        return f"{one_line(node.func)}(", [*node.args, *node.keywords], ")"
    if isinstance(node, ast.BinOp) and isinstance(node.right, ast.Call) and not isinstance(node.left, ast.BinOp):
        inner = _bracketed(node.right)
        return inner and (one_line(node).removesuffix(one_line(node.right)) + inner[0], inner[1], inner[2])
    if isinstance(node, ast.Subscript):
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        return one_line(ast.Subscript(node.value, ast.Name(""))).removesuffix("]"), items, "]"
    if isinstance(node, ast.List) and node.elts:
        return "[", node.elts, "]"
    if isinstance(node, ast.Tuple) and len(node.elts) > 1:
        return "(", node.elts, ")"
    return None


def _pieces(node: ast.AST) -> list[str]:
    """A line each, for a choice or a sum that is too long for one."""
    if isinstance(node, ast.IfExp) and not any(isinstance(part, ast.IfExp) for part in (node.body, node.test)):
        return [one_line(node.body), f"if {one_line(node.test)}", f"else {one_line(node.orelse)}"]
    if isinstance(node, ast.BinOp):
        last = one_line(ast.BinOp(ast.Name(""), node.op, node.right))
        first = one_line(node).removesuffix(last)
        is_a_sum = all(isinstance(getattr(each, "op", None), (ast.Add, ast.Sub)) for each in (node, node.left))
        return [*(_pieces(node.left) if is_a_sum else [first]), last.strip()]
    return []


def _spread(indent: str, before: str, node: ast.AST, after: str) -> Iterator[str]:
    """A line that is too long is opened at its last brackets. The items go on one line, or else each on its own."""
    text, parts, inner = one_line(node), _bracketed(node), indent + _INDENT
    line = indent + before + text + after
    if len(line) <= WIDTH:
        yield line
    elif parts is None or len(indent + before + parts[0]) > WIDTH:
        is_value = bool(before) and len(inner + text) <= WIDTH
        if before and not is_value and (pieces := _pieces(node)):
            yield from [f"{indent}{before}(", *(inner + piece for piece in pieces), f"{indent}){after}"]
            return
        yield from [f"{indent}{before}(", inner + text, f"{indent}){after}"] if is_value else [line]
    else:
        yield indent + before + parts[0]
        together = inner + ", ".join(map(one_line, parts[1]))
        if len(together) <= WIDTH and not isinstance(node, (ast.List, ast.Tuple)):
            yield together
        else:
            comma = "," if len(parts[1]) > 1 or isinstance(node, ast.List) else ""
            yield from (line for item in parts[1] for line in _spread(inner, "", item, comma))
        yield indent + parts[2] + after


def printed(block: Sequence[ast.stmt], depth: int) -> Iterator[str]:
    indent = _INDENT * depth
    for statement in block:
        if isinstance(statement, (ast.If, ast.While, ast.For)):
            if isinstance(statement, ast.For):
                yield f"{indent}for {one_line(statement.target).strip('()')} in {one_line(statement.iter)}:"
            else:
                yield f"{indent}{type(statement).__name__.lower()} {one_line(statement.test)}:"
            yield from printed(statement.body or [ast.Pass()], depth + 1)
            if statement.orelse:
                yield f"{indent}else:"
                yield from printed(statement.orelse, depth + 1)
        elif isinstance(statement, ast.Raise) and statement.exc:
            yield from _spread(indent, "raise ", statement.exc, "")
        elif len(indent + (line := one_line(statement))) <= WIDTH or not hasattr(statement, "value"):
            yield indent + line
        elif isinstance(statement, ast.Assign):
            target = one_line(ast.Assign(statement.targets, ast.Name(""))).rstrip() + " "
            if isinstance(statement.targets[0], ast.Tuple) and len(indent + target) > WIDTH - 20:
                yield from (f"{indent}(", *(f"{indent}{_INDENT}{one_line(x)}," for x in statement.targets[0].elts))
                target = ") = "
            yield from _spread(indent, target, statement.value, "")
        else:
            yield from _spread(indent, "return " if isinstance(statement, ast.Return) else "", statement.value, "")
