"""Writes a test and its two outcomes as a person would: with `and`, `or`, `assert` or a conditional expression."""

import ast

_OPPOSITES: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}


def negated(test: ast.expr) -> ast.expr:
    """Only its truth is the opposite. `not a < b` stays so, because of NaN."""
    match test:
        case ast.UnaryOp(op=ast.Not()):
            return test.operand
        case ast.Compare(ops=[operator]) if type(operator) in _OPPOSITES:
            return ast.Compare(test.left, [_OPPOSITES[type(operator)]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def combined(operator: type[ast.boolop], first: ast.expr, second: ast.expr) -> ast.expr:
    *before, left = _operands(operator, first)
    right, *after = _operands(operator, second)
    middle = [left, right]
    match left, right:
        case ast.Compare(), ast.Compare() if operator is ast.And and left.comparators[-1] is right.left:
            middle = [ast.Compare(left.left, left.ops + right.ops, left.comparators + right.comparators)]
    values = [*before, *middle, *after]
    return ast.BoolOp(operator(), values) if len(values) > 1 else values[0]


def _operands(operator: type[ast.boolop], node: ast.expr) -> list[ast.expr]:
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, operator) else [node]


def chosen(test: ast.expr, if_true: ast.expr, if_false: ast.expr, *, true_first: bool = True) -> ast.expr:
    if _operands(ast.And, test)[-1] is if_true or test is if_true:
        return combined(ast.Or, test, if_false)
    if _operands(ast.Or, test)[-1] is if_false or test is if_false:
        return combined(ast.And, test, if_true)
    return ast.IfExp(test, if_true, if_false) if true_first else ast.IfExp(negated(test), if_false, if_true)


def conditional(test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> ast.stmt:
    if otherwise and not body:
        test, body, otherwise = negated(test), otherwise, []
    match body, otherwise:
        case [ast.Raise(exc=ast.Name(id="AssertionError"), cause=None)], []:
            return ast.Assert(negated(test))
        case [ast.Raise(exc=ast.Call(ast.Name(id="AssertionError"), [message], []), cause=None)], []:
            if not isinstance(message, ast.Starred):
                return ast.Assert(negated(test), message)
    return ast.If(test, body or [ast.Expr(ast.Constant(None))], otherwise)


def returned(statements: list[ast.stmt]) -> ast.expr | None:
    """The one expression that these statements return, if they do nothing but choose it."""
    match statements:
        case [*choices, ast.Return(value=ast.expr() as value)]:
            for choice in reversed(choices):
                if not isinstance(choice, ast.If) or choice.orelse or not (early := returned(choice.body)):
                    return None
                value = ast.IfExp(choice.test, early, value)
            return value
    return None
