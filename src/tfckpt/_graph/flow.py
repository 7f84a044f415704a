"""The order in which a graph computes, and which of its nodes sit inside a cond or a while loop."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

from tfckpt._graph.graph import CONTROL, Graph, Port, port
from tfckpt._graph.walks import sources_first

#: Ops that hand the model its next batch. Their outputs are the tensors to feed in place of the pipeline.
PIPELINE_OPS = {
    **{f"QueueDequeue{how}{version}": "queue" for how in ("", "Many", "UpTo") for version in ("", "V2")},
    **dict.fromkeys(("Unstage", "MapUnstage", "MapUnstageNoKey", "OrderedMapUnstage"), "queue"),
    **dict.fromkeys(("OrderedMapUnstageNoKey", "InfeedDequeue", "InfeedDequeueTuple"), "queue"),
    **dict.fromkeys(("ReaderRead", "ReaderReadV2", "ReaderReadUpTo", "ReaderReadUpToV2", "RecordInput"), "queue"),
    **dict.fromkeys(("IteratorGetNext", "IteratorGetNextSync", "MultiDeviceIteratorGetNextFromShard"), "dataset"),
}
PLACEHOLDER_OPS = frozenset({"Placeholder", "PlaceholderV2"})


def short_name(tensor: Port) -> str:
    """The bare node name for output 0, `node:k` otherwise."""
    return tensor.node if tensor.number <= 0 else str(tensor)


class Flow:
    """A graph's edges, parsed once. Edges from nodes that the graph lacks are left out."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ops: dict[str, str] = {name: node.op for name, node in graph.nodes.items()}
        #: All inputs of each node; `inputs` leaves out the control edges.
        self.edges = {
            name: [source for source in map(port, node.input) if source.node in self.ops]
            for name, node in graph.nodes.items()
        }
        self.inputs = {name: [p for p in edges if p.number != CONTROL] for name, edges in self.edges.items()}
        self.consumers: dict[str, list[str]] = {name: [] for name in self.ops}
        for name, inputs in self.inputs.items():
            for source in inputs:
                self.consumers[source.node].append(name)

    def sources(self, name: str) -> list[str]:
        return [source.node for source in self.inputs[name]]

    @cached_property
    def order(self) -> list[str]:
        """Every node after its inputs, but for the back edges of loops."""
        return list(sources_first(self.ops, lambda n: [p.node for p in self.edges[n] if not self._loops_back(p.node)]))

    def _loops_back(self, name: str) -> bool:
        return self.ops[name].endswith("NextIteration")

    @cached_property
    def depth(self) -> dict[str, int]:
        """How many v1 conds and loops enclose each node. Only at depth 0 can it be fetched."""
        depth: dict[str, int] = {}
        for name in self.order:
            op, step = self.ops[name].removeprefix("Ref"), 0
            if op == "Enter" or (op == "Switch" and "LoopCond" not in map(self.ops.get, self.sources(name))):
                step = 1
            elif op == "Exit" or (op == "Merge" and not any(map(self._loops_back, self.sources(name)))):
                step = -1
            depth[name] = max(0, max((depth.get(p.node, 0) for p in self.edges[name]), default=0) + step)
        return depth

    def spread(self, own: Mapping[Port, int], stops: set[str]) -> dict[str, int]:
        """For each node, the union of the bit masks of all tensors that it needs, looking no further than `stops`."""
        masks = dict.fromkeys(self.ops, 0)
        for _ in range(8):  # a loop's back edge takes another pass
            changed = False
            for name in self.order:
                mask = 0
                for source in () if name in stops else self.edges[name]:
                    mask |= masks[source.node] | own.get(source if source.number > 0 else Port(source.node, 0), 0)
                if mask != masks[name]:
                    masks[name], changed = mask, True
            if not changed:
                break
        return masks
