"""Ops that move elements, and arithmetic on shapes, which is done in plain Python integers."""

from __future__ import annotations

import math
from typing import Any

from tfckpt._graph.graph import Node, Value
from tfckpt._storage.tensors.dtypes import FLOAT32, DType
from tfckpt._translate.primitives.operand import TO_THE_END
from tfckpt._translate.primitives.table import Untranslatable
from tfckpt._translate.torch.forward_pass import Code, ForwardPass, Number, Sizes, Term, writes, writes_as
from tfckpt._translate.torch.loop_states import gates_of
from tfckpt._translate.torch.printing import as_tuple, call, listed, model_type, number

_LARGEST_HALF = 65504
_SCATTER_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}

writes_as(
    GatherElements="{0}.gather({axis}, {1})",
    NonZero="{0}.nonzero().T",
    _Triangle="torch.ones({0:number}, {1:number}, dtype=torch.bool, device=device).tril()",
    _Places="{0}.nonzero()",
    ScatterND="{0}.index_put({1}.unbind(-1), {2})",
)


def is_huge(value: Any, dtype: DType | None) -> bool:
    """Whether it is a float32 that would be infinite after `.half()`."""
    return dtype == FLOAT32 and _LARGEST_HALF < abs(float(value)) < math.inf


def fixed_axes(value: Value) -> list[int]:
    if (array := value.constant()) is None:
        raise Untranslatable("whose axis is computed as the model runs")
    return list(array.reshape(-1).tolist())


def _indexed(text: str, items: dict[int, str]) -> str:
    """`text[...]` with these items at their axes. A negative axis counts from the end."""
    front = [items.get(axis, ":") for axis in range(max(items) + 1)]
    back = [items.get(axis, ":") for axis in range(min(items), 0)]
    return f"{text}[{listed([*front, '...', *back] if back else front)}]"


def _from_the_end(items: dict[int, str], x: Value) -> dict[int, str]:
    """`x[..., 0]` reads better than three colons."""
    last = len(x.shape or ()) - 1
    return {-1: items[last]} if last > 1 and list(items) == [last] else items


def _as_arguments(sizes: list[Term]) -> str:
    """Sizes are given one by one, unless there may be none."""
    return listed(sizes) if sizes and not str(sizes[0]).startswith("*") else f"[{listed(sizes)}]"


@writes("Shape")
def _shape(code: ForwardPass, node: Node, x: Value) -> Code:
    if (sizes := code.known_sizes(x)) is not None:
        return Sizes([len(sizes)])
    if x.shape is None:
        return f"torch.tensor({code.tensor(x)}.shape, dtype=torch.int64, device=device)"
    return Sizes([f"{code.tensor(x)}.shape[{axis}]" if n is None else n for axis, n in enumerate(x.shape)])


@writes("Size")
def _size(code: ForwardPass, node: Node, x: Value) -> Code:
    return Number(f"{code.tensor(x)}.numel()")


@writes("Reshape")
def _reshape(code: ForwardPass, node: Node, x: Value, dims: Value) -> Code:
    if node.outputs[0].shape == () and (code.is_number(x) or code.known_sizes(x)):
        return Number(code.number(x))
    text, sizes, shape = code.tensor(x), code.sizes(dims), x.shape or ()
    if not node.attrs.get("allowzero"):
        sizes = [f"{text}.shape[{axis}]" if size == 0 else size for axis, size in enumerate(sizes)]
    row = None if None in shape[1:] else math.prod(size or 0 for size in shape[1:])
    if len(shape) > 2 and len(sizes) == 2 and sizes[1] == row:
        return f"{text}.flatten(1)"
    return f"{text}.reshape({_as_arguments(sizes)})"


@writes("_Flatten")
def _flatten(code: ForwardPass, node: Node, x: Value) -> str:
    first, last = node.attrs["first"], node.attrs["last"]
    axes = [first, last] if last < len(x.shape or ()) - 1 else [first] if first else []
    return call(f"{code.tensor(x)}.flatten", *axes)


@writes("_Unflatten")
def _unflatten(code: ForwardPass, node: Node, x: Value) -> str:
    axis = -1 if node.attrs["axis"] == len(x.shape or ()) - 1 else node.attrs["axis"]
    return call(f"{code.tensor(x)}.unflatten", axis, as_tuple(node.attrs["sizes"]))


@writes("_Index")
def _subscript(code: ForwardPass, node: Node, x: Value) -> str:
    def text(item: int | slice) -> str:
        return str(item) if isinstance(item, int) else f"{item.start or ''}:{'' if item.stop is None else item.stop}"

    return _indexed(code.tensor(x), {axis: text(item) for axis, item in node.attrs["items"].items()})


@writes("Unsqueeze")
def _unsqueeze(code: ForwardPass, node: Node, x: Value, axes: Value) -> Code:
    if code.is_number(x) and node.outputs[0].shape == (1,) and x.type_name in ("int32", "int64"):
        return Sizes([code.number(x)])
    if axes.constant() is None:
        return f"{code.tensor(x)}.unsqueeze({code.number(axes)})"
    places = sorted(fixed_axes(axes), key=abs)
    if len(places) == 1:
        return f"{code.tensor(x)}.unsqueeze({places[0]})"
    return _indexed(code.tensor(x), dict.fromkeys(places, "None"))


