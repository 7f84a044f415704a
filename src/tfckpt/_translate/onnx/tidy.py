"""Last touches to the ONNX graph: a bias joins the op before it, and what nothing uses goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.walks import reach
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.tensor import Operand


def bodies_of(node: Node) -> list[Graph]:
    return [item for item in node.attrs.values() if isinstance(item, Graph)]


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """An ONNX graph, and its bodies at any depth."""
    yield graph
    for node in graph.nodes.values():
        for body in bodies_of(node):
            yield from graphs_in(body)


def _drop_unused(top: Graph) -> None:
    def sources(node: Node) -> list[Node]:
        inner = (value for body in bodies_of(node) for value in (*body.arguments, *body.results))
        return [value.node for value in (*node.inputs, *inner)]

    used = reach((value.node for value in (*top.arguments, *top.results)), sources)
    for graph in graphs_in(top):
        graph.nodes = {node.name: node for node in graph.nodes.values() if node in used}


def _bias_for(product: Node, term: Value, any_rank: bool) -> int | None:
    """The number of outputs of a convolution or a matrix product, if the term is a constant for each of them.

    ONNX's Gemm takes only matrices. PyTorch's Linear takes `any_rank`.
    """
    result, shape = product.outputs[0].shape, term.shape
    if term.node.op != "Const" or len(product.inputs) != 2 or result is None or not shape:
        return None
    spread = (1,) * (len(result) - len(shape)) + shape
    if product.op in ("Conv", "ConvTranspose"):
        return result[1] if spread == (1, result[1], *[1] * (len(result) - 2)) else None
    ranks = [len(value.shape or ()) for value in product.inputs]
    fits = (ranks[0] == 2 or any_rank) and ranks[1] == 2 and spread == (*[1] * (len(result) - 1), result[-1])
    return shape[-1] if fits and term.dtype and term.dtype.name == "float32" else None


def _join_biases(build: OnnxBuilder) -> None:
    graphs = list(graphs_in(build.top))
    nodes = [node for graph in graphs for node in graph.nodes.values()]
    uses = Counter(value for node in nodes for value in node.inputs)
    uses.update(value for graph in graphs for value in graph.results)
    for add in (node for node in nodes if node.op == "Add"):
        for made, term in (add.inputs, add.inputs[::-1]):
            product = made.node
            if product.op not in ("Conv", "ConvTranspose", "MatMul", "Gemm") or len(made.shape or ()) < 2:
                continue
            if (
                uses[made] == 1
                and product.graph is add.graph
                and (count := _bias_for(product, term, build.for_training))
            ):
                add.op, add.attrs = "Gemm" if product.op == "MatMul" else product.op, product.attrs
                add.inputs = [*product.inputs, Operand(build, term).reshaped([count]).value]
                add.name, add.origin = product.name, product.origin
                break


def tidy(build: OnnxBuilder) -> Graph:
    _drop_unused(build.top)
    _join_biases(build)
    _drop_unused(build.top)
    # A constant may have been added after its first user.
    build.top.nodes = dict(sorted(build.top.nodes.items(), key=lambda item: item[1].op != "Const"))
    return build.top
