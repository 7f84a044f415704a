"""Writing new sizes into a graph: its attributes, constants, recorded shapes, functions and signatures."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt._edit.resize.axes.recipes import Recipe
from tfckpt._edit.resize.axes.resizing import NewConstant, Resizing
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, split_name
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.ops.symbols import Dims, Pin, Symbolic
from tfckpt._graph.shapes import shape_text
from tfckpt._graph.storage import Slice, parse_slice
from tfckpt._model.checkpoint import Change
from tfckpt._readers.tensorflow.attributes import partial_shape
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import constants, dtypes
from tfckpt._writers.editable import Editable
from tfckpt._writers.graph_def import encode, listed_shapes, set_partial_shape
from tfckpt._writers.references import edit_records
from tfckpt._writers.savers import SaverEntry, edit_entries


def write_sizes(graph: Editable, resizing: Resizing) -> list[Change]:
    """Returns what is different in the graph."""
    writer = _GraphPatch(graph, resizing)
    changes = [*writer.inputs(), *writer.attributes(), *writer.counts(), *writer.signatures()]
    recorded = list(writer.recorded_shapes())
    changes += [writer.constant(node, new) for node, new in resizing.constants.items()]
    for function, (arguments, results) in resizing.trace.functions.items():
        writer.function(function, arguments, results)
    writer.slices()
    return changes + recorded


def full_name(node: Node) -> str:
    """A node in a function goes by `function>node` in a report, and after `--const`."""
    return f"{node.graph.name}>{node.name}" if node.graph.name else node.name


class _GraphPatch:
    def __init__(self, graph: Editable, resizing: Resizing) -> None:
        self.graph, self.resizing, self.trace = graph, resizing, resizing.trace

    def _restate(self, proto: Message, dims: Dims | None) -> str:
        """Update a shape message. Returns how, or "" where it stays."""
        old = partial_shape(proto) if self.resizing.any_resized(dims) else None
        new = self.resizing.restated_dims(dims, old)
        if old is None or new is None or old == new:
            return ""
        for stated, size in zip(proto.dim, new, strict=True):
            stated.size = -1 if size is None else size
        return f"{shape_text(old)} -> {shape_text(new)}"

    def attributes(self) -> Iterator[Change]:
        for node, attribute, position, dims in self.trace.attributes:
            stated = self.graph.message(node).attr if self.resizing.any_resized(dims) else {}
            if attribute not in stated:
                continue
            shapes = [stated[attribute].shape] if position is None else stated[attribute].list.shape[position:][:1]
            for shape in shapes:
                if (detail := self._restate(shape, dims)) and not has(node, Trait.VARIABLE):
                    reason = "feed it the new shape" if node.op.startswith("Placeholder") else ""
                    yield Change("graph", full_name(node), f"{node.op} {detail}", reason)

    def counts(self) -> Iterator[Change]:
        for node, attribute, position, dim in self.trace.counts:
            old = node.attrs[attribute] if position is None else node.attrs[attribute][position]
            if not self.resizing.any_resized((dim,)) or old != dim.size:
                continue
            stated, size = self.graph.message(node).attr[attribute], self.resizing.size(dim)
            if size is None and position is not None:
                raise BlockedError(Pin(node, f"holds the size in its {attribute}; give a number in place of the ?"))
            if position is None:
                stated.i = -1 if size is None else size
            else:
                stated.list.i[position] = size
            label = attribute if position is None else f"{attribute}[{position}]"
            yield Change("graph", full_name(node), f"{label} {old} -> {'?' if size is None else size}")

    def inputs(self) -> Iterator[Change]:
        """An input of unknown rank has no sizes to replace, so its whole shape is written."""
        infos = [info for signature in self.graph.meta.signature_def.values() for info in signature.inputs.values()]
        for value, shape in self.resizing.inputs.items():
            if value.stated is None:
                message = self.graph.message(value.node)
                stated = [info.tensor_shape for info in infos if self.trace.graph.value(info.name) is value]
                for proto in (message.attr["shape"].shape, *listed_shapes(message), *stated):
                    set_partial_shape(proto, shape)
                yield Change("graph", value.node.name, f"{value.node.op} of any shape -> {shape_text(shape)}")

    def signatures(self) -> Iterator[Change]:
        for name, signature in sorted(self.graph.meta.signature_def.items()):
            for label, info in [*sorted(signature.inputs.items()), *sorted(signature.outputs.items())]:
                value = self.trace.graph.value(info.name)
                if value and (detail := self._restate(info.tensor_shape, self.trace.symbolic(value).shape)):
                    yield Change("graph", f"{name}/{label}", f"signature {detail}")

    def constant(self, node: Node, new: NewConstant) -> Change:
        message, values = self.graph.message(node), new.values
        tensor = message.attr["value"].tensor
        if new.recipe:
            _compute_at_run_time(self.graph, node, new.recipe)
        elif values.ndim and not any(values.strides) and not new.given and _is_one_value(tensor):
            constants.set_shape(tensor.tensor_shape, values.shape)
        else:
            tensor.CopyFrom(constants.from_array(values, dtypes.from_enum(tensor.dtype)))
        for shape in listed_shapes(message) if node in self.trace.unbroadcasts else ():
            set_partial_shape(shape, values.shape)
        return Change("graph", full_name(node), f"Const {new.detail}", "given" if new.given else "")

    def recorded_shapes(self) -> Iterator[Change]:
        count = 0
        for value, symbolic in self.trace.values.items():
            if value.node.op != ARGUMENT and self.resizing.any_resized(symbolic.shape):
                for shape in listed_shapes(self.graph.message(value.node))[value.number :][:1]:
                    count += bool(self._restate(shape, symbolic.shape))
        for value, dims in self.trace.loose:
            if value.node.op != ARGUMENT and self.resizing.any_resized(dims):
                for shape in listed_shapes(self.graph.message(value.node))[value.number :][:1]:
                    set_partial_shape(shape, None)
        if count:
            yield Change("graph", "_output_shapes", f"updated for {count:,} tensors")

    def function(self, body: Graph, arguments: list[Symbolic], results: list[Symbolic]) -> None:
        """A function states its arguments' shapes in two places, and what its handles hold in a third."""
        function = self.graph.functions[body.name]
        for value, stated in zip(arguments, listed_shapes(function, "_input_shapes"), strict=False):
            self._restate(stated, value.shape)
        for number, value in enumerate(arguments):
            if number in function.arg_attr:
                for stated in listed_shapes(function.arg_attr[number]):
                    self._restate(stated, value.shape)
        declared = [*function.signature.input_arg, *function.signature.output_arg]
        for argument, value in zip(declared, [*arguments, *results], strict=False):
            for component, contents in enumerate(argument.handle_data):
                self._restate(contents.shape, value.store.shapes.get(component) if value.store else None)

    def _slice(self, key: str, old: Slice) -> Slice:
        dims = self.resizing.variables.axes.get(key, ())
        if key not in self.resizing.shapes or tuple(dim.size for dim in dims) != old.full_shape:
            return old
        return Slice(self.resizing.shapes[key], self.resizing.extents(key, old.extents))

    def slices(self) -> None:
        """A piece of a partitioned variable has its place in the savers' lists, and in its record."""
        keys = {piece.variable.name: key for key, pieces in self.resizing.variables.pieces.items() for piece in pieces}

        def entry(old: SaverEntry) -> SaverEntry:
            piece = parse_slice(old.spec, self.trace.graph.file, old.key)
            new = piece and self._slice(old.key, piece)
            return old if new == piece else old._replace(spec=str(new))

        def variable(record: Message) -> bool:
            if record.DESCRIPTOR.name == "VariableDef" and (info := record.save_slice_info_def).full_shape:
                old = Slice(tuple(info.full_shape), tuple(zip(info.var_offset, info.var_shape, strict=False)))
                new = self._slice(keys.get(split_name(record.variable_name)[0], ""), old)
                info.full_shape[:] = new.full_shape
                info.var_offset[:] = [start for start, _ in new.extents]
                info.var_shape[:] = [length for _, length in new.extents]
            return True

        edit_entries(self.graph, entry)
        edit_records(self.graph, variable)


