"""Tensor lists in place of TensorFlow 1's TensorArrays.

An array is a resource, with a dummy number called the flow that orders its reads and writes. A list is a value. The
flow goes wherever the list would, so the list takes its place and the handle is dropped.
"""

from __future__ import annotations

import re

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import BACK_EDGES, Graph, Node, Value
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.patterns import Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.walks import reach, sources_first
from tfckpt._storage.tensors import dtypes

_ARRAY_OP = re.compile(r"TensorArray([A-Z][a-z]+\w*?)?(?:V[23])?")
#: How many inputs each supported op has. The first is the handle and the last is the flow.
_INPUTS = {"Read": 3, "Write": 4, "Scatter": 4, "Gather": 3, "Size": 2, "Concat": 2}
_VARIANT = dtypes.BY_NAME["variant"]
_LIMIT = Name()


def _action(node: Node) -> str | None:
    """Read, Write and so on; "" for the op that makes an array; None for any other op."""
    found = _ARRAY_OP.fullmatch(node.op) if node.op.startswith("TensorArray") else None
    return None if found is None else found[1] or ""


def _behind(value: Value) -> Value:
    return source_of(value, ops_with(Trait.ROUTES) | {"Merge", "RefMerge"})


def _carries(node: Node) -> bool:
    return has(node, Trait.ROUTES) or node.op in ("Identity", "Merge", "RefMerge")


def _counts_to(indices: Value) -> Value | None:
    """The limit, if the indices are 0, 1, 2 and so on."""
    found = Matcher(number=Evaluator().scalar).match(op("Range", 0, _LIMIT, 1), indices)
    return _behind(found[_LIMIT]) if found else None


class _ArraysToLists:
    def __init__(self, graph: Graph, actions: dict[Node, str]) -> None:
        self.graph, self.actions, self.rewriter = graph, actions, Rewriter(graph)
        self.array_of = {node: _behind(node.inputs[0]).node for node, action in actions.items() if action}
        self.written = {array for node, array in self.array_of.items() if actions[node] == "Write"}
        #: Each array's first flow. Before V3 it was a constant beside the array.
        self.starts: dict[Value, Node] = {}
        for node, array in self.array_of.items():
            if (flow := _behind(node.inputs[-1])).node.op == "Const":
                self.starts[flow] = array
        self.starts |= {node.outputs[1]: node for node, action in actions.items() if not action and node.outputs[1:]}
        later = [node.outputs[0] for node, action in actions.items() if action in ("Write", "Scatter")]
        self.flows = self._carried([*self.starts, *later])
        self.handles = self._carried([node.outputs[0] for node, action in actions.items() if not action])

    def _carried(self, values: list[Value]) -> set[Value]:
        def onward(value: Value) -> list[Value]:
            users = [use.node for use in value.uses if _carries(use.node)]
            return [output for user in users for output in user.outputs[: 2 if "Switch" in user.op else 1]]

        return reach(values, onward)

    def possible(self) -> bool:
        """Gradients do arithmetic on flows, and make arrays of their own."""
        users = (use.node for value in (*self.flows, *self.handles) for use in value.uses)
        return (
            all(self.actions.get(array) == "" for array in self.array_of.values())
            and all(node.inputs[-1] in self.flows for node in self.array_of)
            and all(_carries(user) or user in self.actions for user in users)
        )

    def _sources(self, node: Node) -> list[Node]:
        arrays = [self.starts[value] for value in node.outputs if value in self.starts]
        sources = (source for source in (*arrays, *reversed(node.sources)) if source.op not in BACK_EDGES)
        return [source for source in sources if source.name in self.graph.nodes]

    def run(self) -> Graph:
        rewriter = self.rewriter
        for node in sources_first(self.graph.nodes.values(), self._sources):
            if node in self.actions:
                self._convert(node)
            elif not node.outputs or node.outputs[0] not in self.flows:
                if not node.outputs or node.outputs[0] not in self.handles:
                    rewriter.copy(node)
            elif node.op != "Const":
                twin = rewriter.copy(node, attrs={**node.attrs, "T": _VARIANT})
                for old, new in zip(node.outputs, twin.outputs, strict=True):
                    new.dtype = _VARIANT if old in self.flows else new.dtype
        return rewriter.finish()

    def _convert(self, node: Node) -> None:
        rewriter, action = self.rewriter, self.actions[node]
        build = Builder(rewriter.new, node.name, node.origin)
        array = self.array_of.get(node, node)
        stated = getattr(node.attrs.get("element_shape"), "dims", None)
        stated = stated if stated is not None else getattr(array.attrs.get("element_shape"), "dims", None)
        shape = -1 if stated is None else [-1 if size is None or size >> 31 else size for size in stated]  # int32
        typed = {"element_dtype": array.attrs.get("dtype")}
        if not action:
            new = build.node("TensorListReserve", shape, rewriter[node.inputs[0]], **typed)
            rewriter.values.update({flow: new.outputs[0] for flow, owner in self.starts.items() if owner is node})
        else:
            *rest, held = (rewriter[value] for value in node.inputs[1:])
            limit = _counts_to(node.inputs[1])
            if action == "Read":
                new = build.node("TensorListGetItem", held, rest[0], shape, **typed)
            elif action == "Write":
                grows = bool(array.attrs.get("dynamic_size"))
                new = build.node("TensorListSetItem", held, *rest, resize_if_index_out_of_bounds=grows)
            elif action == "Size":
                new = build.node("TensorListLength", held)
            elif action == "Concat":
                new = build.node("TensorListConcat", held, **typed)
            elif action == "Scatter" and limit and array not in self.written and node.inputs[-1] in self.starts:
                new = build.node("TensorListFromTensor", rest[1], -1)
            elif action == "Scatter":
                new = build.node("TensorListScatterIntoExistingList", held, rest[1], rest[0])
            elif limit and self._is_length(limit, node):
                new = build.node("TensorListStack", held, shape, **typed)
            else:
                new = build.node("TensorListGather", held, rest[0], shape, **typed)
            named = rewriter.alias(node, new.outputs[0])
            named.outputs, named.outputs[0].dtype = named.outputs[:1], new.outputs[0].dtype
            rewriter.values.update(zip(node.outputs[1:], new.outputs[1:], strict=False))
        new.after = rewriter.after(node)

    def _is_length(self, limit: Value, gather: Node) -> bool:
        array = self.array_of[gather]
        if self.actions.get(limit.node) == "Size":
            return limit.node.inputs[-1] is gather.inputs[-1]
        return not array.attrs.get("dynamic_size") and limit is _behind(array.inputs[0])


def arrays_to_lists(graph: Graph) -> Graph:
    """The graph as it is, if it uses its arrays in a way that lists have no match for."""
    actions = {node: action for node in graph.nodes.values() if (action := _action(node)) is not None}
    sound = (len(node.inputs) == (_INPUTS.get(action) if action else 1) for node, action in actions.items())
    if not actions or not all(sound):
        return graph
    conversion = _ArraysToLists(graph, actions)
    return conversion.run() if conversion.possible() else graph
