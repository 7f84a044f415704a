"""New sizes in a Keras config.

A config states a size as an option such as `units`, in the shape of an input, as a number in a Reshape or an op,
and in the shapes that Keras records for building each layer. When they are all changed, the config is read into a
graph again, and that graph must be the one that the resize worked out.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt._edit.patch.keras.editable import EditableModel, set_option, stored_option
from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.ops.symbols import Pin
from tfckpt._graph.shapes import shape_text
from tfckpt._graph.walks import sources_first
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Change
from tfckpt._readers.keras.builder import LayerCall, values_in
from tfckpt._readers.keras.entries import Entry, containers, items_of, recorded_shapes
from tfckpt._readers.keras.model import KerasLayer, refs
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import KerasSource
from tfckpt._readers.keras.weights import stated_sizes
from tfckpt._storage.tensors.data import Data, WithoutValues

_SHAPE = "batch_input_shape"
_FIXED = "holds the size in a form that tfckpt cannot change in a Keras config"


def write_sizes(
    source: KerasSource, network: KerasNetwork, data: Mapping[str, Data], resizing: Resizing
) -> tuple[KerasSource, KerasNetwork, list[Change]]:
    """`network` is what `source` and `data` give. Returns the new config, its graph and what changed."""
    edited = EditableModel(source, data)
    writer = _ConfigPatch(network, resizing, dict(zip(network.model.walk(), edited.model.walk(), strict=True)))
    shapes = {key: resizing.shapes.get(key, tensor.shape) for key, tensor in data.items()}
    for layer in network.model.walk():
        writer.write_options(layer, {name: shapes[key] for name, key in layer.weights.items()})
    writer.write_constants()
    writer.write_pools()
    writer.write_shapes(network.trace)
    result = edited.finish()
    resized = {key: WithoutValues(tensor.dtype, shapes[key]) for key, tensor in data.items()}
    new = KerasNetwork(result, resized)
    _check(network, new, resizing)
    return result, new, writer.changes


class _ConfigPatch:
    def __init__(self, network: KerasNetwork, resizing: Resizing, copies: Mapping[KerasLayer, KerasLayer]) -> None:
        """`copies` has the editable twin of each of the network's layers."""
        self.network, self.resizing, self.copies = network, resizing, copies
        self.changes: list[Change] = []
        self._done: set[KerasLayer] = set()

    def _set(self, layer: KerasLayer, option: str, value: Any) -> None:
        copy, old = self.copies[layer], layer.options.get(option)
        if (old is not None or option == "output_shape") and value != old:
            set_option(copy, option, value)
            self.changes.append(Change("graph", layer.name, f"{stored_option(copy, option)} {old} -> {value}", ""))

    def write_options(self, layer: KerasLayer, shapes: Mapping[str, tuple[int, ...]]) -> None:
        if any(key in self.resizing.shapes for key in layer.weights.values()):
            for option, size in stated_sizes(layer, shapes):
                self._set(layer, option, size)
                if option in ("key_dim", "head_dim") and size != layer.options[option]:
                    detail = f"divides its scores by the root of {option}, so its result changes"
                    self.changes.append(Change("note", layer.name, detail, ""))
            self._write_initializers(layer)

    def _write_initializers(self, layer: KerasLayer) -> None:
        """A table of initial values has the old shape, and Keras would fail on it before it loads the weights."""
        for name, key in layer.weights.items():
            option = f"{name.rpartition('/')[2].replace('_kernel', '')}_initializer"
            initializer = Entry.of(layer.options.get(option))
            if key in self.resizing.shapes and initializer and isinstance(initializer.config.get("value"), list):
                Entry(self.copies[layer].entry.config[option]).become("Zeros")
                self.changes.append(Change("graph", layer.name, f"{option} is now Zeros", "it had the old shape"))

    def write_constants(self) -> None:
        """A shape that the author wrote out, in a Reshape layer or in the call of an op."""
        for vector in changed_vectors(self.resizing):
            layer = vector.origin
            if layer not in self.copies or layer.weights:
                continue  # a layer with weights takes its constants from their shapes
            entry = self.copies[layer].entry
            if "n" in layer.options and any(user.op == "Tile" for user in vector.users):  # a RepeatVector
                self._set(layer, "n", _numbers(vector, self.resizing)[1])
            elif detail := respell([entry.config, entry.calls], vector, self.resizing):
                self.changes.append(Change("graph", layer.name, detail, ""))

    def write_pools(self) -> None:
        """A window that covers a whole axis goes on covering it."""
        windows: dict[KerasLayer, list[int | None]] = {}
        for node, attribute, position, dim in self.resizing.trace.counts:
            if attribute == "ksize" and position and node.origin in self.copies and self.resizing.any_resized((dim,)):
                if self.resizing.size(dim) is None:
                    raise BlockedError(Pin(node, "holds the size in its pool_size; give a number in place of the ?"))
                sizes = windows.setdefault(node.origin, list(items_of(node.origin.options.get("pool_size"))))
                if sizes:
                    sizes[min(position, len(sizes)) - 1] = self.resizing.size(dim)
        for layer, sizes in windows.items():
            if sizes:
                self._set(layer, "pool_size", sizes)

    def write_shapes(self, trace: LayerCall) -> None:
        """The shapes of the inputs of this call, and of the calls within it."""
        layer = trace.layer
        if layer in self._done:
            return
        self._done.add(layer)
        outputs = {call.layer.name: values_in(call.outputs) for call in reversed(trace.calls)}
        if layer.wiring:
            for ref, value in zip(refs(layer.wiring.inputs), trace.inputs, strict=False):
                outputs[ref.layer] = [value]
                source = layer.by_name[ref.layer]
                if stored_option(source, _SHAPE) in source.entry.config:
                    self._set(source, _SHAPE, self._restated(value, source.options.get(_SHAPE)))
            for child in layer.children:
                for ref, shape in recorded_shapes(self.copies[child].entry.calls):
                    for value in outputs.get(ref.layer, [])[ref.output : ref.output + 1]:
                        self._restate(value, shape)
        inputs = trace.inputs or values_in([trace.args, trace.kwargs])
        if any(map(self.resizing.changed, [*inputs, *values_in(trace.outputs)])):
            self._write_built(layer, inputs)
        if layer.function and isinstance(trace.outputs, Value) and self.resizing.changed(trace.outputs):
            self._write_output_shape(layer, trace.outputs)
        for call in trace.calls:
            self.write_shapes(call)

    def _write_output_shape(self, layer: KerasLayer, output: Value) -> None:
        """Keras builds the layers after a Lambda from the shape that its author stated, which leaves out the batch."""
        stated = layer.options.get("output_shape")
        if isinstance(stated, list) and all(size is None or isinstance(size, int) for size in stated):
            sizes = items_of(self.copies[layer].entry.config["output_shape"])
            sizes[:] = self._restated(output, [None, *stated])[1:]
        elif stated:
            detail = "has a function for its output_shape; Keras loads the model only if that gives the new shape"
            self.changes.append(Change("note", layer.name, detail, ""))

    def _restated(self, value: Value, stated: Any) -> Any:
        return stated and list(self.resizing.restated(value, tuple(stated)) or ())

    def _restate(self, value: Value, stored: Any) -> None:
        sizes = items_of(stored)
        sizes[:] = self._restated(value, sizes)

    def _write_built(self, layer: KerasLayer, inputs: list[Value]) -> None:
        """What Keras builds a layer from before it is called. Without a `build_config`, the call builds it."""
        entry = self.copies[layer].entry
        config, built = entry.config, entry.built
        if inputs:
            for option in (_SHAPE, "build_input_shape"):
                self._restate(inputs[0], config.get(option))
            for option, axis in (("input_length", 1), ("input_dim", -1)):
                if isinstance(config.get(option), int) and not any(option in own.sizes for own in layer.weight_specs):
                    config[option] = self._size(inputs[0], axis, config[option])
        sizes = items_of(built.get("input_shape"))
        if len(inputs) == 1 and sizes and not any(isinstance(size, (list, dict)) for size in sizes):
            self._restate(inputs[0], sizes)
        elif built.keys() <= {"input_shape", "shapes_dict"}:
            entry.forget_built()
        if not layer.wiring:
            for part in list(self.copies[layer].walk())[1:]:
                part.entry.forget_built()

    def _size(self, value: Value, axis: int, stated: int) -> int | None:
        shape = self.resizing.shape(value)
        return shape[axis] if shape and len(shape) > 1 and self.resizing.changed(value) else stated