def _is_one_value(tensor: Message) -> bool:
    """Whether the constant is one value, repeated to fill whatever shape it has."""
    lists = [values for field, values in tensor.ListFields() if field.name.endswith("_val")]
    return not tensor.tensor_content and all(len(values) == 1 for values in lists)


def _compute_at_run_time(graph: Editable, constant: Node, recipe: Recipe) -> None:
    """Put ops that measure a size in place of the constant that held it.

    The node keeps its name and its ordering edges, and its output keeps the name `output`, so its users stay.
    """
    steps = Graph()
    names: dict[Value, str] = {}

    def measure(value: Value) -> Value:
        argument = steps.add_argument("measured", value.dtype)
        is_argument = value.node.op == ARGUMENT
        names[argument] = str(value.node.origin.name) if is_argument else graph.output_text(value.node, value.number)
        return argument

    result = recipe(Builder(steps), measure)
    for step in (step for step in steps.nodes.values() if step.op != ARGUMENT):
        inputs = [names[value] for value in step.inputs]
        name = graph.add_node(constant, f"{constant.name}/{step.op}", step.op, inputs, **step.attrs).name
        signature = signature_of(step.op)
        assert signature is not None
        names[step.outputs[0]] = f"{name}:{signature.outputs[0].name}:0" if constant.graph.name else str(name)
    message = graph.message(constant)
    message.op, message.input[:] = "Identity", [names[result], *message.input]
    del message.attr["value"], message.attr["dtype"]
    message.attr["T"].CopyFrom(encode(constant.outputs[0].dtype))
