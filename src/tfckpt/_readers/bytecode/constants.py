"""A stored constant as the expression that a person would have written for it."""

import ast
import math
import reprlib

from tfckpt._readers.bytecode.backslashes import CAUSE, InDoubt
from tfckpt._readers.bytecode.limits import MAX_NESTING, MisfitError, TooLargeError, UnreadableError
from tfckpt._readers.bytecode.stack import FunctionScope
from tfckpt._readers.bytecode.unmarshal import SetConstant, python_2_text


def literal(value: object, scope: FunctionScope, depth: int = 0) -> ast.expr:
    scope.work.spend(1 + len(value) // 100 if isinstance(value, str | bytes) else 1)
    if depth > MAX_NESTING:
        raise TooLargeError(f"nests constants more than {MAX_NESTING} deep")
    match value:
        case InDoubt():
            raise UnreadableError(f"has a constant that may not have been {reprlib.repr(value.stored)}: {CAUSE}")
        case tuple():
            return ast.Tuple([literal(item, scope, depth + 1) for item in value], ast.Load())
        case SetConstant():
            return ast.Set([literal(item, scope, depth + 1) for item in value.items])
        case slice():
            return sliced(*(literal(part, scope, depth + 1) for part in (value.start, value.stop, value.step)))
        case bytes() if scope.version < (3,):
            return ast.Constant(python_2_text(value))
        case None | bool() | str() | bytes():
            return ast.Constant(value)
        case int() | float():
            return _real(value)
        case complex():
            imaginary = ast.Constant(complex(0, abs(value.imag)))
            if value.real == 0:
                return ast.UnaryOp(ast.USub(), imaginary) if value.imag < 0 else imaginary
            return ast.BinOp(_real(value.real), ast.Sub() if value.imag < 0 else ast.Add(), imaginary)
    if value is Ellipsis:
        return ast.Constant(...)
    raise MisfitError("it has code among the items of a constant")


def _real(value: float) -> ast.expr:
    """With the sign apart, as the parser gives it. `ast.unparse` would write (-2) ** x as -2 ** x."""
    negative = value < 0 or (value == 0 and math.copysign(1, value) < 0)
    return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if negative else ast.Constant(value)


def is_none(node: object) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def sliced(*parts: ast.expr | None) -> ast.Slice:
    lower, upper, step = (None if is_none(part) else part for part in (*parts, None)[:3])
    return ast.Slice(lower, upper, step)


def text_of(node: object) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
