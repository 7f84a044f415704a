"""Writing a solution's sizes into a copy of the graph."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.axes.dims import Dims, Pin, Value
from tfckpt._graph.axes.layout import NEW
from tfckpt._graph.axes.solver import BlockedError, Solution
from tfckpt._graph.axes.unrolled import Unrolled
from tfckpt._graph.axes.variables import Variables
from tfckpt._graph.graph import ASSIGN_OPS, VARIABLE_OPS, Port, attr, port
from tfckpt._graph.saver import Slice, parse_slice
from tfckpt._graph.surgery.references import edit_records
from tfckpt._graph.surgery.savers import Entry, edit_entries
from tfckpt._lazy import Array, np
from tfckpt._proto import Message
from tfckpt._tensors import constants, dtypes
from tfckpt._tensors.changes import Change
from tfckpt._tensors.partitioned import Extents


def new_extents(solution: Solution, variables: Variables, key: str, extents: Extents) -> Extents:
    """Where a piece of a partitioned tensor lies after the resize."""
    result = []
    for dim, (start, length) in zip(variables.axes[key], extents, strict=True):
        if length == dim.size:
            length = solution.size(dim)
        elif length >= 0 and solution.resized(dim):
            cut = next(cut for cut in variables.partitions.values() if cut.total.root is dim.root)
            old, new = 0, 0
            for part in cut.parts:
                if old == start:
                    start, length = new, solution.size(part)
                    break
                old, new = old + (part.size or 0), new + solution.size(part)
        result.append((start, length))
    return tuple(result)


class Patch:
    """`graph` is the changed copy, and `changes` says what is different in it."""

    def __init__(self, solution: Solution, variables: Variables, overrides: Mapping[str, Array]) -> None:
        self.solution, self.variables, self.trace = solution, variables, solution.trace
        self.old = self.trace.graph
        self.graph = Unrolled.of(self.old.copy())
        self.changes: list[Change] = []
        self._attributes()
        self._samplers()
        self._signatures()
        self._functions()
        for name, node in self.old.nodes.items():
            if node.op == "Const":
                self._constant(name, self.trace.values.get(Port(name, 0), Value()), overrides.get(name))
        self._summed_axes()
        self._recorded_shapes()
        self._slices()

    def _resize(self, proto: Message, dims: Dims | None) -> str:
        """Update a shape message. Returns how, or "" where it stays."""
        if dims is None or not any(map(self.solution.resized, dims)) or len(proto.dim) != len(dims):
            return ""
        before = [dim.size for dim in proto.dim]
        for stated, dim in zip(proto.dim, dims, strict=True):
            if stated.size == dim.size:
                stated.size = self.solution.size(dim)
        after = [dim.size for dim in proto.dim]
        return "" if before == after else f"{before} -> {after}".replace("-1", "?")

    def _attributes(self) -> None:
        for name, attribute, position, dims in self.trace.attributes:
            node = self.graph.nodes[name]
            value = attr(node, attribute)
            detail = self._resize(value.shape if position is None else value.list.shape[position], dims)
            if detail and node.op not in VARIABLE_OPS:
                reason = "feed it the new shape" if node.op.startswith("Placeholder") else ""
                self.changes.append(Change("graph", name, f"{node.op} {detail}", reason))

    def _samplers(self) -> None:
        for name, classes in self.trace.samplers.items():
            if self.solution.resized(classes):
                self.graph.nodes[name].attr["range_max"].i = size = self.solution.size(classes)
                self.changes.append(Change("graph", name, f"range_max {classes.size} -> {size}"))

    def _signatures(self) -> None:
        for name, signature in sorted(self.graph.meta.signature_def.items()):
            for label, info in [*sorted(signature.inputs.items()), *sorted(signature.outputs.items())]:
                if detail := self._resize(info.tensor_shape, self.trace.values.get(port(info.name), Value()).shape):
                    self.changes.append(Change("graph", f"{name}/{label}", f"signature {detail}"))

    def _functions(self) -> None:
        """A function states its arguments' shapes in three places, and what its handles hold in a fourth."""
        for name, (arguments, results) in self.trace.functions.items():
            function = self.graph.functions[name]
            for number, (value, stated) in enumerate(
                zip(arguments, attr(function, "_input_shapes").list.shape, strict=False)
            ):
                self._resize(stated, value.shape)
                for again in (
                    attr(function.arg_attr[number], "_output_shapes").list.shape if number in function.arg_attr else ()
                ):
                    self._resize(again, value.shape)
            declared = [*function.signature.input_arg, *function.signature.output_arg]
            for argument, value in zip(declared, [*arguments, *results], strict=False):
                for component, contents in enumerate(argument.handle_data if value.store else ()):
                    self._resize(contents.shape, value.store.shapes.get(component) if value.store else None)

    def _constant(self, name: str, value: Value, override: Array | None) -> None:
        size, shape = self.solution.size, value.shape or ()
        count = self.trace.counts.get(name)
        reshaped = any(self.solution.layout(dim).changed for dim in shape)
        if not (
            override is not None
            or reshaped
            or any(map(self.solution.resized, (count,) if count else value.cells or ()))
        ):
            return
        old = self.old.constant(name)
        assert old is not None
        tensor = self.graph.nodes[name].attr["value"].tensor
        new_shape = tuple(map(size, shape))
        if override is not None:
            if override.size not in (1, np.prod(new_shape)):
                raise BlockedError(Pin(name, f"needs {np.prod(new_shape)} values, not {override.size}"))
            new = np.resize(override, new_shape)
        elif not reshaped:
            new = np.array([size(cell) for cell in ((count,) if count else value.cells or ())]).reshape(old.shape)
        elif old.size and (old == old.flat[0]).all():
            new = np.broadcast_to(old.flat[:1].reshape(()), new_shape)
        else:
            new = self._relaid(name, old, shape)
        if old.dtype.kind == "i" and not reshaped and new.size and new.max() > np.iinfo(old.dtype).max:
            raise BlockedError(Pin(name, f"holds the size as {old.dtype}, and {new.max():,} is too large for that"))
        if override is None and reshaped and _is_splat(tensor):
            constants.set_shape(tensor.tensor_shape, new_shape)
        else:
            tensor.CopyFrom(constants.from_array(new.astype(old.dtype), dtypes.from_enum(tensor.dtype)))
        detail = f"shape {list(old.shape)} -> {list(new.shape)}" if reshaped else f"{old.tolist()} -> {new.tolist()}"
        self.changes.append(Change("graph", name, f"Const {detail}", "" if override is None else "given"))

    def _relaid(self, name: str, values: Array, shape: Dims) -> Array:
        """A table of numbers along the axis. Only an initial value may gain entries that nobody chose."""
        users = {self.old.op(use.node) for use in self.old.uses[name]}
        for axis, layout in enumerate(map(self.solution.layout, shape)):
            if layout.grows and not (users <= set(ASSIGN_OPS) or "/Initializer/" in name):
                raise BlockedError(Pin(name, f"has a value for each entry of the axis, and now needs {layout.new}"))
            sources = layout.sources()
            values = np.take(values, sources, axis)
            values[(slice(None),) * axis + (sources == NEW,)] = b"" if values.dtype == object else 0
        return values

    def _summed_axes(self) -> None:
        """An axis that grew from size 1 is summed away only if the result has not grown with it."""
        resized = self.solution.resized
        for name, (gradient, result) in self.trace.unbroadcasts.items():
            old, shape = self.old.constant(name), self.trace.values[Port(result, 0)].shape or ()
            grown = {axis for axis, dim in enumerate(gradient) if dim.size == 1 and resized(dim)}
            kept = {axis for axis, dim in enumerate(shape, len(gradient) - len(shape)) if resized(dim)}
            if old is not None and (axes := sorted(({*old.flat} | grown) - kept)) != sorted(old.flat):
                node, new = self.graph.nodes[name], np.array(axes, old.dtype)
                node.attr["value"].tensor.CopyFrom(constants.from_array(new))
                node.attr.pop("_output_shapes", None)
                self.changes.append(Change("graph", name, f"Const {old.tolist()} -> {new.tolist()}"))

    def _recorded_shapes(self) -> None:
        count = 0
        for output, value in self.trace.values.items():
            if value.shape and output.node in self.graph.nodes and any(map(self.solution.resized, value.shape)):
                shapes = attr(self.graph.nodes[output.node], "_output_shapes").list.shape
                count += output.number < len(shapes) and bool(self._resize(shapes[output.number], value.shape))
        for output, dims in self.trace.loose:
            shapes = attr(self.graph.nodes[output.node], "_output_shapes").list.shape
            if output.number < len(shapes) and any(map(self.solution.resized, dims)):
                shapes[output.number].Clear()
                shapes[output.number].unknown_rank = True
        if count:
            self.changes.append(Change("graph", "_output_shapes", f"updated for {count:,} tensors"))

    def _slice(self, key: str, old: Slice) -> Slice:
        dims = self.variables.axes.get(key)
        if dims is None or tuple(dim.size for dim in dims) != old.full_shape:
            return old
        return Slice(tuple(map(self.solution.size, dims)), new_extents(self.solution, self.variables, key, old.extents))

    def _slices(self) -> None:
        def entry(old: Entry) -> Entry:
            piece = parse_slice(old.spec, self.old.file, old.key)
            new = piece and self._slice(old.key, piece)
            return old if new == piece else old._replace(spec=str(new))

        keys = {piece.variable: key for key, pieces in self.variables.pieces.items() for piece in pieces}

        def variable(record: Message) -> bool:
            if record.DESCRIPTOR.name == "VariableDef" and (info := record.save_slice_info_def).full_shape:
                old = Slice(tuple(info.full_shape), tuple(zip(info.var_offset, info.var_shape, strict=False)))
                new = self._slice(keys.get(port(record.variable_name).node, ""), old)
                info.full_shape[:] = new.full_shape
                info.var_offset[:], info.var_shape[:] = zip(*new.extents, strict=True)
            return True

        edit_entries(self.graph, entry)
        edit_records(self.graph, variable)


def _is_splat(tensor: Message) -> bool:
    """Whether the constant is one value, repeated to fill whatever shape it has."""
    lists = [values for field, values in tensor.ListFields() if field.name.endswith("_val")]
    return not tensor.tensor_content and all(len(values) == 1 for values in lists)
