"""Going through a function's syntax tree. Constants are worked out, and each step on a tensor adds its ops."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.functions import names, operators
from tfckpt._readers.keras.functions.values import Known, Routine, is_true, items_in

Scope: TypeAlias = ChainMap[str, Any]
#: For all the functions of one model. A step is a part of an expression, and ten elements of a list count as one.
MOST_STEPS = 200_000


class _Returned(NamedTuple):
    value: Any


class FunctionTracer:
    def __init__(self, build: LayerBuilder) -> None:
        self.build = build

    def routine(self, definition: ast.FunctionDef | ast.Lambda, outer: Scope, defaults: Sequence[Any]) -> Routine:
        """`defaults` are those of its last parameters."""

        def call(*args: Any, **kwargs: Any) -> Any:
            scope = outer.new_child(_bound(definition.args, defaults, args, kwargs))
            if isinstance(definition, ast.Lambda):
                return self.value(definition.body, scope)
            returned = self._run(definition.body, scope)
            return self.counted(returned.value) if returned else None

        return Routine(call)

    def _spend(self, steps: float) -> None:
        self.build.shared.steps += steps
        if self.build.shared.steps > MOST_STEPS:
            raise NotTranslatedError(f"takes the model's functions beyond the limit of {MOST_STEPS:,} steps")

    def counted(self, item: Any) -> Any:
        """Lists can hold one another many times over, so their elements are counted before anything copies them."""
        pending = [item]
        while pending:
            part = pending.pop()
            if isinstance(part, (list, tuple, dict)):
                self._spend(len(part) / 10)
                pending += part.values() if isinstance(part, dict) else part
            elif isinstance(part, slice):
                pending += [part.start, part.stop, part.step]
            elif isinstance(part, (range, np.ndarray)):
                self._spend(len(part) / 10 if isinstance(part, range) else part.size / 1000)
        return item

    # Statements

    def _run(self, statements: Sequence[ast.stmt], scope: Scope) -> _Returned | None:
        for statement in statements:
            if returned := self._statement(statement, scope):
                return returned
        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> _Returned | None:
        self._spend(1)
        match node:
            case ast.Return(value):
                return _Returned(value and self.value(value, scope))
            case ast.If(test, body, orelse):
                return self._run(body if is_true(self.value(test, scope)) else orelse, scope)
            case ast.For(target, source, body, orelse):
                for item in self._items(source, scope):
                    self._assign(target, item, scope)
                    if returned := self._run(body, scope):
                        return returned
                return self._run(orelse, scope)
            case ast.Assign(targets, value):
                item = self.value(value, scope)
                for target in targets:
                    self._assign(target, item, scope)
            case ast.AugAssign(target, op, value):
                self._update(target, op, self.value(value, scope), scope)
            case ast.Expr(value):
                self.value(value, scope)
            case ast.Import(aliases):
                for alias in aliases:
                    top = alias.name.partition(".")[0]
                    scope[alias.asname or top] = names.imported(alias.name if alias.asname else top)
            case ast.ImportFrom(str(module), aliases, 0 | None):
                for alias in aliases:
                    scope[alias.asname or alias.name] = names.imported(f"{module}.{alias.name}")
            case ast.FunctionDef(name, parameters, _, []):
                scope[name] = self.routine(node, scope, self.values(parameters.defaults, scope))
            case ast.Raise():
                raise NotTranslatedError("raises an error")
            case ast.Pass() | ast.Assert():  # the model was built, so its assertions held
                pass
            case _:
                raise NotTranslatedError(f"has the statement `{_excerpt(node)}`, which tfckpt does not translate")
        return None

    def _assign(self, target: ast.expr, item: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                scope[name] = item
            case ast.Tuple(targets) | ast.List(targets):
                items = self.counted(items_in(self.build, item))
                for place, own in enumerate(targets):
                    if isinstance(own, ast.Starred):
                        end = len(items) - (len(targets) - place - 1)
                        items[place:end] = [items[place:end]]
                if len(items) != len(targets):
                    raise ValueError(f"it unpacks {len(items)} values into {len(targets)} names")
                for own, part in zip(targets, items, strict=True):
                    self._assign(own.value if isinstance(own, ast.Starred) else own, part, scope)
            case ast.Subscript(holder, key) if isinstance(container := self.value(holder, scope), (list, dict)):
                container[self.counted(self.value(key, scope))] = self.counted(item)
            case _:
                raise NotTranslatedError(f"assigns to `{_excerpt(target)}`, which tfckpt does not translate")

    def _update(self, target: ast.expr, op: ast.operator, change: Any, scope: Scope) -> None:
        """As `+=`, which changes a list or an array for every name that has it."""
        old = self.value(target, scope)
        new = operators.binary(self.build, op, self.counted(old), self.counted(change))
        if type(old) is list and isinstance(new, list):
            old[:] = new
        elif isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            old[...] = new
        else:
            self._assign(target, new, scope)

    # Expressions

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self._spend(1)
        build = self.build
        match node:
            case ast.Constant(constant):
                return constant
            case ast.Name(name):
                return scope[name] if name in scope else names.global_name(name)
            case ast.Attribute(ast.Name(module), name) if module not in scope:
                return names.member(names.global_module(build, module), name)
            case ast.Attribute(holder, name):
                item = self.value(holder, scope)
                return names.member(item, name) if isinstance(item, Known) else operators.attribute(build, item, name)
            case ast.Subscript(holder, key):
                return operators.subscript(build, self.value(holder, scope), self.counted(self.value(key, scope)))
            case ast.Slice(lower, upper, step):
                return slice(*(part and self.value(part, scope) for part in (lower, upper, step)))
            case ast.Tuple(parts):
                return tuple(self.values(parts, scope))
            case ast.List(parts):
                return self.values(parts, scope)
            case ast.Dict(keys, parts):
                return self._entries([key and self.counted(self.value(key, scope)) for key in keys], parts, scope)
            case ast.BinOp(left, op, right):
                return operators.binary(build, op, *self.counted(self.values([left, right], scope)))
            case ast.UnaryOp(op, operand):
                return operators.unary(build, op, self.counted(self.value(operand, scope)))
            case ast.Compare(left, ops, others):
                return self._compare(ops, self.counted(self.values([left, *others], scope)))
            case ast.BoolOp(op, parts):
                return self._first_deciding(parts, isinstance(op, ast.Or), scope)
            case ast.IfExp(test, body, orelse):
                return self.value(body if is_true(self.value(test, scope)) else orelse, scope)
            case ast.ListComp(element, loops) | ast.GeneratorExp(element, loops):
                return [self.value(element, own) for own in self._rounds(loops, scope.new_child())]
            case ast.Lambda(parameters):
                return self.routine(node, scope, self.values(parameters.defaults, scope))
            case ast.Call():
                return self._call(node, scope)
        raise NotTranslatedError(f"has the expression `{_excerpt(node)}`, which tfckpt does not translate")

    def values(self, nodes: Sequence[ast.expr], scope: Scope) -> list[Any]:
        found = []
        for node in nodes:
            found += self._items(node.value, scope) if isinstance(node, ast.Starred) else [self.value(node, scope)]
        return found

    def _items(self, node: ast.expr, scope: Scope) -> list[Any]:
        items = items_in(self.build, self.value(node, scope))
        self._spend(len(items))
        return items

    def _entries(self, keys: Sequence[Any], nodes: Sequence[ast.expr], scope: Scope) -> dict[Any, Any]:
        """None as a key stands for `**`."""
        entries: dict[Any, Any] = {}
        for key, node in zip(keys, nodes, strict=True):
            item = self.counted(self.value(node, scope))
            entries |= item if key is None else {key: item}
        return entries

    def _compare(self, ops: Sequence[ast.cmpop], sides: list[Any]) -> Any:
        *first, last = (operators.binary(self.build, *three) for three in zip(ops, sides, sides[1:], strict=False))
        return last if all(map(is_true, first)) else False

    def _first_deciding(self, parts: Sequence[ast.expr], decides: bool, scope: Scope) -> Any:
        for part in parts[:-1]:
            if is_true(item := self.value(part, scope)) == decides:
                return item
        return self.value(parts[-1], scope)

    def _rounds(self, loops: Sequence[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        for item in self._items(loops[0].iter, scope):
            self._assign(loops[0].target, item, scope)
            if all(is_true(self.value(test, scope)) for test in loops[0].ifs):
                yield from self._rounds(loops[1:], scope)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        called, args = self.value(node.func, scope), self.counted(self.values(node.args, scope))
        kwargs = self._entries([own.arg for own in node.keywords], [own.value for own in node.keywords], scope)
        if isinstance(called, Known) and called.name == "builtins.map":
            rows = zip(*(items_in(self.build, items) for items in args[1:]), strict=False)
            return [self._apply(node.args[0], args[0], row, {}) for row in rows]
        return self._apply(node.func, called, args, kwargs)

    def _apply(self, written: ast.expr, called: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._spend(1)
        if isinstance(called, Routine):
            return called.call(*args, **kwargs)
        if (result := names.call(self.build, called, args, kwargs)) is NotImplemented:
            raise NotTranslatedError(f"calls `{_excerpt(written)}`, whose code is not in the file")
        return self.counted(result)


def _bound(
    parameters: ast.arguments, defaults: Sequence[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    listed = [own.arg for own in (*parameters.posonlyargs, *parameters.args)]
    named = [*listed, *(own.arg for own in parameters.kwonlyargs)]
    scope = dict(zip(reversed(listed), reversed(defaults), strict=False)) | dict(zip(listed, args, strict=False))
    scope |= {name: item for name, item in kwargs.items() if name in named}
    others = {name: item for name, item in kwargs.items() if name not in named}
    if absent := [name for name in named if name not in scope]:
        raise NotTranslatedError(f"takes `{absent[0]}`, whose value is not in the file")
    if (others and not parameters.kwarg) or (len(args) > len(listed) and not parameters.vararg):
        raise TypeError("it is given more arguments than it takes")
    if parameters.vararg:
        scope[parameters.vararg.arg] = tuple(args[len(listed) :])
    if parameters.kwarg:
        scope[parameters.kwarg.arg] = others
    return scope


def _excerpt(node: ast.AST) -> str:
    text = ast.unparse(node).partition("\n")[0]
    return text if len(text) <= 60 else f"{text[:57]}..."
