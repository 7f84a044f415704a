"""Python's operators, as the instructions name and number them."""

import ast


class ClassicDiv(ast.Div):
    """Python 2's `/` without `from __future__ import division`. It floors if both operands are integers."""


ClassicDiv.__name__ = "Div"  # `ast.unparse` finds an operator's symbol by this name

#: By what follows BINARY_ or INPLACE_ up to 3.10. From 3.11 BINARY_OP numbers them in this order, then again in place.
NUMBERED: dict[str, type[ast.operator]] = {
    "ADD": ast.Add,
    "AND": ast.BitAnd,
    "FLOOR_DIVIDE": ast.FloorDiv,
    "LSHIFT": ast.LShift,
    "MATRIX_MULTIPLY": ast.MatMult,
    "MULTIPLY": ast.Mult,
    "MODULO": ast.Mod,
    "OR": ast.BitOr,
    "POWER": ast.Pow,
    "RSHIFT": ast.RShift,
    "SUBTRACT": ast.Sub,
    "TRUE_DIVIDE": ast.Div,
    "XOR": ast.BitXor,
}
BINARY: dict[str, type[ast.operator]] = {**NUMBERED, "DIVIDE": ClassicDiv}
UNARY: dict[str, type[ast.unaryop]] = {
    "UNARY_POSITIVE": ast.UAdd,
    "UNARY_NEGATIVE": ast.USub,
    "UNARY_NOT": ast.Not,
    "UNARY_INVERT": ast.Invert,
}
#: In the order of COMPARE_OP's argument. From 3.9 the last four have instructions of their own.
ORDERINGS: tuple[type[ast.cmpop], ...] = (ast.Lt, ast.LtE, ast.Eq, ast.NotEq, ast.Gt, ast.GtE)
MEMBERSHIPS: tuple[type[ast.cmpop], ...] = (ast.In, ast.NotIn)
IDENTITIES: tuple[type[ast.cmpop], ...] = (ast.Is, ast.IsNot)
