"""Ops that move elements, and arithmetic on shapes, which is done in plain Python integers."""

from __future__ import annotations

import math

from tfckpt._export.torch.forward_pass import ForwardPass
from tfckpt._export.torch.literals import as_tuple, call, listed, number, torch_type
from tfckpt._export.torch.table import Code, Number, Sizes, writes
from tfckpt._graph.graph import Node, Value
from tfckpt._translate.onnx.table import Untranslatable
from tfckpt._translate.onnx.tensor import TO_THE_END
from tfckpt._translate.onnx.tidy import graphs_in


def _fixed(value: Value) -> list[int]:
    if (array := value.constant()) is None:
        raise Untranslatable("whose axis is computed as the model runs")
    return list(array.reshape(-1).tolist())


def _indexed(text: str, items: dict[int, str]) -> str:
    """`text[...]` with these items at their axes. A negative axis counts from the end."""
    front = [items.get(axis, ":") for axis in range(max(items) + 1)]
    back = [items.get(axis, ":") for axis in range(min(items), 0)]
    return f"{text}[{listed([*front, '...', *back] if back else front)}]"


@writes("Shape")
def _shape(code: ForwardPass, node: Node, x: Value) -> Code:
    if (sizes := code.known_sizes(x)) is not None:
        return Sizes([f"({len(sizes)})"])
    if x.shape is None:
        return f"torch.tensor({code.tensor(x)}.shape, dtype=torch.int64, device=device)"
    return Sizes([f"{code.tensor(x)}.shape[{axis}]" if n is None else f"({n})" for axis, n in enumerate(x.shape)])


@writes("Size")
def _size(code: ForwardPass, node: Node, x: Value) -> Code:
    return Number(f"{code.tensor(x)}.numel()")


def _starts_with_batch(code: ForwardPass, sizes: list[str], batch: int | None) -> bool:
    """Where the batch is moved to another axis, a first size that equals it may be, say, the number of steps."""
    if sizes[0] != f"({batch})" or f"({batch})" not in sizes[1:]:
        return sizes[0] == f"({batch})"
    nodes = (node for graph in graphs_in(code.graph) for node in graph.nodes.values())
    return not any(node.op == "Transpose" and node.attrs["perm"][0] for node in nodes)


@writes("Reshape")
def _reshape(code: ForwardPass, node: Node, x: Value, dims: Value) -> Code:
    if node.outputs[0].shape == () and (code.is_number(x) or code.known_sizes(x)):
        return Number(code.number(x))
    text, sizes, shape = code.tensor(x), code.sizes(dims), x.shape or ()
    if not node.attrs.get("allowzero"):
        sizes = [f"{text}.shape[{axis}]" if size == "(0)" else size for axis, size in enumerate(sizes)]
    row = None if None in shape[1:] else math.prod(size or 0 for size in shape[1:])
    if len(shape) > 2 and len(sizes) == 2 and sizes[1] == f"({row})":
        return f"{text}.flatten(1)"
    batch = next((value.shape[0] for value in code.graph.arguments if value.shape), None)
    is_fixed = len(sizes) > 1 and all(size.strip("()").isdigit() and size != "(0)" for size in sizes)
    if is_fixed and (len(sizes) == 2 or _starts_with_batch(code, sizes, batch)):
        sizes[0] = "-1"  # so that the code suits other batch sizes too
    is_starred = any(size.startswith("*") for size in sizes)
    return f"{text}.reshape({f'[{listed(sizes)}]' if is_starred or not sizes else listed(sizes)})"


@writes("Unsqueeze")
def _unsqueeze(code: ForwardPass, node: Node, x: Value, axes: Value) -> Code:
    if code.is_number(x) and node.outputs[0].shape == (1,) and x.dtype and x.dtype.name in ("int32", "int64"):
        return Sizes([code.number(x)])
    if axes.constant() is None:
        return f"{code.tensor(x)}.unsqueeze({code.number(axes)})"
    places = sorted(_fixed(axes), key=abs)
    if len(places) == 1:
        return f"{code.tensor(x)}.unsqueeze({places[0]})"
    return _indexed(code.tensor(x), dict.fromkeys(places, "None"))


@writes("Squeeze")
def _squeeze(code: ForwardPass, node: Node, x: Value, axes: Value | None = None) -> Code:
    if code.known_sizes(x) and node.outputs[0].shape == ():
        return Number(code.number(x))
    text, places = code.tensor(x), [] if axes is None else _fixed(axes)
    if len(places) == 1 and text.endswith(suffix := f".unsqueeze({places[0]})"):
        return text.removesuffix(suffix)
    return f"{text}.squeeze({listed(places)})"


@writes("Transpose")
def _transpose(code: ForwardPass, node: Node, x: Value) -> str:
    order = node.attrs["perm"]
    moved = [axis for axis, place in enumerate(order) if axis != place]
    if len(moved) == 2:
        return f"{code.tensor(x)}.T" if len(order) == 2 else f"{code.tensor(x)}.transpose({listed(moved)})"
    return f"{code.tensor(x)}.permute({listed(order)})"


@writes("Concat")
def _concat(code: ForwardPass, node: Node, *values: Value) -> Code:
    known = [code.known_sizes(value) for value in values]
    if all(sizes is not None for sizes in known):
        return Sizes([size for sizes in known for size in sizes or ()])
    axis = node.attrs["axis"]
    if all(value.node.op == "Unsqueeze" and value.node.inputs[1].shape == (1,) for value in values):
        inner = [value.node.inputs for value in values]
        if all((places := axes.constant()) is not None and places.item() == axis for _, axes in inner):
            return call("torch.stack", f"[{listed(code.tensor(x) for x, _ in inner)}]", dim=axis or None)
    return call("torch.cat", f"[{listed(map(code.tensor, values))}]", dim=axis or None)


