"""What stays in float32 after `.half()`: arithmetic on positions, sizes and counts.

A float16 has no odd numbers above 2048, and a bfloat16 none above 256. So a float that is made from an int32 or an
int64 stays a float32 as long as it meets only constants and its like. Then it takes the model's type.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.walks import reach
from tfckpt._storage.tensors.dtypes import FLOAT32
from tfckpt._translate.primitives.builder import primitives_in
from tfckpt._translate.primitives.op_types import ELEMENTWISE, RANDOM
from tfckpt._translate.primitives.translate import tidied
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom
from tfckpt._translate.torch.idioms.views import VIEWS

#: A float32 that does not follow the model's type.
SINGLE = FLOAT32._replace(name="single")

_ARITHMETIC = (ELEMENTWISE - RANDOM) | {"Concat", "CumSum", "Expand", "Gather", "MatMul", "Rsqrt", "Slice", "Tile"}
_ARITHMETIC |= {*VIEWS, "_Checked", "_Index", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum", "Shape", "Size"}
#: With a scalar beside a tensor, PyTorch gives the tensor's type.
_TAKE_ANY_SCALAR = ("Add", "Div", "Mul", "Sub")


def _is_constant(value: Value) -> bool:
    return value.node.op == "Const" and not (value.node.stored and value.shape)


def _lacks_a_half_kernel(node: Node) -> bool:
    if node.op == "AveragePool":
        return len(node.attrs["kernel_shape"]) == 3
    return node.op in ("DFT", "Det", "LRN", "_Solve", "_SolveTriangular")


@idiom("AveragePool DFT Det LRN _Solve _SolveTriangular")
def _widened(graph: Peephole, node: Node, *inputs: Value) -> Value | None:
    if node.outputs[0].dtype != FLOAT32 or not _lacks_a_half_kernel(node) or inputs[0].node.op == "_Widened":
        return None
    wide = [graph.add("_Widened", [x], x.dtype, x.shape) if x.dtype == FLOAT32 else x for x in inputs]
    return graph.instead("Cast", graph.instead(node.op, *wide, **node.attrs), to=FLOAT32)


def _masks_of_scores(top: Graph) -> set[Value]:
    """What is added to a softmax's input, or chooses it. A mask of integers is no position."""

    def sources(value: Value) -> Sequence[Value]:
        return value.node.inputs if value.node.op in ELEMENTWISE or value.node.op in VIEWS else ()

    slots = {"Softmax": slice(1), "LogSoftmax": slice(1), "_Attention": slice(3, None)}
    return reach((value for node in primitives_in(top) for value in node.inputs[slots.get(node.op, slice(0))]), sources)


class _Positions(Peephole):
    def __init__(self, top: Graph) -> None:
        super().__init__(top, {})
        self.masks = _masks_of_scores(top)

    def _single(self, constant: Value) -> Value:
        if constant.shape != () or constant.node.stored:
            return self.add("Cast", [constant], SINGLE, constant.shape, to=SINGLE)
        return self.add("Const", [], SINGLE, (), value=constant.node.attrs["value"])

    def _usual(self, value: Value) -> Value:
        if value.dtype != SINGLE:
            return value
        return self._cast_again(value) or self.shared("Cast", [value], FLOAT32, to=FLOAT32)

    def _cast_again(self, value: Value) -> Value | None:
        """What has only been cast and moved is cast straight to the model's type."""
        steps = [value.node]
        while steps[-1].op in VIEWS:
            steps.append(steps[-1].inputs[0].node)
        if steps[-1].op != "Cast" or steps[-1].inputs[0].kind != "int":
            return None
        result = self.shared("Cast", steps.pop().inputs, FLOAT32, to=FLOAT32)
        for step in reversed(steps):
            result = self.shared(step.op, [result, *step.inputs[1:]], FLOAT32, **step.attrs)
        return result

    def offer(self, node: Node) -> None:
        floats = [value for value in node.inputs if value.dtype in (FLOAT32, SINGLE)]
        is_start = node.op == "Cast" and node.inputs[0].type_name in ("int32", "int64") and node.attrs["to"] == FLOAT32
        is_start &= node.outputs[0] not in self.masks
        if not is_start and all(value.dtype != SINGLE for value in floats):
            return
        if node.op in _ARITHMETIC and all(value.dtype == SINGLE or _is_constant(value) for value in floats):
            node.inputs = [self._single(value) if value.dtype == FLOAT32 else value for value in node.inputs]
            if node.outputs[0].dtype == FLOAT32:
                node.outputs[0].dtype = SINGLE
                node.attrs = {**node.attrs, "to": SINGLE} if is_start else node.attrs
        elif node.op not in _TAKE_ANY_SCALAR or not all(
            x.shape == () if x.dtype == SINGLE else x.shape for x in floats
        ):
            node.inputs = [self._usual(value) for value in node.inputs]

    def finish(self, graph: Graph) -> None:
        graph.results = [self._usual(value) for value in graph.results]


def keep_positions_exact(top: Graph) -> None:
    _Positions(top).walk(top)
    tidied(top)
