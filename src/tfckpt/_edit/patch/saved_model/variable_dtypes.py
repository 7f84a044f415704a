"""Giving a TF2 SavedModel's variables other dtypes.

`tf.saved_model.load` restores each variable straight from its key, so the variable must have the key's dtype. The
functions go on computing in the old one: a Cast follows each read, and another comes before each assignment.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from tfckpt._edit.patch.saved_model.objects import bound_inputs, saved_variables
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Use, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError

_READS = ("ReadVariableOp", "ResourceGather", "ResourceGatherNd")
#: These look at the handle alone.
_INDIFFERENT = ("VariableShape", "VarIsInitializedOp", "DisableCopyOnRead", "DestroyResourceOp")
_CAST = "/stored_dtype"


def _passed_on(use: Use) -> list[Value] | None:
    """Where a handle goes from here, or None if the op works on the variable itself."""
    node, slot = use
    if has(node, Trait.PASSES):
        return list(node.outputs[slot : slot + 1])
    if node.callee is not None:
        return node.callee.arguments[slot : slot + 1]
    if not is_well_formed(node):
        return None
    position = slot if node.op in LOOP_OPS else slot - 1
    return [value for body in node.bodies for value in body.arguments[position : position + 1]]


def handles(graph: Editable, keys: Mapping[int, str]) -> dict[Value, set[str]]:
    """For every value that is a variable's handle, the keys of the variables that it can be."""
    network, saved = graph.network, graph.meta.object_graph_def
    pending = [(item.variable.outputs[0], item.key) for item in network.saved if item.variable]
    for name, body in network.graph.functions.items():
        captured = zip(reversed(body.arguments), reversed(bound_inputs(saved, name)), strict=False)
        pending += [(argument, keys[number]) for argument, number in captured if number in keys]
    returned = _call_outputs(network.graph)
    found: dict[Value, set[str]] = defaultdict(set)
    while pending:
        value, key = pending.pop()
        if key not in found[value]:
            found[value].add(key)
            pending += [(onward, key) for use in value.uses for onward in _passed_on(use) or ()]
            pending += [(onward, key) for onward in returned.get(value, ())]
    return found


def _call_outputs(top: Graph) -> dict[Value, list[Value]]:
    """For each result of a function, the outputs of the nodes that run the function."""
    outputs = defaultdict(list)
    for node in (node for graph in (top, *top.functions.values()) for node in graph.nodes.values()):
        for body in node.bodies:
            for result, output in zip(body.results, node.outputs, strict=False):
                outputs[result].append(output)
    return outputs


def _written_slot(node: Node) -> int | None:
    """The input that holds what the op stores in its variable."""
    if node.op in ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"):
        return 1
    return 2 if node.op.startswith("ResourceScatter") else None


def _convert_read(graph: Editable, node: Node, new: DType) -> None:
    value, body = node.outputs[0], node.graph
    if earlier := body.nodes.get(node.name + _CAST):
        graph.set_attribute(earlier, "SrcT", new)
    elif value.uses or value in body.results:
        text = graph.output_text(node, 0)
        cast = graph.add_cast(node, node.name + _CAST, text, new, node.attrs["dtype"])
        for use in value.uses:
            graph.set_input(use.node, use.slot, cast)
        returned = graph.functions[body.name].ret if body.name else {}
        returned.update({name: cast for name, source in returned.items() if source == text})


def _convert_write(graph: Editable, node: Node, slot: int, new: DType) -> None:
    if earlier := node.graph.nodes.get(node.name + _CAST):
        graph.set_attribute(earlier, "DstT", new)
    else:
        cast = graph.add_cast(node, node.name + _CAST, graph.input_text(node, slot), node.attrs["dtype"], new)
        graph.set_input(node, slot, cast)


def _convert_use(graph: Editable, use: Use, key: str, new: DType) -> None:
    node, slot = use.node, _written_slot(use.node)
    if node.op in _INDIFFERENT or _passed_on(use) is not None:
        return
    if node.op in _READS and "dtype" in node.attrs:
        _convert_read(graph, node, new)
    elif slot is not None and slot < len(node.inputs) and "dtype" in node.attrs:
        _convert_write(graph, node, slot, new)
    else:
        advice = ". Strip the model first, which removes its training step" if has(node, Trait.OPTIMIZES) else ""
        cause = f"is used by {node.name!r} ({node.op}), which needs it in its present dtype{advice}"
        raise EditError(cause, tensor=key)
    graph.set_attribute(node, "dtype", new)


def _restate(graph: Editable, value: Value, new: DType) -> None:
    """Change what the handle's own node, or its function's signature, says that the variable holds."""
    node, body = value.node, value.node.graph
    if has(node, Trait.VARIABLE):
        graph.set_attribute(node, "dtype", new)
    if not body.name:
        return
    function = graph.functions[body.name]
    declared = [arg for arg, result in zip(function.signature.output_arg, body.results, strict=True) if result is value]
    if node.op == ARGUMENT:
        number = body.arguments.index(value)
        declared.append(function.signature.input_arg[number])
        if number in function.arg_attr and "_handle_dtypes" in function.arg_attr[number].attr:
            function.arg_attr[number].attr["_handle_dtypes"].list.type[:] = [new.enum]
    for contents in (contents for argument in declared for contents in argument.handle_data):
        contents.dtype = new.enum


def set_dtypes(graph: Editable, objects: ObjectGraph, chosen: Collection[str], new: DType) -> None:
    """Each key must be that of a plain variable."""
    for value, keys in handles(graph, objects.keys).items():
        key = min((key for key in keys if key in chosen), default=None)
        if key is None:
            continue
        if others := [other for other in keys if other not in chosen]:
            raise EditError(f"goes through the same function as {min(others)!r}; cast the two together", tensor=key)
        _restate(graph, value, new)
        for use in value.uses:
            _convert_use(graph, use, key, new)
    for _, variable in saved_variables(graph.meta.object_graph_def, objects, chosen):
        variable.dtype = new.enum
        variable.trainable &= new.kind in ("float", "complex")