def _check(old: KerasNetwork, new: KerasNetwork, resizing: Resizing) -> None:
    """Raises BlockedError unless the new graph has the constants and the shapes that the resize calls for."""
    for node, constant in resizing.constants.items():
        twin = new.graph.nodes.get(node.name)
        values = twin.outputs[0].constant() if twin else None
        if node.graph is old.graph and (values is None or not np.array_equal(values, constant.values)):
            raise BlockedError(Pin(node, _FIXED))
    infer_shapes(new.graph)
    for call in sources_first(old.trace.calls, lambda outer: outer.calls[::-1]):  # the innermost layer is blamed
        for value in values_in(call.outputs):
            if value.node.graph is not old.graph or value.node.name not in old.graph.nodes:
                continue
            result = new.graph.value(value.name)
            if result is None or result.node.op != value.node.op:
                raise BlockedError(Pin(value.node, "would not take its new input"))
            wanted = resizing.shape(value)
            pairs = zip(result.shape or (), wanted or (), strict=False)
            if any(size != other for size, other in pairs if None not in (size, other)):
                raise BlockedError(Pin(value.node, f"would give {shape_text(result.shape)}, not {shape_text(wanted)}"))


def changed_vectors(resizing: Resizing) -> list[Node]:
    """The constants that change. A number that is packed into a shape counts as that shape."""
    # A constant that is only indexed is a tensor's shape, which TensorFlow wrote out. No config holds it.
    written = (node for node in resizing.constants if any(user.op != "StridedSlice" for user in node.users))
    packed = (next((user for user in node.users if user.op == "Pack"), node) for node in written)
    return list(dict.fromkeys(packed))


