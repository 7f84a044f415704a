"""What each node of a graph is for: an input, a layer, the forward pass, training or saving."""

from __future__ import annotations

import operator
import re
from collections.abc import Container, Iterable, Mapping
from functools import cached_property, reduce

from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import BACK_EDGES, MISSING, Node, Value, ancestors, descendants
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has, ops_with, variable_behind
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.frames import control_depths
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach

_EFFECT_OP = re.compile(
    r"NoOp|Assert|PrintV2|\w*Summary(V2)?|Queue(Enqueue|Close|Size)\w*|\w*Stage|MakeIterator"
    r"|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*|LookupTable(Import|Insert)\w*|MergeV2Checkpoints"
    r"|WriteFile|IteratorToStringHandle|\w+Dataset(V\d)?"
)
PRODUCT_OP = re.compile(r"(Batch|Sparse|SparseTensorDense)?MatMul(V\d)?|Conv[23]D\w*|DepthwiseConv2dNative|Einsum")
LOSS_SCOPE = re.compile(r"(?i)(?:^|[/_])(?:loss(?:es)?|cost|xent\w*|\w*cross_?entropy\w*|metrics?|accuracy)(?:_\d+)?/")
REDUCTIONS = frozenset({"Sum", "Mean", "L2Loss", "Max", "Min", "Prod", "All", "Any"})


def is_scalar(node: Node) -> bool:
    if not node.outputs:
        return False
    if node.outputs[0].shape is not None:
        return node.outputs[0].shape == ()
    # With no axis given, TensorFlow reduces over range(rank), or over a constant that lists them all.
    axes = [value.node for value in node.inputs[1:]] if node.op in REDUCTIONS else []
    return any(axis.op == "Range" or axis.name.rpartition("/")[2].startswith("Const") for axis in axes)


def type_of(value: Value) -> tuple[str | None, PartialShape | None]:
    """The kind of dtype and the shape of an input, or of a variable's contents."""
    node = value.node
    if has(node, Trait.VARIABLE):
        return getattr(node.attrs.get("dtype"), "kind", None), getattr(node.attrs.get("shape"), "dims", None)
    return value.kind, value.shape


def may_be_float(node: Node) -> bool:
    return bool(node.outputs) and node.outputs[0].kind in (None, "float")


def producers(node: Node) -> list[Node]:
    """The nodes that give it its inputs."""
    return [value.node for value in node.inputs if value.node.op != MISSING]


def union(masks: Iterable[int]) -> int:
    return reduce(operator.or_, masks, 0)


