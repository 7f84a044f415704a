"""A graph in the form that the converters to TFLite and TensorFlow.js take with their default settings.

TFLite has no TensorArrays, and its converter turns a tensor list into one array of zeros that the loop fills. So it
must know the shape of a list's items when the list is made. A constant with -1 for the batch will not do, but a shape
that the graph computes will, and that leaves every size free.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import suppress

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes, ancestors
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_shapes, symbols_behind
from tfckpt._graph.ops.symbols import Dim
from tfckpt._graph.passes.augmentation import advances_seed
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, retyped, rewrite_throughout
from tfckpt._graph.passes.control_flow import rebuild_control_flow
from tfckpt._graph.passes.frames import has_frames
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.passes.side_effects import acts, without_idle_waits
from tfckpt._graph.passes.tensor_arrays import arrays_to_lists
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._graph.verifier import verify_signature
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array
from tfckpt._model.program.state import holder
from tfckpt._storage.tensors.dtypes import INT32
from tfckpt.errors import UnsupportedError


def _needs_frames(node: Node) -> bool:
    """A While takes no reference, and orders updates differently. TensorFlow 1.15 has no list that grows."""
    return node.op.startswith("Ref") or has(node, Trait.CHANGES_VARIABLE) or bool(node.attrs.get("dynamic_size"))


def _has_lists(graph: Graph) -> bool:
    return any(node.op == "TensorListReserve" for node in graph.nodes.values())


def _without_arrays(graph: Graph) -> Graph:
    """TensorFlow 1's loops over TensorArrays, as While ops over lists. Any that has no such form stays as it is."""
    if has_frames(graph) and _has_lists(arrays_to_lists(graph)) and not any(map(_needs_frames, graph.nodes.values())):
        with suppress(UnsupportedError):
            return rebuild_control_flow(graph)
    return graph


def _sizes(shape: Value) -> Array | None:
    """Those of a constant shape, with -1 for an unknown size or rank."""
    return source_of(shape).constant()


def _is_open(shape: Value) -> bool:
    sizes = _sizes(shape)
    return sizes is not None and bool((sizes < 0).any())


def _stacked_items(loop: Node, stacked: Container[Value]) -> Iterator[tuple[int, Value]]:
    """The lists that are made for the loop, get an item on each turn, and are then stacked, so their items are alike.

    Gives each list's place among the loop's variables, and its item in the loop's body.
    """
    body = loop.body("body")
    assert body is not None
    for position, (start, result) in enumerate(zip(loop.inputs, body.results, strict=True)):
        reserve, write = source_of(start).node, source_of(result).node
        if reserve.op != "TensorListReserve" or write.op != "TensorListSetItem" or not _is_open(reserve.inputs[0]):
            continue
        written, _, item = write.inputs
        is_filled = source_of(written) is body.arguments[position] and loop.outputs[position] in stacked
        if is_filled and not any(map(acts, ancestors([item.node]))):
            yield position, item


def _on_first_turn(rewriter: Rewriter, loop: Node, item: Value) -> Value:
    """The item, computed before the loop. Whatever is not needed for its shape is removed later."""
    body, needed = item.node.graph, ancestors([item.node])
    inner = rewriter.enter(body, rewriter.inputs(loop))
    for node in body.order:
        if node in needed and node.op != ARGUMENT:
            inner.copy(node, name=f"{loop.name}/first/{node.name}")
    return inner[item]


def _shape_of(build: Builder, item: Value) -> Value:
    """Each size is taken from the earliest tensor that is known to have it, which is mostly the model's input."""
    symbols = symbols_behind([item])
    dims = symbols[item].shape
    if dims is None:
        return build.op("Shape", item)
    places: dict[Dim, tuple[Value, int]] = {}
    for value, known in symbols.items():
        for axis, dim in enumerate(known.shape or ()):
            places.setdefault(dim, (value, axis))
    return build.vector([build.size(*places[dim]) if dim.size is None else dim.size for dim in dims])


def _with_sized_lists(graph: Graph) -> Graph:
    stacks = (node for node in graph.nodes.values() if node.op == "TensorListStack")
    stacked = {source_of(node.inputs[0]): sizes for node in stacks if (sizes := _sizes(node.inputs[1])) is not None}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node.op not in LOOP_OPS or not is_well_formed(node):
            return False
        inputs = rewriter.inputs(node)
        for position, item in _stacked_items(node, stacked):
            reserve = source_of(node.inputs[position]).node
            build = Builder(rewriter.new, reserve.name)
            sizes, length = stacked[node.outputs[position]], rewriter[reserve.inputs[1]]
            # The first turn is always there if a size is open, since an empty list could not be stacked.
            shape = _shape_of(build, _on_first_turn(rewriter, node, item)) if (sizes < 0).any() else sizes
            inputs[position] = build.op("TensorListReserve", shape, length, element_dtype=item.dtype)
        rewriter.copy(node, inputs=inputs)
        return True

    return rewrite(graph, visit)