def _numbers(vector: Node, resizing: Resizing | None) -> list[int | None]:
    """Without `resizing`, the old ones. None stands for a number that is computed."""
    numbers: list[int | None] = []
    for value in vector.inputs if vector.op == "Pack" else vector.outputs:
        new = resizing.constants.get(value.node) if resizing else None
        values = new.values if new else value.constant()
        numbers += [None] if values is None or values.dtype.kind != "i" else values.ravel().tolist()
    return numbers


def _spells(stored: list[Any], numbers: list[int | None]) -> bool:
    """Whether a list in the config gives these numbers. A Reshape leaves out the batch size."""
    if not stored or len(numbers) - len(stored) not in ((0, 1) if numbers[:1] == [None] else (0,)):
        return False
    pairs = zip(stored, numbers[-len(stored) :], strict=True)
    return all(isinstance(item, (list, dict)) if number is None else item == number for item, number in pairs)


def _revalue(stored: Any, old: Array, new: list[float]) -> str:
    """A number for each entry of an axis, such as a Normalization's mean of each colour."""
    lists = [item for item in containers(stored) if isinstance(item, list) and len(item) == len(old)]
    lists = [item for item in lists if all(type(number) in (int, float) for number in item)]
    lists = [item for item in lists if np.array_equal(np.array(item).astype(old.dtype), old)]
    for numbers in lists:
        numbers[:] = new
    return f"{len(old)} values -> {len(new)}" if lists else ""


def respell(stored: Any, vector: Node, resizing: Resizing) -> str:
    """Change the lists in some JSON that give the vector's numbers. Returns how, or "" if there is no such list."""
    if (values := vector.outputs[0].constant()) is not None and values.dtype.kind == "f":
        return _revalue(stored, values.ravel(), resizing.constants[vector].values.ravel().tolist())
    old, new = _numbers(vector, None), _numbers(vector, resizing)
    lists = [item for item in containers(stored) if isinstance(item, list) and _spells(item, old)]
    for numbers in lists:
        pairs = zip(list(numbers), new[-len(numbers) :], strict=True)
        numbers[:] = [item if size is None else size for item, size in pairs]
    return f"{old} -> {new}".replace("None", "?") if lists else ""
