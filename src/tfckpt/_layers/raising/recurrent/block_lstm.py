"""BlockLSTM as the loop over LSTMBlockCell that it stands for. That loop is then fused like any other, if it fits."""

from __future__ import annotations

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import Rewriter
from tfckpt._storage.tensors.dtypes import BY_NAME

BLOCK_OPS = ("BlockLSTM", "BlockLSTMV2")
#: The places of c and h among the seven outputs, which the step and the whole have alike.
_C, _H = 1, 6


def _in_icfo_order(build: Builder, weight: Value) -> Value:
    i, f, c, o = build.node("Split", -1, weight, num_split=4).outputs
    return build.op("ConcatV2", [i, c, f, o], -1)


def _function(node: Node, part: str, variables: list[Value]) -> Graph:
    graph = Graph(f"{node.name}/{part}", node.graph.file, node.graph.functions)
    for variable in variables:
        graph.add_argument("variable", variable.dtype)
    return graph


def _body(node: Node, variables: list[Value]) -> Graph:
    body = _function(node, "body", variables)
    build = Builder(body, node.name, node.origin)
    step, end, rows, c, h, *rest = body.arguments
    weights, lists = rest[:5], rest[5:]
    x = build.op("TensorListGetItem", rows, step, -1, element_dtype=c.dtype)
    options = {name: node.attrs.get(name, 0.0) for name in ("forget_bias", "cell_clip", "use_peephole")}
    outputs = build.node("LSTMBlockCell", x, c, h, *weights, **options).outputs
    written = [build.op("TensorListSetItem", items, step, item) for items, item in zip(lists, outputs, strict=True)]
    body.results = [build.op("AddV2", step, 1), end, rows, outputs[_C], outputs[_H], *weights, *written]
    return body


def write_as_loop(rewriter: Rewriter, node: Node) -> bool:
    if node.op not in BLOCK_OPS or len(node.inputs) != 9:
        return False
    build = Builder(rewriter.new, node.name, node.origin)
    end, x, c, h, kernel, *peepholes, bias = rewriter.inputs(node)
    if node.op == "BlockLSTMV2":
        kernel, bias = _in_icfo_order(build, kernel), _in_icfo_order(build, bias)
    steps = build.size(x, 0)
    item_shape = build.op("Shape", h)
    lists = [build.op("TensorListReserve", item_shape, steps, element_dtype=x.dtype) for _ in node.outputs]
    counting = [build.constant(0), build.op("Cast", end, DstT=BY_NAME["int32"])]
    variables = [*counting, build.op("TensorListFromTensor", x, -1), c, h, kernel, *peepholes, bias, *lists]
    cond, body = _function(node, "cond", variables), _body(node, variables)
    cond.results = [Builder(cond).op("Less", *cond.arguments[:2])]
    loop = build.node("While", variables, cond=Function(cond.name, cond), body=Function(body.name, body))
    filled = loop.outputs[-len(lists) :]
    rewriter.replace(node, [build.op("TensorListStack", items, item_shape, element_dtype=x.dtype) for items in filled])
    return True
