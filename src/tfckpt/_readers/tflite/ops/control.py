"""The operators that run subgraphs, and those that keep state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Body, Builder
from tfckpt._readers.tflite.builder import OpaqueOperatorError, OperatorBuilder, translates
from tfckpt._readers.tflite.constants import real_type
from tfckpt._readers.tflite.schema import lite_type


def _bodies(build: OperatorBuilder, given: Sequence[Value], is_loop: bool) -> tuple[dict[str, Any], list[Value], bool]:
    """The operator's subgraphs as attributes, the values that they take from outside, and whether they change state."""
    bodies, changes = {}, False
    for attribute, number in build.options.items():
        body = bodies[attribute] = Body(f"{build.scope}/{attribute}", build.graph)
        reader = build.reader.inner(number, body)
        for index, value in zip(reader.subgraph.inputs, given, strict=True):
            tensor = reader.subgraph.tensors[index]
            argument = body.add_argument(tensor.name.replace(":", "_") or "argument", real_type(tensor))
            argument.shape = _in_every_turn(value, tensor.free_shape) if is_loop else value.shape
        body.results = reader.read(list(body.arguments))
        body.effects = reader.last_effects if reader.has_changes else []
        changes |= reader.has_changes
    captured = list({value: None for body in bodies.values() for value in body.captured})
    for body in bodies.values():
        body.arguments = [*body.arguments[: len(given)], *map(body.own, captured)]
    if is_loop:
        (holds,), condition = bodies["cond"].results, build.within("", bodies["cond"])
        bodies["cond"].results = [condition.scalar(holds)]
        bodies["body"].results += bodies["body"].arguments[len(given) :]
    return {attribute: Function(body.name, body) for attribute, body in bodies.items()}, captured, changes


def _in_every_turn(start: Value, stated: Sequence[int | None]) -> tuple[int | None, ...] | None:
    """The sizes of a loop's variable on which its first value and the file agree."""
    if start.shape is None or len(start.shape) != len(stated):
        return None
    return tuple(size if size == own else None for size, own in zip(start.shape, stated, strict=True))


def _finished(build: OperatorBuilder, node: Node, changes: bool) -> list[Value]:
    if changes or any(value.type_name == "resource" for value in node.inputs):
        build.reader.in_turn(node, changes=changes)
    return list(node.outputs[: len(build.results)])


@translates("WHILE")
def _while(build: OperatorBuilder, *variables: Value) -> list[Value]:
    functions, captured, changes = _bodies(build, variables, is_loop=True)
    return _finished(build, build.node("While", [*variables, *captured], **functions), changes)


@translates("IF")
def _if(build: OperatorBuilder, condition: Value, *inputs: Value) -> list[Value]:
    functions, captured, changes = _bodies(build, inputs, is_loop=False)
    types = tuple(map(real_type, build.results))
    node = build.node("If", build.scalar(condition), [*inputs, *captured], Tout=types, **functions)
    return _finished(build, node, changes)


@translates("STABLEHLO_COMPOSITE")
def _composite(build: OperatorBuilder, *inputs: Value) -> list[Value]:
    """A name for a subgraph, by which an accelerator may know it."""
    return build.reader.inner(build.options["body"], build.graph).read(inputs)


@translates("CALL_ONCE")
def _start(build: OperatorBuilder) -> list[Value]:
    """It fills the tables. The variables have their first values as tensors of the model."""
    shared, number = build.reader.shared, build.options["body"]
    if number not in shared.started:
        shared.started.add(number)
        reader = build.reader.inner(number, shared.graph)
        kept = [op for op in reader.subgraph.operators if op.kind not in ("VAR_HANDLE", "ASSIGN_VARIABLE")]
        reader.subgraph = reader.subgraph._replace(operators=kept)
        reader.read([])
    return []


@translates("VAR_HANDLE")
def _variable(build: OperatorBuilder) -> Value:
    shared = build.reader.shared
    if (key := shared.weights.variables.get(build.options["name"])) is None:
        raise OpaqueOperatorError("is a variable whose first value the file does not hold")
    return shared.variable(key).node.inputs[0]


@translates("READ_VARIABLE")
def _read(build: OperatorBuilder, handle: Value) -> Value:
    node = build.node("ReadVariableOp", handle, dtype=real_type(build.results[0]))
    return build.reader.in_turn(node, changes=False).outputs[0]


@translates("ASSIGN_VARIABLE")
def _assign(build: OperatorBuilder, handle: Value, value: Value) -> list[Value]:
    build.reader.in_turn(build.node("AssignVariableOp", handle, value), changes=True)
    return []


@translates("HASHTABLE")
def _table(build: OperatorBuilder) -> Value:
    shared, number = build.reader.shared, build.options["table"]
    if number not in shared.tables:
        types: dict[str, Any] = {f"{side}_dtype": lite_type(build.options[f"{side}_type"]) for side in ("key", "value")}
        shared.tables[number] = Builder(shared.graph).op(
            "HashTableV2", name="table", shared_name=f"table_{number}", **types
        )
    return shared.tables[number]


@translates("HASHTABLE_IMPORT")
def _fill_table(build: OperatorBuilder, table: Value, keys: Value, values: Value) -> list[Value]:
    build.node("LookupTableImportV2", table, keys, values)
    return []


@translates("HASHTABLE_FIND")
def _look_up(build: OperatorBuilder, table: Value, keys: Value, default: Value) -> Value:
    return build.op("LookupTableFindV2", table, keys, build.scalar(default))


@translates("HASHTABLE_SIZE")
def _table_size(build: OperatorBuilder, table: Value) -> Value:
    return build.op("Reshape", build.op("LookupTableSizeV2", table), [1])
