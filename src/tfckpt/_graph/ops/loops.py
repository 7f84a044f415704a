"""Building a While that takes a given number of steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.ops.build import Body, Builder
from tfckpt._storage.tensors.dtypes import INT32

_Build = TypeVar("_Build", bound=Builder)


def counted_loop(
    build: _Build, length: Value, variables: Sequence[Value], step: Callable[[_Build, Value, list[Value]], list[Value]]
) -> list[Value]:
    """Gives the variables' last values. `step` takes a builder for the body, the step's number and the variables."""
    body = Body(f"{build.scope}/while_body", build.graph)
    time = body.add_argument("time", INT32, ())
    arguments = [body.add_argument("state", v.dtype, v.shape and (None,) * len(v.shape)) for v in variables]
    body.own(length)
    inner = build.within("", body)
    changed = step(inner, time, arguments)
    body.results = [inner.op("AddV2", time, 1), *changed, *body.captured.values()]

    condition = Graph(f"{build.scope}/while_cond", build.graph.file)
    own = [condition.add_argument(value.node.name, value.dtype) for value in body.arguments]
    condition.results = [build.within("", condition).op("Less", own[0], own[1 + len(variables)])]
    functions: dict[str, Any] = {"cond": Function(condition.name, condition), "body": Function(body.name, body)}
    loop = build.node("While", [build.constant(0, name="time"), *variables, *body.captured], name="while", **functions)
    return list(loop.outputs[1 : 1 + len(variables)])