@writes("Split")
def _split(code: ForwardPass, node: Node, x: Value, sizes: Value | None = None) -> str:
    if sizes is None:
        return call(f"{code.tensor(x)}.chunk", len(node.outputs), dim=node.attrs["axis"])
    return call(f"{code.tensor(x)}.split", f"[{listed(code.sizes(sizes))}]", dim=node.attrs["axis"])


@writes("Slice")
def _slice(code: ForwardPass, node: Node, x: Value, starts: Value, stops: Value, *rest: Value) -> Code:
    if not rest:
        raise Untranslatable("with sizes whose number is not known")
    axes, text, items = _fixed(rest[0]), code.tensor(x), {}
    steps = code.sizes(rest[1]) if rest[1:] else ["(1)"] * len(axes)
    for axis, start, stop, step in zip(axes, code.sizes(starts), code.sizes(stops), steps, strict=True):
        if (start, stop, step) == ("(-1)", f"({-TO_THE_END})", "(-1)"):
            text = f"{text}.flip({axis})"
        elif step.strip("()").isdigit():
            bounds = ["" if start == "(0)" else start, "" if stop == f"({TO_THE_END})" else stop]
            items[axis] = ":".join(bounds if step == "(1)" else [*bounds, step])
        else:  # PyTorch cannot slice backwards
            text = call("take_slice", text, axis, start, "None" if stop == f"({-TO_THE_END})" else stop, step)
    return _indexed(text, items) if items else text


@writes("Gather")
def _gather(code: ForwardPass, node: Node, x: Value, indices: Value) -> Code:
    if node in code.layers:  # an embedding refuses a negative id by itself
        ids = indices.node.inputs[0] if indices.node.op == "_Indices" else indices
        return f"{code.layers[node]}({code.tensor(ids)})"
    sizes, positions = code.known_sizes(x), indices.constant()
    if sizes is not None and positions is not None and positions.ndim < 2:
        chosen = [sizes[position] for position in positions.reshape(-1).tolist()]
        return Sizes(chosen) if positions.ndim else Number(chosen[0])
    listing = code.known_sizes(indices)
    index = f"[{listed(listing)}]" if listing else code.operand(indices)
    return _indexed(code.tensor(x), {node.attrs.get("axis", 0): index})


@writes("GatherElements")
def _gather_elements(code: ForwardPass, node: Node, x: Value, indices: Value) -> str:
    return f"{code.tensor(x)}.gather({node.attrs['axis']}, {code.tensor(indices)})"


@writes("GatherND")
def _gather_nd(code: ForwardPass, node: Node, x: Value, indices: Value) -> str:
    return call("gather_nd", code.tensor(x), code.tensor(indices), batch_dims=node.attrs.get("batch_dims"))


@writes("ScatterND")
def _scatter_nd(code: ForwardPass, node: Node, x: Value, indices: Value, updates: Value) -> str:
    return f"{code.tensor(x)}.index_put({code.tensor(indices)}.unbind(-1), {code.tensor(updates)})"


@writes("ScatterElements")
def _scatter_elements(code: ForwardPass, node: Node, x: Value, indices: Value, updates: Value) -> str:
    arguments = node.attrs.get("axis", 0), f"{code.tensor(indices)}.long()", code.tensor(updates)
    how = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}.get(node.attrs.get("reduction", ""))
    return call(f"{code.tensor(x)}.scatter{'_reduce' if how else ''}", *arguments, *[repr(how)] * bool(how))


@writes("NonZero")
def _non_zero(code: ForwardPass, node: Node, x: Value) -> str:
    return f"{code.tensor(x)}.nonzero().T"


@writes("Unique")
def _unique(code: ForwardPass, node: Node, x: Value) -> str:
    return call("unique_in_order", code.tensor(x), dim=node.attrs.get("axis"))


@writes("Tile")
def _tile(code: ForwardPass, node: Node, x: Value, times: Value) -> str:
    return f"{code.tensor(x)}.repeat({listed(code.sizes(times))})"


@writes("Expand")
def _expand(code: ForwardPass, node: Node, x: Value, dims: Value) -> str:
    text, sizes = code.tensor(x), f"[{listed(code.sizes(dims))}]"
    if x.shape == () or node.attrs.get("_one_way"):
        return f"{text}.expand({sizes})"
    return f"{text}.expand(torch.broadcast_shapes({text}.shape, {sizes}))"


@writes("ConstantOfShape")
def _filled(code: ForwardPass, node: Node, dims: Value) -> str:
    data, sizes = node.attrs["value"], code.sizes(dims)
    filling, dtype = data.load()[0], None if data.dtype.name == "float32" else torch_type(data.dtype)
    if filling in (0, 1):
        shape = listed(sizes) if sizes and not sizes[0].startswith("*") else f"[{listed(sizes)}]"
        return call("torch.ones" if filling else "torch.zeros", shape, dtype=dtype, device="device")
    return call("torch.full", as_tuple(sizes), number(filling), dtype=dtype, device="device")


@writes("Range")
def _range(code: ForwardPass, node: Node, start: Value, limit: Value, step: Value) -> str:
    bounds = [code.number(start), code.number(limit), code.number(step)]
    bounds = bounds[1:2] if (bounds[0], bounds[2]) == ("(0)", "(1)") else bounds
    dtype = None if start.dtype and start.dtype.name == "int64" else torch_type(start.dtype)
    return call("torch.arange", *bounds, dtype=dtype, device="device")


@writes("ReverseSequence")
def _reverse_rows(code: ForwardPass, node: Node, x: Value, lengths: Value) -> str:
    return call(
        "reverse_rows", code.tensor(x), code.tensor(lengths), batch_first=bool(node.attrs.get("time_axis")) or None
    )