class Parts:
    """The sets here have no order. Use `in_file_order` wherever the order can be seen."""

    def __init__(self, network: Network) -> None:
        self.network, self.graph = network, network.graph
        self.nodes = list(self.graph.nodes.values())
        self.position = {node: number for number, node in enumerate(self.nodes)}
        self.users = self.graph.users
        #: For each node, the nodes whose values its own value is made of. A shape or a condition is not among them.
        self.ingredients: dict[Node, list[Node]] = {}
        self._by_op: dict[str, list[Node]] = {}
        opaque = SHAPE_OPS | ops_with(Trait.PIPELINE)
        for node in self.nodes:
            self._by_op.setdefault(node.op, []).append(node)
            sources = producers(node)
            self.ingredients[node] = [] if node.op in opaque else sources[:1] if node.op.endswith("Switch") else sources

    def in_file_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def with_trait(self, traits: Trait) -> set[Node]:
        return {node for op in ops_with(traits) & self._by_op.keys() for node in self._by_op[op]}

    def _with_op(self, pattern: re.Pattern[str]) -> set[Node]:
        return {node for op in filter(pattern.fullmatch, self._by_op) for node in self._by_op[op]}

    @cached_property
    def depth(self) -> dict[Node, int]:
        return control_depths(self.graph)

    @cached_property
    def results(self) -> dict[Node, list[Node]]:
        """For each node, the forward nodes that it is an ingredient of."""
        results: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in self.ingredients[node] if node in self.forward else ():
                results[source].append(node)
        return results

    def downstream(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and the forward nodes whose values are made of them."""
        return reach(nodes, self.results.__getitem__)

    def upstream(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and those that their values are made of."""
        return reach(nodes, self.ingredients.__getitem__)

    def before(self, nodes: Iterable[Node]) -> set[Node]:
        return self.upstream(source for node in nodes for source in self.ingredients[node])

    def after(self, nodes: Iterable[Node]) -> set[Node]:
        return self.downstream(result for node in nodes for result in self.results[node])

    def spread(self, bits: Mapping[Value, int], stops: Container[Node] = ()) -> dict[Node, int]:
        """For each node, the union of the bits of all values that it needs, looking no further back than `stops`."""
        masks = dict.fromkeys(self.nodes, 0)
        pending = self.graph.order
        while pending:
            looping = []
            for node in pending:
                if node in stops:
                    continue
                mask = masks[node]
                for value in node.inputs:
                    mask |= masks.get(value.node, 0) | bits.get(value, 0)
                for earlier in node.after:
                    mask |= masks[earlier] | (bits.get(earlier.outputs[0], 0) if earlier.outputs else 0)
                if mask != masks[node] and node.op in BACK_EDGES:
                    looping += [user for user in self.users[node] if mask & ~masks[user]]
                masks[node] = mask
            # What comes back round a loop has to be handed on again.
            again = descendants(looping)
            pending = [node for node in pending if node in again]
        return masks

    def infer_shapes(self) -> None:
        """Most of a training graph is gradients, initializers and savers. There, the file's own shapes are enough."""
        if not self.gradients or self.graph.functions:
            infer_shapes(self.graph)
            return
        model = self.forward & reach([*self.fed, *self.learned], self.users.__getitem__)
        ends = (node for node in self.forward if all("Summary" in user.op for user in self.users[node]))
        model |= {node for node in ends if node.inputs}  # such as a metric, which only reads variables
        infer_shapes(self.graph, [value for node in self.in_file_order(model) for value in node.outputs])

    # ---- Training and saving

    @cached_property
    def gradients(self) -> set[Node]:
        return backward_nodes(self.graph)

    @cached_property
    def steps(self) -> set[Node]:
        """The updates of variables that gradients drive."""
        return self.with_trait(Trait.OPTIMIZES) | (self.with_trait(Trait.CHANGES_VARIABLE) & self.gradients)

    @cached_property
    def training(self) -> set[Node]:
        """The steps, and all that waits for them."""
        return descendants(self.steps)

    @cached_property
    def saver(self) -> set[Node]:
        ends = self.with_trait(Trait.SAVES | Trait.RESTORES)
        paths = ancestors(source for node in ends for source in producers(node)[:1])
        named = [self.graph.nodes[name] for name in self.network.saver or () if name in self.graph.nodes]
        return descendants(ends) | paths | set(named)

    @cached_property
    def effects(self) -> set[Node]:
        """The nodes that are run for what they do, and not for a value."""
        return self._with_op(_EFFECT_OP) | self.with_trait(Trait.CHANGES_VARIABLE)

    @cached_property
    def forward(self) -> set[Node]:
        return set(self.nodes) - self.gradients - self.training - self.saver - self.effects

    # ---- Inputs and layers

    @cached_property
    def required(self) -> list[Value]:
        """The values that have to be fed: placeholders, and the ends of input pipelines."""
        ends = self.with_trait(Trait.PIPELINE)
        piped = reach(ends, self.users.__getitem__)
        found: list[Value] = []
        for node in self.in_file_order(piped | self.with_trait(Trait.PLACEHOLDER)):
            if node in ends:
                found += (value for value in node.outputs if value.uses)
            elif has(node, Trait.PLACEHOLDER) or (node in piped and _bypasses_pipeline(node, ends)):
                found += node.outputs[:1]
        return found

    @property
    def piped(self) -> list[Value]:
        """Those of the required values that are fed in place of a pipeline."""
        return [value for value in self.required if value.node.inputs]

    @cached_property
    def weights(self) -> list[Node]:
        """The nodes that hold weights. In a frozen graph those are constants."""
        trainable = set(self.network.collection_nodes("trainable_variables"))
        types = {node: type_of(node.outputs[0]) for node in self.in_file_order(self.with_trait(Trait.VARIABLE))}
        floats = {node: shape for node, (kind, shape) in types.items() if kind == "float"}
        weights = [node for node, shape in floats.items() if node in trainable or not trainable or shape != ()]
        return weights or [node for node in self.nodes if node.op == "Const" and _may_be_weight(node)]

    @cached_property
    def fed(self) -> set[Node]:
        """The forward nodes whose values depend on an input."""
        defaults = (node for node in self.nodes if node.op == "PlaceholderWithDefault")
        return self.downstream([*(value.node for value in self.required), *defaults])

    @cached_property
    def products(self) -> set[Node]:
        """The matrix products and convolutions."""
        return self._with_op(PRODUCT_OP)

    @cached_property
    def weight_forms(self) -> set[Node]:
        """The weights, and what is made of them alone, such as a reshaped or normalised kernel."""

        def forms(node: Node) -> list[Node]:
            # A penalty on the weights is no longer a weight, and neither is a layer's result.
            alone = (result for result in self.results[node] if result not in self.fed)
            return [result for result in alone if result not in self.products and result.op not in REDUCTIONS]

        return reach(self.weights, forms)

    @cached_property
    def layers(self) -> set[Node]:
        """The nodes where weights meet data."""
        meeting = {node for weight in self.weight_forms for node in self.results[weight]} - self.weight_forms
        layers = {node for node in meeting if node in self.fed or node in self.products}
        # A sampled softmax has weights of its own, but it is a loss.
        return layers - self.downstream(node for node in layers if LOSS_SCOPE.search(node.name)) or layers

    @cached_property
    def learned(self) -> set[Node]:
        """What follows from the layers; in a graph that has none, from the inputs."""
        return self.downstream(self.layers) or self.fed or self.forward

    def stepped(self, steps: Iterable[Node]) -> set[Node]:
        """The variables that these steps change."""
        return {variable for step in steps if step.inputs and (variable := variable_behind(step.inputs[0]))}


def _bypasses_pipeline(node: Node, ends: set[Node]) -> bool:
    """`placeholder_with_default(batch)` is the author's own way to feed the model without its pipeline."""
    if node.op != "PlaceholderWithDefault":
        return False
    return not any(has(earlier, Trait.VARIABLE) for earlier in ancestors([node], stop=ends))


def _may_be_weight(constant: Node) -> bool:
    dtype = constant.outputs[0].dtype
    return dtype is not None and (dtype.kind == "float" or dtype.quantized) and not is_scalar(constant)
