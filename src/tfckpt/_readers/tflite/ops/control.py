"""The operators that run subgraphs, and those that keep state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Body, Builder
from tfckpt._graph.passes.row_lists import loop_over_lists
from tfckpt._readers.tflite.builder import OpaqueOperatorError, OperatorBuilder, translates
from tfckpt._readers.tflite.constants import real_type
from tfckpt._readers.tflite.schema import LiteTensor, lite_type
from tfckpt._readers.tflite.variables import VariableValues, is_handle

if TYPE_CHECKING:
    from tfckpt._readers.tflite.subgraphs import SubgraphReader


def _handles_among(values: Sequence[Value]) -> list[Value | None]:
    return [value if is_handle(value) else None for value in values]


class _Bodies:
    """An operator's subgraphs, as the bodies of one node.

    A variable that they use enters as its value, and leaves as one more result if they change it.
    """

    def __init__(self, build: OperatorBuilder, given: Sequence[Value], *, is_loop: bool) -> None:
        self.build, self.is_loop = build, is_loop
        self.graphs: dict[str, Body] = {}
        self._readers: list[SubgraphReader] = []
        #: By a variable's handle, its value before the operator.
        self._before: dict[Value, Value] = {}
        first, second = (self._read(attribute, number, given) for attribute, number in build.options.items())
        #: For each of the operator's outputs, the variable whose handle it is.
        self._handles = second
        if second != (_handles_among(given) if is_loop else first):
            raise OpaqueOperatorError("chooses between variables as the model runs")
        self.changed = list({handle: None for reader in self._readers for handle in reader.variables.changed})
        own = [value for value in given if not is_handle(value)]
        captured = list({value: None for body in self.graphs.values() for value in body.captured})
        #: What the node passes to its bodies.
        self.inputs = [*own, *captured]
        for body in self.graphs.values():
            body.arguments = [*body.arguments[: len(own)], *map(body.own, captured)]

    def _read(self, attribute: str, number: int, given: Sequence[Value]) -> list[Value | None]:
        body = self.graphs[attribute] = Body(f"{self.build.scope}/{attribute}", self.build.graph)
        reader = self.build.reader.inner(number, body)
        reader.variables = VariableValues(lambda handle: body.own(self._entering(handle)))
        tensors = (reader.subgraph.tensors[index] for index in reader.subgraph.inputs)
        results = reader.read([self._argument(body, *pair) for pair in zip(given, tensors, strict=True)])
        body.results = [body.own(value) for value in results if not is_handle(value)]
        body.effects = reader.last_effects if reader.has_changes else []
        self._readers.append(reader)
        return _handles_among(results)

    def _argument(self, body: Body, value: Value, tensor: LiteTensor) -> Value:
        if is_handle(value):
            return value
        argument = body.add_argument(tensor.name.replace(":", "_") or "argument", real_type(tensor))
        argument.shape = _in_every_turn(value, tensor.free_shape) if self.is_loop else value.shape
        return argument

    def _entering(self, handle: Value) -> Value:
        """It is a value of its own, since two variables may hold the same tensor."""
        if handle not in self._before:
            self._before[handle] = self.build.op("Identity", self.build.reader.variables.read(self.build, handle))
        return self._before[handle]

    def at_the_end(self, attribute: str) -> dict[Value, Value]:
        """For each variable that changes, by the input as which it enters: what it is after that body has run."""
        reader = self._readers[list(self.graphs).index(attribute)]
        return {self._before[handle]: reader.variables.read(self.build, handle) for handle in self.changed}

    def finish(self, node: Node, outputs: Sequence[Value], variables: Sequence[Value]) -> list[Value]:
        """Gives the operator's outputs. `variables` has the new value of each that changes."""
        changes = any(reader.has_changes for reader in self._readers)
        if changes or any(value.type_name == "resource" for value in node.inputs):
            self.build.reader.in_turn(node, changes=changes)
        for handle, value in zip(self.changed, variables, strict=True):
            self.build.reader.variables.assign(self.build, handle, value)
        plain = iter(outputs)
        return [handle or next(plain) for handle in self._handles]


def _in_every_turn(start: Value, stated: Sequence[int | None]) -> tuple[int | None, ...] | None:
    """The sizes of a loop's variable on which its first value and the file agree."""
    if start.shape is None or len(start.shape) != len(stated):
        return None
    return tuple(size if size == own else None for size, own in zip(start.shape, stated, strict=True))


@translates("WHILE")
def _while(build: OperatorBuilder, *given: Value) -> list[Value]:
    bodies = _Bodies(build, given, is_loop=True)
    cond, body, new = bodies.graphs["cond"], bodies.graphs["body"], bodies.at_the_end("body")
    if any(value is not cond.own(before) for before, value in bodies.at_the_end("cond").items()):
        raise OpaqueOperatorError("changes a variable in its condition")
    (holds,) = cond.results
    cond.results = [build.within("", cond).scalar(holds)]
    body.results += [body.own(new.get(value, value)) for value in bodies.inputs[len(body.results) :]]
    loop, lasts = loop_over_lists(build, bodies.inputs, cond, body)
    return bodies.finish(loop, lasts, [lasts[bodies.inputs.index(before)] for before in new])


@translates("IF")
def _if(build: OperatorBuilder, condition: Value, *given: Value) -> list[Value]:
    bodies, functions = _Bodies(build, given, is_loop=False), dict[str, Any]()
    for attribute, body in bodies.graphs.items():
        body.results += map(body.own, bodies.at_the_end(attribute).values())
        functions[attribute] = Function(body.name, body)
    types = [value.dtype for value in bodies.graphs["then_branch"].results]
    node = build.node("If", build.scalar(condition), bodies.inputs, Tout=types, **functions)
    return bodies.finish(node, node.outputs, node.outputs[len(types) - len(bodies.changed) :])


@translates("STABLEHLO_COMPOSITE")
def _composite(build: OperatorBuilder, *inputs: Value) -> list[Value]:
    """A name for a subgraph, by which an accelerator may know it."""
    outer, inner = build.reader, build.reader.inner(build.options["body"], build.graph)
    inner.variables, inner.last_effects, inner.has_changes = outer.variables, outer.last_effects, outer.has_changes
    results = inner.read(inputs)
    outer.last_effects, outer.has_changes = inner.last_effects, inner.has_changes
    return results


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
    return build.reader.variables.read(build, handle)


@translates("ASSIGN_VARIABLE")
def _assign(build: OperatorBuilder, handle: Value, value: Value) -> list[Value]:
    build.reader.variables.assign(build, handle, value)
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
