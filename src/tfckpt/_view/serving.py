"""A TF2 SavedModel's serving function as one flat graph, with the functions that it calls written out.

The result is for drawing. It would not run: a loop's body appears once, ahead of the loop's own op.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tfckpt import _proto
from tfckpt._graph.functions import CALL_OPS
from tfckpt._graph.graph import Graph, attr, port
from tfckpt._graph.signatures import signatures_of
from tfckpt._proto import Message

_BRANCHES = {"then_branch": 1, "else_branch": 1, "body": 0}  # and the first input that each is given
#: Calls that each call the next twice would otherwise double the graph with every level.
_MOST_NODES, _DEEPEST = 100_000, 32


class Serving(NamedTuple):
    graph: Graph
    #: The checkpoint key of each variable node.
    keys: dict[str, list[str]]
    #: The signature or function that it shows.
    name: str


class _Inliner:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.meta = graph, _proto.new("MetaGraphDef")
        self.definitions = {op.name: op for op in graph.meta.meta_info_def.stripped_op_list.op}
        self.meta.meta_info_def.CopyFrom(graph.meta.meta_info_def)
        self.meta.graph_def.versions.CopyFrom(graph.graph_def.versions)
        self.taken = Counter[str]()
        #: What a call's result really is. A body need not be in order, so these are followed at the end.
        self.aliases: dict[str, str] = {}

    def unique(self, name: str) -> str:
        stem = name = name.replace(":", "_").lstrip("^") or "_"
        while self.taken[name]:
            self.taken[stem] += 1
            name = f"{stem}_{self.taken[stem] - 1}"
        self.taken[name] = 1
        return name

    def add(self, name: str, op: str, like: Message | None = None) -> Message:
        node = self.meta.graph_def.node.add(name=name, op=op)
        for key, value in like.attr.items() if like is not None else ():
            if key == "value" and value.ByteSize() > 1024:  # a large constant's values are not shown
                node.attr[key].tensor.dtype = value.tensor.dtype
                node.attr[key].tensor.tensor_shape.CopyFrom(value.tensor.tensor_shape)
            else:
                node.attr[key].CopyFrom(value)
        return node

    def _output_number(self, op: str, reference: str) -> int:
        """Inside a function an output is written `node:argument:index`."""
        argument, _, index = reference.partition(":")
        names = [arg.name for arg in self.definitions[op].output_arg] if op in self.definitions else []
        return (names.index(argument) if argument in names else 0) + port(f":{index}").number

    def expand(self, name: str, arguments: list[str], scope: str, stack: tuple[str, ...]) -> list[str] | None:
        """Write out a function and return its results, or None if it has to stay a call."""
        function = self.graph.functions.get(name)
        if function is None or name in stack or len(stack) > _DEEPEST or len(self.taken) > _MOST_NODES:
            return None
        given = dict(zip((arg.name for arg in function.signature.input_arg), arguments, strict=False))
        ops = {node.name: node.op for node in function.node_def}
        names = {old: self.unique(old if old.startswith(scope) else scope + old) for old in ops}

        def resolve(text: str) -> str:
            node, _, rest = text.partition(":")
            if rest and node in names:
                return f"{names[node]}:{self._output_number(ops[node], rest)}"
            return given.get(node, "")

        returned = {text.partition(":")[0] for text in function.ret.values()}
        calls = Counter(node.name.rpartition("/")[0] for node in function.node_def if node.op in CALL_OPS)
        for node in function.node_def:
            new, inputs = names[node.name], [resolve(text) for text in node.input if not text.startswith("^")]
            if node.op == "Identity" and node.name in returned and inputs:
                self.aliases[f"{new}:0"] = inputs[0]
            elif node.op != "NoOp":
                alone = calls[node.name.rpartition("/")[0]] == 1
                self._place(node, new, inputs, alone, (*stack, name))
        return [resolve(function.ret.get(arg.name, "")) for arg in function.signature.output_arg]

    def _place(self, node: Message, name: str, inputs: list[str], alone: bool, stack: tuple[str, ...]) -> None:
        if node.op in CALL_OPS or node.op in self.graph.functions:
            scope = name[: name.rfind("/") + 1] if alone else f"{name}/"
            results = self.expand(attr(node, "f").func.name or node.op, inputs, scope, stack)
            if results is not None:
                self.aliases.update({f"{name}:{number}": result for number, result in enumerate(results)})
                return
        bodies = [
            self.expand(attr(node, key).func.name, inputs[first:], f"{name}/", stack)
            for key, first in _BRANCHES.items()
            if key in node.attr
        ]
        if bodies and None not in bodies:
            results = [result for body in bodies for result in body or () if result not in inputs]
            inputs = [*inputs[: len(bodies) - 1], *results]
        self.add(name, node.op, node).input.extend(inputs)

    def finish(self) -> Graph:
        for node in self.meta.graph_def.node:
            node.input[:] = filter(None, [self._follow(text) for text in node.input])
        return Graph("meta", self.meta, self.graph.file)

    def _follow(self, text: str) -> str:
        for _ in range(len(self.aliases)):
            if text not in self.aliases:
                break
            text = self.aliases[text]
        return text


class _Entry(NamedTuple):
    name: str
    function: str
    #: The names of arguments and of results, by position, where a signature gives them.
    inputs: Mapping[int, str]
    outputs: Mapping[int, str]


def _entry(graph: Graph) -> _Entry | None:
    for name, signature in signatures_of(graph).items():
        for call in (tensor.node for tensor in signature.outputs.values() if graph.op(tensor.node) in CALL_OPS):
            keys = {tensor: key for key, tensor in signature.inputs.items()}
            inputs = {number: keys[tensor] for number, tensor in enumerate(graph.inputs(call)) if tensor in keys}
            outputs = {tensor.number: key for key, tensor in signature.outputs.items() if tensor.node == call}
            return _Entry(name, attr(graph.nodes[call], "f").func.name, inputs, outputs)
    # A module saved without signatures is still called somehow.
    objects = graph.meta.object_graph_def.nodes
    for child in sorted(objects[0].children, key=lambda child: child.local_name != "__call__"):
        if 0 <= child.node_id < len(objects) and (traces := objects[child.node_id].function.concrete_functions):
            return _Entry(child.local_name, traces[0], {}, {})
    return None


def _arguments(inliner: _Inliner, entry: _Entry, variables: Mapping[int, str], keys: dict[str, list[str]]) -> list[str]:
    """A node for each argument of the entry function. The last ones are the objects that it captured."""
    saved, function = inliner.graph.meta.object_graph_def, inliner.graph.functions[entry.function]
    bound = saved.concrete_functions[entry.function].bound_inputs if entry.function in saved.concrete_functions else []
    arguments, shapes = function.signature.input_arg, attr(function, "_input_shapes").list.shape
    captured = dict(zip(range(len(arguments) - len(bound), len(arguments)), bound, strict=True))
    names = []
    for number, argument in enumerate(arguments):
        held = captured.get(number, -1)
        if held in variables and held < len(saved.nodes):
            variable = saved.nodes[held].variable
            node = inliner.add(inliner.unique(variable.name or argument.name), "VarHandleOp")
            node.attr["shape"].shape.CopyFrom(variable.shape)
            node.attr["dtype"].type, keys[node.name] = variable.dtype, [variables[held]]
        else:
            op = "Const" if number in captured else "Placeholder"
            node = inliner.add(inliner.unique(entry.inputs.get(number, argument.name)), op)
            node.attr["dtype"].type = argument.type
            recorded = function.arg_attr.get(number, function)
            stated = attr(recorded, "_output_shapes").list.shape or shapes[number : number + 1]
            node.attr["_output_shapes"].list.shape.extend(stated)
        if node.op == "Placeholder":
            inliner.meta.signature_def["shown"].inputs[entry.inputs.get(number, node.name)].name = node.name
        names.append(f"{node.name}:0")
    return names


def serving_graph(graph: Graph, variables: Mapping[int, str]) -> Serving | None:
    """`variables` holds the checkpoint key of each object that is a variable."""
    entry = _entry(graph)
    if entry is None or entry.function not in graph.functions:
        return None
    inliner, keys = _Inliner(graph), dict[str, list[str]]()
    results = inliner.expand(entry.function, _arguments(inliner, entry, variables, keys), "", ()) or []
    declared = graph.functions[entry.function].signature.output_arg
    for number, (result, output) in enumerate(zip(results, declared, strict=False)):
        key = entry.outputs.get(number, f"output_{number}")
        # Outputs are named after their layers, and one that took the layer's own name would be drawn inside it.
        node = inliner.add(inliner.unique(f"{key.replace('/', '_')} "), "Identity")
        node.input.append(result)
        node.attr["T"].type = output.type
        inliner.meta.signature_def["shown"].outputs[key].name = node.name
    return Serving(inliner.finish(), keys, entry.name)
