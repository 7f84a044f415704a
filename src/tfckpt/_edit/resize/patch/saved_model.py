"""New sizes in a TF2 SavedModel's object graph: its variables, and what its functions are said to take and give."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence

from tfckpt._edit.patch.saved_model.functions import remove_functions
from tfckpt._edit.patch.saved_model.objects import bound_inputs, saved_objects, saved_variables
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import grouped_by
from tfckpt._readers.tensorflow.attributes import partial_shape
from tfckpt._readers.tensorflow.concrete_functions import functions_of, leaves
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable
from tfckpt._writers.graph_def import set_partial_shape

_INTERFACE = "api_implements"


def own_arguments(saved: Message, function: Graph) -> list[Value]:
    """Those that the caller gives."""
    return function.arguments[: len(function.arguments) - len(bound_inputs(saved, function.name))]


def captured_keys(graph: Editable, objects: ObjectGraph) -> set[str]:
    """The keys of the variables that some function uses."""
    functions = graph.meta.object_graph_def.concrete_functions.values()
    return {objects.keys[n] for function in functions for n in function.bound_inputs if n in objects.keys}


def could_be(shape: PartialShape, value: Value) -> bool:
    stated = value.stated
    if stated is None or len(stated) != len(shape):
        return stated is None
    return all(None in pair or pair[0] == pair[1] for pair in zip(shape, stated, strict=True))


def _tensor_specs(structure: Message) -> Iterator[Message]:
    """A sparse or ragged tensor is left out."""
    for _, leaf in leaves(structure):
        if (kind := leaf.WhichOneof("kind")) in ("tensor_spec_value", "bounded_tensor_spec_value"):
            yield getattr(leaf, kind)


def _restate_specs(structure: Message, values: Sequence[Value], resizing: Resizing) -> None:
    """Each spec is that of the next value that fits it. Those in between are parts of what is left out."""
    remaining = iter(values)
    for spec in _tensor_specs(structure):
        shape = partial_shape(spec.shape)
        alike = (value for value in remaining if value.dtype is None or value.dtype.enum == spec.dtype)
        value = next((value for value in alike if shape is None or could_be(shape, value)), None)
        if value is not None and shape is not None and resizing.changed(value):
            set_partial_shape(spec.shape, resizing.restated(value, shape))


def _follow_alternatives(graph: Editable, resizing: Resizing) -> None:
    """Keras saves a recurrent layer once for each device, under a name that lets TensorFlow swap one for another.

    A resized layer needs a new name, or it could be swapped for the original where one program loads both. Its saved
    gradients go. TensorFlow makes those anew when it trains.
    """
    marked = (function for function in graph.network.graph.functions.values() if _INTERFACE in function.origin.attr)
    groups = grouped_by(marked, lambda function: function.origin.attr[_INTERFACE].s)
    traced, names, stale = resizing.trace.functions, {}, set()
    for name, group in groups.items():
        arguments = [value for function in group if function in traced for value in function.arguments]
        if any(map(resizing.changed, arguments)):
            checksum = zlib.crc32(repr([resizing.shape(value) for value in arguments]).encode())
            names[name] = b"%s_%08x" % (name, checksum)
            stale |= {function.name for function in group if function not in traced}
    remove_functions(graph, stale)
    for function in graph.graph_def.library.function if names else ():
        for holder in (holder for holder in (function, *function.node_def) if _INTERFACE in holder.attr):
            holder.attr[_INTERFACE].s = names.get(holder.attr[_INTERFACE].s, holder.attr[_INTERFACE].s)


def resize_objects(graph: Editable, objects: ObjectGraph | None, resizing: Resizing) -> ObjectGraph:
    """Returns `objects`, which stay as they are, once they are known to be this model's."""
    saved, objects = saved_objects(graph, objects)
    functions = graph.network.graph.functions
    for key, variable in saved_variables(saved, objects, resizing.shapes):
        for dim, size in zip(variable.shape.dim, resizing.shapes[key], strict=False):
            dim.size = size if dim.size >= 0 else dim.size
    for name in saved.concrete_functions.keys() & functions.keys():
        traced = saved.concrete_functions[name]
        _restate_specs(traced.canonicalized_input_signature, own_arguments(saved, functions[name]), resizing)
        _restate_specs(traced.output_signature, functions[name].results, resizing)
    for node in saved.nodes:
        for name in functions.keys() & set(functions_of(node)[:1]):
            spec = getattr(node, node.WhichOneof("kind")).function_spec
            _restate_specs(spec.input_signature, own_arguments(saved, functions[name]), resizing)
    _follow_alternatives(graph, resizing)
    return objects