def _state_item_shape(rewriter: Rewriter, node: Node) -> bool:
    """The converter believes this input alone for what is read from a list, and fails if it knows more itself."""
    if node.op not in ("TensorListGetItem", "TensorListStack") or (shape := node.outputs[0].shape) is None:
        return False
    if _sizes(node.inputs[-1]) is None:
        return False
    sizes = [-1 if size is None else size for size in (shape[1:] if node.op == "TensorListStack" else shape)]
    stated = Builder(rewriter.new, node.name).constant(sizes, name="item_shape")
    rewriter.copy(node, inputs=[*rewriter.inputs(node)[:-1], stated])
    return True


def _counting(attribute: str, function: Graph) -> Graph:
    rewriter = Rewriter(function)
    count, limit = (rewriter.new.add_argument(name, INT32, ()) for name in ("count", "limit"))
    for node in function.order:
        rewriter.copy(node)
    counting = rewriter.finish()
    counting.arguments[:0] = count, limit
    if attribute == "body":
        counting.results[:0] = Builder(counting).op("AddV2", count, 1, name="next_count"), limit
    return counting


def _as_tensorflow_writes(rewriter: Rewriter, loop: Node) -> bool:
    """A gradient takes a loop's first two variables for its count of turns, and their limit or -1."""
    if loop.op not in LOOP_OPS or not is_well_formed(loop):
        return False
    build = Builder(rewriter.new, loop.name)
    inputs = [build.constant(0, name="count"), build.constant(-1, name="limit"), *rewriter.inputs(loop)]
    outputs = [(INT32, ()), (INT32, ()), *((value.dtype, value.shape) for value in loop.outputs)]
    attrs = retyped(loop, with_bodies(loop, _counting), inputs, ())
    attrs["output_shapes"] = tuple(ShapeAttr(shape) for _, shape in outputs)  # TFLite's converter works out no more
    attrs["_num_original_outputs"] = len(outputs)
    attrs["_lower_using_switch_merge"] = True  # without it, TensorFlow.js frees a list's items too early
    twin = rewriter.new.add(loop.name, loop.op, inputs, attrs, outputs)
    twin.after = rewriter.after(loop)
    rewriter.replace(loop, twin.outputs[2:])
    rewriter.waits[loop] = [twin]
    return True


def _unpacks_shape(node: Node) -> bool:
    return node.op == "Unpack" and node.inputs[0].node.op == "Shape"


def _respell(rewriter: Rewriter, node: Node) -> bool:
    """The converter has no ClipByValue. It follows sizes through a slice of a shape, but not through Unpack."""
    build = Builder(rewriter.new, node.name)
    if node.op == "ClipByValue":
        x, low, high = rewriter.inputs(node)
        rewriter.copy(node, op="Maximum", inputs=[build.op("Minimum", x, high), low])
    elif _unpacks_shape(node):
        rewriter.replace(node, [build.slice(rewriter[node.inputs[0]], value.number) for value in node.outputs])
    return node.op == "ClipByValue" or _unpacks_shape(node)


def _without_idle_seeds(graph: Graph) -> Graph:
    """Keras 3's recurrent layers advance the seed of a dropout that is off. A converter cannot freeze that."""
    if not (updates := set(filter(advances_seed, graph.nodes.values()))):
        return graph
    used = reach((value.node for value in graph.results), lambda node: [value.node for value in node.inputs])
    idle = {node for node in updates if holder(node) not in used}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in idle:
            rewriter.replace(node, [])
        return node in idle

    return without_unused(without_idle_waits(rewrite(graph, visit))) if idle else graph


def convertible(graph: Graph) -> Graph:
    """The same function. Prune the graph first."""
    graph = _without_arrays(graph)
    if has_frames(graph):
        return graph
    for node in all_nodes(graph):
        if node.op.startswith(("TensorList", "ClipByValue", "Unpack")):
            verify_signature(node)
    graph = _without_idle_seeds(graph)
    if any(node.op == "ClipByValue" or _unpacks_shape(node) for node in all_nodes(graph)):
        graph = rewrite_throughout(graph, _respell)
    if not _has_lists(graph):
        return graph
    graph = without_unused(graph)
    infer_shapes(graph)
    graph = _with_sized_lists(rewrite_throughout(graph, _state_item_shape))
    return rewrite(without_unused(graph), _as_tensorflow_writes)
