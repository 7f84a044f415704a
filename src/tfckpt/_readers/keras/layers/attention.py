"""Attention layers. In a mask, true means that a query may look at a key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from string import ascii_lowercase
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, assume_rank, integers, known_rank
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks, Options, WeightSpec
from tfckpt._readers.keras.layers.activations import masked_softmax, softmax_zeroes
from tfckpt._readers.keras.layers.core import drop
from tfckpt._readers.keras.layers.reshaping import repeat
from tfckpt._readers.keras.type_promotion import tensor
from tfckpt._storage.tensors.dtypes import BOOL
from tfckpt._storage.tensors.regions import Shape


def _all_of(build: LayerBuilder, masks: list[Value | None]) -> Value | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(lambda a, b: build.op("LogicalAnd", a, b), present) if present else None


def _expanded(build: LayerBuilder, mask: Value | None, axis: int) -> Value | None:
    return None if mask is None else build.op("ExpandDims", mask, axis)


def _distances(build: LayerBuilder, query: Value, value: Value, axis: int) -> Value:
    """[1, queries, keys]: how many steps each query lies after each key."""
    queries, keys = (build.op("Range", 0, build.size(side, axis), 1) for side in (query, value))
    return build.op("ExpandDims", build.op("Sub", build.op("ExpandDims", queries, 1), keys), 0)


def _dropped(build: LayerBuilder, weights: Value) -> Value:
    rate = build.options.get("dropout")
    return drop(build, weights, rate) if rate else weights


def _scores(build: LayerBuilder, query: Value, key: Value) -> Value:
    additive = build.layer.kind == "AdditiveAttention"
    if not additive and build.options["score_mode"] == "dot":
        return build.with_weight("Mul", build.op("BatchMatMulV2", query, key, adj_y=True), "scale")
    pairs = build.op("AddV2", build.op("ExpandDims", query, -2), build.op("ExpandDims", key, -3))
    if additive:
        return build.op("Sum", build.with_weight("Mul", build.op("Tanh", pairs), "scale"), -1)
    total = build.op("Sum", build.op("Tanh", build.with_weight("Mul", pairs, "scale")), -1)
    return build.with_weight("Mul", total, "concat_score_weight")


def _scales(options: Mapping[str, Any]) -> list[WeightSpec]:
    concat = [WeightSpec("concat_score_weight")] if options["score_mode"] == "concat" else []
    return [WeightSpec("scale", only_if="use_scale"), *concat]


@LayerClass(
    "Attention AdditiveAttention",
    'use_scale! score_mode="dot" dropout',
    [Masks.OBEYS, Is.NOT_STANDALONE],
    _scales,
    retired="causal",
)
def attention(
    build: LayerBuilder,
    inputs: list[Value],
    mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    if any(side.dtype and side.dtype.kind != "float" for side in inputs):
        raise NotTranslatedError("is given integers or booleans; cast its inputs to floats")
    query, value, key = (build.cast(side) for side in (*inputs, inputs[1])[:3])
    query_mask, value_mask = (build.mask_of(inputs[side], mask[side] if mask else None) for side in (0, 1))
    allowed = [_expanded(build, value_mask, -2)]
    if use_causal_mask or build.options.get("causal"):
        allowed.append(build.op("GreaterEqual", _distances(build, query, value, -2), 0))
    seen = _all_of(build, allowed)
    build.trace.allowed = seen if value_mask else None
    zeros = build.release.version >= (3, 15)
    weights = _dropped(build, masked_softmax(build, _scores(build, query, key), seen, zeros=zeros))
    y = build.op("BatchMatMulV2", weights, value)
    if query_mask is not None:
        y = build.masked(build.op("SelectV2", _expanded(build, query_mask, -1), y, 0.0), query_mask)
    return [y, weights] if return_attention_scores else y


def _project(build: LayerBuilder, name: str, x: Value, summed: int = 1) -> Value:
    """The product of the last `summed` axes with the first of the kernel, plus the bias."""
    own, kernel = build.within(name), build.weight(f"{name}/kernel")
    free = known_rank(x) - summed
    letters = ascii_lowercase[: free + known_rank(kernel)]
    equation = f"{letters[: free + summed]},{letters[free:]}->{letters[:free]}{letters[free + summed :]}"
    return own.with_weight("AddV2", own.op("Einsum", [own.cast(x), kernel], equation=equation), f"{name}/bias")


def _equations(build: LayerBuilder, rank: int) -> tuple[str, str, int]:
    """For the scores and for mixing the values, and how many axes are attended. The rank includes the heads."""
    stated = build.options.get("attention_axes")
    axes = range(1, rank - 2) if stated is None else [range(rank - 1)[axis] for axis in integers(stated)]
    query = ascii_lowercase[:rank]
    key = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(query))
    batch = "".join(letter for axis, letter in enumerate(query[:-1]) if axis not in axes)
    scores = batch + "".join(side[axis] for side in (query, key) for axis in axes)
    return f"{key},{query}->{scores}", f"{scores},{key}->{query}", len(axes)


def _projections(options: Mapping[str, Any], sizes: Mapping[str, dict[str, int]], prefix: str = "") -> list[WeightSpec]:
    """`sizes` is by projection. Each is a layer of its own, in an attribute that begins with `prefix`."""
    holders = {"query": f"{prefix}query_dense", "key": f"{prefix}key_dense"}
    if options.get("use_gate"):
        holders["gate"] = "_gate_dense"
    holders |= {"value": f"{prefix}value_dense", "attention_output": f"{prefix}output_dense"}
    weights = []
    for part, holder in holders.items():
        weights.append(WeightSpec(f"{part}/kernel", sizes.get(part, {}), place=f"{holder}/vars/0"))
        weights.append(WeightSpec(f"{part}/bias", only_if="use_bias", place=f"{holder}/vars/1"))
    return weights


def _outer_sizes(options: Options, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Any]]:
    stated, sizes = options.get("output_shape"), list(shapes["attention_output/kernel"][2:])
    if stated or sizes != [shapes["query/kernel"][0]]:  # without the option, the output is as wide as the query
        yield "output_shape", sizes[0] if isinstance(stated, int) else sizes
    for part in ("query", "key", "value"):
        if stated := options.get(f"{part}_shape"):  # tf-keras builds the layer from these
            yield f"{part}_shape", [*stated[:-1], shapes[f"{part}/kernel"][0]]


_HEADS = "dropout use_bias=true sliding_window flash_attention use_gate"
_HEAD_TRAITS = [Masks.OBEYS, Masks.MAY_KEEP, Masks.REMOVES, Is.NOT_STANDALONE]
_HEAD_SIZES = {"query": {"num_heads": -2, "key_dim": -1}, "value": {"value_dim": -1}}
_GROUP_SIZES = {"query": {"num_query_heads": -2, "head_dim": -1}, "value": {"num_key_value_heads": -2}}


@LayerClass(
    "MultiHeadAttention",
    f"num_heads! key_dim! value_dim! output_shape attention_axes! {_HEADS}",
    _HEAD_TRAITS,
    lambda options: _projections(options, _HEAD_SIZES),
    sizes=_outer_sizes,
    retired="query_shape key_shape value_shape softmax_robust_masking",
)
@LayerClass(
    "GroupedQueryAttention",
    f"head_dim! num_query_heads! num_key_value_heads! {_HEADS}",
    _HEAD_TRAITS,
    lambda options: _projections(options, _GROUP_SIZES, "_"),
    aliases="GroupQueryAttention",
)
def multi_head_attention(
    build: LayerBuilder,
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    attention_mask: Any = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    query_mask: Any = None,
    value_mask: Any = None,
    key_mask: Any = None,
) -> Any:
    options, release, key = build.options, build.release, key or value
    for side, name in ((query, "query_shape"), (value, "value_shape"), (key, "key_shape")):
        if options.get(name):
            assume_rank(side, len(options[name]))
    allowed, handed_on = [], None
    if release.version >= (2, 10):  # earlier releases ignore the masks that come with the inputs
        handed_on = build.mask_of(query, query_mask)
        sides = [(handed_on, -1), (build.mask_of(value, value_mask), -2), (build.mask_of(key, key_mask), -2)]
        allowed = [_expanded(build, mask, axis) for mask, axis in sides]
    if release.version >= (3, 8) and build.layer.kind == "MultiHeadAttention":
        for side in (query, value, key):  # it takes their masks off, for the layers that run after it too
            build.shared.masks.pop(side, None)
    if attention_mask is not None:
        allowed.append(tensor(build, attention_mask, BOOL))
    may_be_blind = any(allowed)
    if use_causal_mask:
        allowed.append(build.op("GreaterEqual", _distances(build, query, value, 1), 0))
    if window := options.get("sliding_window"):
        allowed.append(build.op("Less", build.op("Abs", _distances(build, query, value, 1)), window))

    queries, keys, values = (_project(build, *pair) for pair in (("query", query), ("key", key), ("value", value)))
    if build.layer.kind == "GroupedQueryAttention":
        times = build.weight_shape("query/kernel")[1] // build.weight_shape("key/kernel")[1]
        keys, values = repeat(build, keys, times, 2), repeat(build, values, times, 2)
    scoring, mixing, attended = _equations(build, known_rank(queries))
    queries = build.op("Mul", queries, build.weight_shape("query/kernel")[-1] ** -0.5)
    scores, mask = build.op("Einsum", [keys, queries], equation=scoring), _all_of(build, allowed)
    build.trace.allowed = mask if may_be_blind else None
    while mask is not None and known_rank(mask) < known_rank(scores):
        mask = build.op("ExpandDims", mask, -2 * attended - 1)
    # Without these, Keras 3 takes a shorter way, on which a query with no key to look at gets the mean of the values.
    by_softmax_layer = bool(options.get("dropout") or return_attention_scores or known_rank(queries) != 4)
    zeros = softmax_zeroes(release) and by_softmax_layer
    weights = masked_softmax(build, scores, mask, list(range(-attended, 0)), zeros=zeros)
    y = build.op("Einsum", [_dropped(build, weights), values], equation=mixing)
    if options.get("use_gate"):
        y = build.op("Mul", y, build.op("Sigmoid", _project(build, "gate", query)))
    y = build.masked(_project(build, "attention_output", y, 2), handed_on)
    return [y, weights] if return_attention_scores else y
