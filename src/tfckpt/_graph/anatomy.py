"""What each part of a graph is for: input, layer, loss, training or housekeeping.

A *layer* is a node where weights meet data. A *label* is an input that reaches a loss without passing
through any layer. The *model* is what follows from layers and needs no label.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property

from tfckpt._graph.flow import PIPELINE_OPS, PLACEHOLDER_OPS, Flow
from tfckpt._graph.graph import VARIABLE_OPS, Graph, Port, port
from tfckpt._graph.roles_by_graph import APPLY_OP
from tfckpt._graph.saver import RESTORE_OPS, SAVE_OPS
from tfckpt._graph.shapes import Shapes
from tfckpt._graph.walks import reach

#: Ops that change the variable at their input 0.
UPDATE_OP = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply[A-Z]\w*|StridedSliceAssign|CountUpTo)"
    r"|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update)"
)
_EFFECT_OP = re.compile(
    UPDATE_OP.pattern + r"|NoOp|Assert|PrintV2|\w*Summary(V2)?|Queue(Enqueue|Close|Size)\w*|\w*Stage|MakeIterator"
    r"|IsVariableInitialized|VarIsInitializedOp|InitializeTable\w*|LookupTable(Import|Insert)\w*|MergeV2Checkpoints"
    r"|WriteFile|IteratorToStringHandle|\w+Dataset(V\d)?"
)
_GRADIENT_NAME = re.compile(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/|[^/]_grad(?:_\d+)?/")
_DIFFERENTIATED = re.compile(r"((?:.*?/)??gradients(?:_\d+)?)/(.+?)_grad(?:_\d+)?/")
LOSS_SCOPE = re.compile(r"(?i)(?:^|[/_])(?:loss(?:es)?|cost|xent\w*|\w*cross_?entropy\w*|metrics?|accuracy)(?:_\d+)?/")
#: Their results do not depend on their input's values.
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"})
REDUCTIONS = frozenset({"Sum", "Mean", "L2Loss", "Max", "Min", "Prod", "All", "Any"})
_LINEAR_OP = re.compile(r"(Batch|Sparse|SparseTensorDense)?MatMul(V\d)?|Conv[23]D\w*|DepthwiseConv2dNative")
_LOOP_OPS = frozenset({"Exit", "Switch", "Merge", "Enter", "Identity"})
_FLOW_OP = re.compile(r"TensorArray(V|Write|Scatter|Split|$)")
_COUNTING_OPS = frozenset({"Equal", "NotEqual", "InTopK", "InTopKV2", "EditDistance"})


class Anatomy:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.flow, self.shapes = graph, Flow(graph), Shapes(graph)
        self.ops = self.flow.ops

    def with_op(self, pattern: re.Pattern[str]) -> set[str]:
        matching = set(filter(pattern.fullmatch, set(self.ops.values())))
        return {name for name, op in self.ops.items() if op in matching}

    def carried(self, name: str) -> list[str]:
        """The nodes whose values this one's value is made of."""
        op, sources = self.ops[name], self.flow.sources(name)
        return [] if op in SHAPE_OPS or op in PIPELINE_OPS else sources[:1] if op.endswith("Switch") else sources

    @cached_property
    def _carriers(self) -> dict[str, list[str]]:
        carriers: dict[str, list[str]] = {name: [] for name in self.ops}
        for name in self.forward:
            for source in self.carried(name):
                carriers[source].append(name)
        return carriers

    def downstream(self, names: set[str]) -> set[str]:
        """The forward nodes whose values are made of these."""
        return reach(names, self._carriers.__getitem__)

    def upstream(self, names: set[str] | list[str]) -> set[str]:
        return reach(names, self.carried)

    def is_scalar(self, name: str) -> bool:
        shape = self.shapes.shape(Port(name, 0))
        if shape is not None:
            return shape == ()
        # With no axis given, TensorFlow reduces over range(rank), or over a constant that lists them all.
        axes = self.flow.sources(name)[1:] if self.ops[name] in REDUCTIONS else []
        return any(self.ops[axis] == "Range" or axis.rpartition("/")[2].startswith("Const") for axis in axes)

    def is_float(self, name: str) -> bool:
        dtype = self.shapes.dtype(Port(name, 0))
        return dtype is None or dtype.kind == "float"

    # ---- Training and housekeeping

    @cached_property
    def gradients(self) -> set[str]:
        """The backward pass and all that is computed from it."""
        named = {name for name in self.ops if "grad" in name and _GRADIENT_NAME.search(name)}
        stored = ("Const", *VARIABLE_OPS, *PLACEHOLDER_OPS)
        # A layer may be called `slope_grad`; a backward pass begins with a tensor of ones.
        genuine = any("gradient" in name or self.ops[name] == "Fill" for name in named) or self._applies
        named = {name for name in named if self.ops[name] not in stored and not self._is_read(name)}
        return reach(named, self._fed_by_gradient) if genuine else set()

    def _fed_by_gradient(self, name: str) -> list[str]:
        """The backward pass gives a TF2 loop empty lists to fill, and it is still a forward node."""
        return [user for user in self.flow.consumers[name] if not self.ops[user].endswith("While")]

    def _is_read(self, name: str) -> bool:
        return self.ops[name] in ("Identity", "ReadVariableOp") and any(
            self.ops[source] in VARIABLE_OPS for source in self.flow.sources(name)
        )

    @cached_property
    def _applies(self) -> set[str]:
        return self.with_op(APPLY_OP)

    @cached_property
    def training(self) -> set[str]:
        """The updates that gradients drive, and all that waits for them."""
        return self.graph.descendants(self._applies | (self.with_op(UPDATE_OP) & self.gradients))

    @cached_property
    def saver(self) -> set[str]:
        ends = {name for name, op in self.ops.items() if op in SAVE_OPS or op in RESTORE_OPS}
        paths = self.graph.ancestors(source for name in ends for source in self.flow.sources(name)[:1])
        paths.add(port(self.graph.meta.saver_def.filename_tensor_name).node)
        return self.graph.descendants(ends) | paths

    @cached_property
    def effects(self) -> set[str]:
        """Nodes that are run for what they do, not for a value."""
        return self.with_op(_EFFECT_OP)

    @cached_property
    def forward(self) -> set[str]:
        return self.ops.keys() - self.gradients - self.training - self.saver - self.effects

    # ---- Inputs and layers

    @cached_property
    def required(self) -> list[Port]:
        """The tensors that have to be fed: placeholders, and the ends of input pipelines."""
        ends = {name for name, op in self.ops.items() if op in PIPELINE_OPS}
        # `placeholder_with_default(batch)` is the author's own way round the pipeline.
        piped = reach(ends, self.flow.consumers.__getitem__)
        used = {source for inputs in self.flow.inputs.values() for source in inputs if source.node in ends}
        own = [
            Port(name, 0)
            for name, op in self.ops.items()
            if op in PLACEHOLDER_OPS or (op == "PlaceholderWithDefault" and self._wraps(name, ends, piped))
        ]
        position = {name: number for number, name in enumerate(self.ops)}
        return sorted([*own, *used], key=lambda tensor: (position[tensor.node], tensor.number))

    def _wraps(self, name: str, ends: set[str], piped: set[str]) -> bool:
        if name not in piped:
            return False
        between = self.graph.ancestors([name], stop=ends)
        return not any(self.ops[node] in VARIABLE_OPS for node in between)

    @cached_property
    def variables(self) -> list[str]:
        """The nodes that hold weights. In a frozen graph those are constants."""
        trainable = set(self.graph.collection_nodes("trainable_variables"))
        stored = [name for name, op in self.ops.items() if op in VARIABLE_OPS]
        floats = [name for name in stored if self.graph.variable_type(name)[0].kind == "float"]
        weights = [name for name in floats if name in trainable or not trainable or not self.is_scalar(name)]
        return weights or [name for name, op in self.ops.items() if op == "Const" and self._may_be_weight(name)]

    def _may_be_weight(self, name: str) -> bool:
        dtype = self.shapes.dtype(Port(name, 0))
        return dtype is not None and (dtype.kind == "float" or dtype.quantized) and not self.is_scalar(name)

    @cached_property
    def fed(self) -> set[str]:
        """The forward nodes whose values depend on an input."""
        defaults = {name for name, op in self.ops.items() if op == "PlaceholderWithDefault"}
        return self.downstream({tensor.node for tensor in self.required} | defaults)

    @cached_property
    def layers(self) -> set[str]:
        linear = self.with_op(_LINEAR_OP)

        def rearranged(name: str) -> list[str]:
            """A penalty on the weights is no longer a weight, and neither is a layer's result."""
            steps = (n for n in self._carriers[name] if n not in self.fed and n not in linear)
            return [step for step in steps if self.ops[step] not in REDUCTIONS]

        weights = reach(self.variables, rearranged)
        meeting = {name for weight in weights for name in self._carriers[weight] if name not in weights}
        layers = {name for name in meeting if name in self.fed or name in linear}
        layers |= linear & self.downstream(layers)
        # A sampled softmax has weights of its own, which do not make its labels features.
        return layers - self.downstream({name for name in layers if LOSS_SCOPE.search(name)}) or layers

    @cached_property
    def learned(self) -> set[str]:
        """What follows from the layers; in a graph that has none, from the inputs."""
        return self.downstream(self.layers) or self.fed or self.forward

    # ---- Losses

    @cached_property
    def _minimized(self) -> list[str]:
        """Where each backward pass begins. TensorFlow names a gradient after the node that it belongs to."""
        passes: dict[str, set[str]] = defaultdict(set)
        for name in self.ops:
            if "_grad" in name and (match := _DIFFERENTIATED.match(name)) and match[2] in self.ops:
                passes[match[1]].add(match[2])
        tops: list[str] = []
        for nodes in passes.values():
            below = self.upstream([source for name in nodes for source in self.carried(name)])
            tops += (self._total(name) for name in sorted(nodes - below))
        tops = [name for name in tops if not (self.flow.depth[name] or name in self.training or self._is_flow(name))]
        return list(filter(self.is_scalar, tops)) or tops

    def _total(self, name: str) -> str:
        """Sums and renamings leave no trace in the backward pass, so follow them."""
        for _ in range(16):
            steps = {n for n in self.flow.consumers[name] if n in self.forward and self.ops[n] not in SHAPE_OPS}
            if len(steps) != 1 or self.ops[step := steps.pop()] not in ("Identity", "Add", "AddV2", "AddN"):
                break
            if self.flow.edges[step] != self.flow.inputs[step]:  # fetching it would run updates
                break
            name = step
        return name

    @cached_property
    def _scores(self) -> list[str]:
        """The single numbers that the forward pass ends in."""
        ends = (name for name in self.ops if name in self.learned and not self._carriers[name])
        scalars = [name for name in ends if not self.flow.depth[name] and self.is_scalar(name) and self.is_float(name)]
        reduced = self.downstream({name for name in self.learned if self.ops[name] in REDUCTIONS})
        return [name for name in scalars if name in reduced and not (self._only_updates(name) or self._is_flow(name))]

    def _is_flow(self, name: str) -> bool:
        """A TensorArray leaves a loop as a float scalar, which only orders its reads and writes."""
        for _ in range(64):
            if self.ops[name] not in _LOOP_OPS or not (sources := self.flow.sources(name)):
                break
            name = sources[0]
        return bool(_FLOW_OP.match(self.ops[name]))

    def _only_updates(self, name: str) -> bool:
        consumers = self.flow.consumers[name]
        return bool(consumers) and all(UPDATE_OP.fullmatch(self.ops[consumer]) for consumer in consumers)

    @cached_property
    def _objectives(self) -> list[str]:
        listed = [name for name in self.graph.collection_nodes("losses") if not self.flow.depth[name]]
        return [*self._minimized, *filter(self.is_scalar, listed)]

    @cached_property
    def labels(self) -> set[Port]:
        features = self.upstream(self.layers)
        reaching = self.upstream([*self._objectives, *self._scores])

        def reaches(tensor: Port, nodes: set[str]) -> bool:
            return any(name in nodes and tensor in self.flow.inputs[name] for name in self._carriers[tensor.node])

        labels = {tensor for tensor in self.required if reaches(tensor, reaching) and not reaches(tensor, features)}
        # A temperature or a threshold also joins after the last layer.
        return ({tensor for tensor in labels if self.shapes.shape(tensor) != ()} or labels) if self.layers else set()

    @cached_property
    def labelled(self) -> set[str]:
        """The forward nodes whose values depend on a label."""
        users = (name for tensor in self.labels for name in self._carriers[tensor.node])
        return self.downstream({name for name in users if self.labels.intersection(self.flow.inputs[name])})

    @cached_property
    def _counting(self) -> set[str]:
        """Nodes that count right answers: every way to them from the model leads through a comparison."""

        def smooth(name: str) -> list[str]:
            return [step for step in self._carriers[name] if self.ops[step] not in _COUNTING_OPS]

        return self.learned - reach(self.layers, smooth) if self.layers else set()

    @cached_property
    def losses(self) -> list[str]:
        named = re.compile(r"(?i)loss|cost|entropy")
        others = [name for name in self._scores if name not in self._counting]
        totals = self.downstream(self.forward.intersection(self._objectives))
        likely = [name for name in others if name in totals or name in self.labelled or named.search(name)]
        return list(dict.fromkeys([*self._minimized, *map(self._original, likely), *self._objectives]))

    def _original(self, name: str) -> str:
        """The loss itself, where this is a checked or delayed copy of one."""
        inner = name
        for _ in range(8):
            if self.ops[inner] in ("Identity", "CheckNumerics") and inner not in self._objectives:
                inner = next(iter(self.flow.sources(inner)), inner)
        return inner if inner in self._objectives else name

    @cached_property
    def metrics(self) -> list[str]:
        return [name for name in self._scores if name in self._counting and name in self.labelled]