@writes("Squeeze")
def _squeeze(code: ForwardPass, node: Node, x: Value, axes: Value | None = None) -> Code:
    if code.known_sizes(x) and node.outputs[0].shape == ():
        return Number(code.number(x))
    text, places = code.tensor(x), [] if axes is None else fixed_axes(axes)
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
    if sizes is not None:
        return call(f"{code.tensor(x)}.split", f"[{listed(code.sizes(sizes))}]", dim=node.attrs["axis"])
    text = call(f"{code.tensor(x)}.chunk", len(node.outputs), dim=node.attrs["axis"])
    if gates := gates_of(node):
        names = [code.named(gate) for gate in gates]
        code.line(f"{listed(names)} = {text}")
        code.code.update(zip(node.outputs, names, strict=True))
    return text


@writes("Slice")
def _slice(code: ForwardPass, node: Node, x: Value, starts: Value, stops: Value, *rest: Value) -> Code:
    if not rest:
        raise Untranslatable("with sizes whose number is not known")
    axes, text, items = fixed_axes(rest[0]), code.tensor(x), {}
    steps = code.sizes(rest[1]) if rest[1:] else [1] * len(axes)
    for axis, start, stop, step in zip(axes, code.sizes(starts), code.sizes(stops), steps, strict=True):
        if (start, stop, step) == (-1, -TO_THE_END, -1):
            text = f"{text}.flip({axis})"
        elif (start, stop, step) == (0, f"{code.tensor(x)}.shape[{axis}]", 1):
            continue
        elif isinstance(step, int) and step >= 0:
            items[axis] = f"{start or ''}:{'' if stop == TO_THE_END else stop}:{'' if step == 1 else step}"
        else:  # PyTorch cannot slice backwards
            text = call("take_slice", text, axis, start, None if stop == -TO_THE_END else stop, step)
    return _indexed(text, _from_the_end(items, x)) if items else text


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
    return _indexed(code.tensor(x), _from_the_end({node.attrs.get("axis", 0): index}, x))


@writes("_Selected")
def _select(code: ForwardPass, node: Node, x: Value, mask: Value) -> str:
    return _indexed(code.tensor(x), {node.attrs["axis"]: code.tensor(mask)})


@writes("GatherND")
def _gather_nd(code: ForwardPass, node: Node, x: Value, indices: Value) -> str:
    return call("gather_nd", code.tensor(x), code.tensor(indices), batch_dims=node.attrs.get("batch_dims"))


@writes("ScatterElements")
def _scatter_elements(code: ForwardPass, node: Node, x: Value, indices: Value, updates: Value) -> str:
    arguments = node.attrs.get("axis", 0), f"{code.tensor(indices)}.long()", code.tensor(updates)
    if how := node.attrs.get("reduction"):
        return call(f"{code.tensor(x)}.scatter_reduce", *arguments, repr(_SCATTER_REDUCTIONS[how]))
    return call(f"{code.tensor(x)}.scatter", *arguments)


@writes("Unique")
def _unique(code: ForwardPass, node: Node, x: Value) -> str:
    return call("unique_in_order", code.tensor(x), dim=node.attrs.get("axis"))


@writes("Expand")
def _expand(code: ForwardPass, node: Node, x: Value, dims: Value) -> str:
    text, sizes = code.tensor(x), f"[{listed(code.sizes(dims))}]"
    if x.shape == () or node.attrs.get("_one_way"):
        return f"{text}.expand({sizes})"
    return f"{text}.expand(torch.broadcast_shapes({text}.shape, {sizes}))"


@writes("Tile")
def _tile(code: ForwardPass, node: Node, x: Value, counts: Value) -> str:
    return f"{code.tensor(x)}.repeat({_as_arguments(code.sizes(counts))})"


@writes("ConstantOfShape")
def _filled(code: ForwardPass, node: Node, dims: Value) -> str:
    data, sizes = node.attrs["value"], code.sizes(dims)
    filling, dtype = data.load()[0], model_type(data.dtype)
    if filling in (0, 1):
        return call("torch.ones" if filling else "torch.zeros", _as_arguments(sizes), dtype=dtype, device="device")
    text = call("finite_in", dtype, number(filling)) if is_huge(filling, data.dtype) else number(filling)
    return call("torch.full", as_tuple(sizes), text, dtype=dtype, device="device")


@writes("_Ones")
def _ones(code: ForwardPass, node: Node, x: Value) -> str:
    text, axes = code.tensor(x), range(len(x.shape or ()))
    return call(f"{text}.new_ones", *(f"{text}.shape[{axis}]" if axis in node.attrs["axes"] else 1 for axis in axes))


@writes("Range")
def _range(code: ForwardPass, node: Node, start: Value, limit: Value, step: Value) -> str:
    bounds = [code.number(start), code.number(limit), code.number(step)]
    bounds = bounds[1:2] if (bounds[0], bounds[2]) == (0, 1) else bounds
    dtype = None if start.type_name == "int64" else model_type(start.dtype)
    return call("torch.arange", *bounds, dtype=dtype, device="device")


@writes("ReverseSequence")
def _reverse_rows(code: ForwardPass, node: Node, x: Value, lengths: Value) -> str:
    batch_first = bool(node.attrs.get("time_axis")) or None
    return call("reverse_rows", code.tensor(x), code.tensor(lengths), batch_first=batch_first)
