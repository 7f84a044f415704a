"""A graph whose nodes include those of its functions, where TF2 keeps the bodies of conds and loops."""

from __future__ import annotations

from functools import cached_property

from tfckpt._graph.graph import Graph, Port, Use, attr, port
from tfckpt._proto import Message

#: Inside a function an output is `node:argument:index`, and a .meta does not define the ops used there.
#: These are the later arguments of the ops that have rules and several outputs.
_LATER_OUTPUTS = {
    "FusedBatchNorm": "batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
    "FusedBatchNormGrad": "scale_backprop offset_backprop",
    "BroadcastGradientArgs": "r1",
    "SoftmaxCrossEntropyWithLogits": "backprop",
    "SparseSoftmaxCrossEntropyWithLogits": "backprop",
    "TopKV2": "indices",
    "Unique": "idx",
    "ListDiff": "idx",
    "MaxPoolWithArgmax": "argmax",
    "TensorListPopBack": "tensor",
}
#: The outputs of the ops that parse examples. Each is a list; all but the last have an entry per sparse feature.
_PARSED = ["sparse_indices", "sparse_values", "sparse_shapes", "dense_values"]


class Unrolled(Graph):
    """A function's nodes and arguments are named `function>name`. They are the library's own messages."""

    @staticmethod
    def of(graph: Graph) -> Unrolled:
        return Unrolled(graph.kind, graph.root, graph.file, graph.meta_index)

    @cached_property
    def nodes(self) -> dict[str, Message]:
        nodes = {node.name: node for node in self.graph_def.node}
        return nodes | {f"{name}>{n.name}": n for name, function in self.functions.items() for n in function.node_def}

    @cached_property
    def _owners(self) -> dict[str, str]:
        """A name cannot be split to find this out: a function may be called `map_<lambda>_7`."""
        return {f"{name}>{n.name}": name for name, function in self.functions.items() for n in function.node_def}

    def function_of(self, name: str) -> str:
        """The function that a node is in, or ""."""
        return self._owners.get(name, "")

    def inner(self, function: str, text: str) -> Port:
        node, _, rest = text.partition(":")
        argument, _, index = rest.partition(":")
        kind = self.op(name := f"{function}>{node}")
        if kind.startswith("Parse") and argument in _PARSED:
            sparse = len(attr(self.nodes[name], "sparse_types").list.type)
            return Port(name, _PARSED.index(argument) * sparse + port(f":{index}").number)
        later = _LATER_OUTPUTS.get(kind, _LATER_OUTPUTS.get(kind[:-2], "")).split()  # V2 and V3 alike
        return Port(name, later.index(argument) + 1 if argument in later else port(f":{index}").number)

    def inputs(self, name: str) -> list[Port]:
        function = self.function_of(name)
        if not function:
            return super().inputs(name)
        return [self.inner(function, text) for text in self.nodes[name].input if not text.startswith("^")]

    def _stack(self, name: str) -> str:
        """The stack behind a push or a pop, which reaches it through an Enter for each loop."""
        for _ in range(64):
            if self.op(name) in ("Stack", "StackV2") or name not in self.nodes or not (inputs := self.inputs(name)):
                break
            name = inputs[0].node
        return name

    @cached_property
    def _pushes(self) -> dict[str, str]:
        return {self._stack(name): name for name, node in self.nodes.items() if node.op.startswith("StackPush")}

    def pushes(self, name: str) -> list[str]:
        """For a pop, the node that pushed its value. No edge joins the two."""
        push = self._pushes.get(self._stack(name)) if self.op(name).startswith("StackPop") else None
        return [push] if push else []

    @cached_property
    def uses(self) -> dict[str, list[Use]]:
        """Data edges alone."""
        uses: dict[str, list[Use]] = {name: [] for name in self.nodes}
        for name in self.nodes:
            for slot, source in enumerate(self.inputs(name)):
                uses.setdefault(source.node, []).append(Use(name, slot, source.number))
        return uses
