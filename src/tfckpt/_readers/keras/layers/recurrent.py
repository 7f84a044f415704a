"""Recurrent layers, each as a While over tensor lists.

The loop's variables are the step's number, the list of outputs, with a mask perhaps the last output, the states, and
then all that the body reads from outside. A stateful layer starts from zeros, as it does when Keras has just loaded it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.loops import counted_loop
from tfckpt._readers.keras import builder
from tfckpt._readers.keras.builder import AmbiguousError, LayerBuilder, NotTranslatedError
from tfckpt._readers.keras.catalog import BIAS, CELL_WEIGHTS, Is, LayerClass, Masks, WeightSpec
from tfckpt._readers.keras.layers.activations import function_name
from tfckpt._readers.keras.layers.cells import GRU, LSTM, RETIRED, SIMPLE, CellRule, cell_of
from tfckpt._readers.keras.layers.convolution import CONVOLUTION
from tfckpt._readers.keras.model import KerasLayer, flatten
from tfckpt._readers.keras.releases import MASKED_STEP_REPEATS_OUTPUT, SAVE_AGAIN, STATES_IN_CELL_ORDER, Release

RECURRENT = [Is.RECURRENT, Masks.OBEYS, Masks.SKIPS_STEPS]
_CUDNN = 'units! use_bias=true activation="tanh" recurrent_activation="sigmoid"'


def hands_mask_on(release: Release) -> bool:
    """From Keras 3.16, recurrent layers and their wrappers obey a mask, but the next layer does not get it."""
    return release.version < (3, 16)


def masked_steps_give_state(layer: KerasLayer) -> bool:
    """Whether they give the first state, and not the last output. That differs before the first step that counts."""
    release = layer.release
    return release.has(MASKED_STEP_REPEATS_OUTPUT) is False and not release.theano and not layer.options.get("unroll")


def zeroes_wrong_steps(layer: KerasLayer) -> bool:
    """An unrolled layer zeroes its masked outputs afterwards. If it goes backwards, it forgets to reverse the mask."""
    return all(map(layer.options.get, ("unroll", "go_backwards", "return_sequences", "zero_output_for_mask")))


def _may_ignore_zero_output(layer: KerasLayer) -> bool:
    """In TensorFlow 2.0 and 2.1, a layer that cuDNN could run repeats its output on a CPU, and gives zeros on a GPU."""
    options, release = layer.options, layer.release
    if layer.kind not in ("LSTM", "GRU") or not release.may_be((2, 0), (2, 1)):
        return False
    activations = [function_name(options.get(name), release) for name in ("activation", "recurrent_activation")]
    is_plain = options["use_bias"] and not options.get("recurrent_dropout") and not options.get("unroll")
    return bool(activations == ["tanh", "sigmoid"] and is_plain and options.get("reset_after", True))


def _check_masked_steps(build: LayerBuilder, cells: list[tuple[KerasLayer, CellRule]]) -> None:
    if len(cells) > 1 and masked_steps_give_state(build.layer) and build.has(STATES_IN_CELL_ORDER):
        raise AmbiguousError(f"is from a release that gives the first cell's state at a masked step; {SAVE_AGAIN}")
    if build.options.get("zero_output_for_mask") and _may_ignore_zero_output(build.layer):
        cause = "may be from TensorFlow 2.0 or 2.1, where its output at a masked step depends on how it is run"
        build.trace.doubt = f"{cause}; {SAVE_AGAIN}"
        if not build.options.get("return_sequences"):
            raise AmbiguousError(build.trace.doubt)


def _last_cell_first(states: list[Value], counts: list[int]) -> list[Value]:
    """`counts` has the number of states of each cell, in the order that they have now."""
    bounds = list(pairwise(accumulate(counts, initial=0)))
    return [state for start, stop in reversed(bounds) for state in states[start:stop]]


def split_arguments(build: LayerBuilder, inputs: Any, initial_state: Any, mask: Any) -> tuple[Value, list[Value], Any]:
    """The sequence, the initial states and the mask. Keras 2 saves the states in one list with the sequence."""
    x, *states = builder.values_in(inputs)
    states, given = states or builder.values_in(initial_state), flatten(mask)[0]
    # Keras 3 passes the sequence's own mask only to a call that has no other tensor.
    ignored = build.release.major == 3 and states and given is None
    return x, states, None if ignored else build.mask_of(x, given)


def _cells(build: LayerBuilder) -> list[tuple[KerasLayer, CellRule]]:
    if build.layer.kind != "RNN":
        return [(build.layer, cell_of(build))]
    (cell,) = build.layer.children
    stacked = cell.children if cell.kind == "StackedRNNCells" and cell.built_in else [cell]
    return [(layer, cell_of(_for_cell(build, layer))) for layer in stacked]


def _for_cell(build: LayerBuilder, layer: KerasLayer) -> LayerBuilder:
    if layer is build.layer:
        return build
    own = LayerBuilder(build.graph, build.within(layer.name).scope, layer, build.shared, build.dtype)
    own.trace = build.trace
    return own


def _in_cell(weights: Sequence[WeightSpec]) -> list[WeightSpec]:
    return [weight._replace(place=f"cell/vars/{number}") for number, weight in enumerate(weights)]


def _gated(gates: str, options: Mapping[str, Any]) -> list[WeightSpec]:
    """Keras 1 may save each gate's own weights, in the order of `gates`."""
    if not options.get("separate_gates"):
        return _in_cell(CELL_WEIGHTS)
    return [weight._replace(name=f"{weight.name}_{gate}") for gate in gates for weight in CELL_WEIGHTS]


def _record(names: str, options: str, weights: Any = (), retired: str = "", **more: Any) -> LayerClass:
    """With what all recurrent layers have."""
    options += " return_sequences return_state go_backwards stateful unroll"
    retired += " time_major num_constants"
    return LayerClass(names, options, RECURRENT, weights, retired=retired, recent="zero_output_for_mask", **more)


@_record("RNN", "cell!", holds="cell")
@_record("SimpleRNN", SIMPLE, _in_cell(CELL_WEIGHTS), RETIRED)
@_record("GRU", GRU, partial(_gated, "zrh"), f"{RETIRED} separate_gates", aliases="UnifiedGRU")
@_record("LSTM", LSTM, partial(_gated, "icfo"), f"{RETIRED} separate_gates", aliases="UnifiedLSTM")
@_record("CuDNNGRU", f"{_CUDNN} reset_after=true", _in_cell(CELL_WEIGHTS), keras_3="GRU")
@_record("CuDNNLSTM", f"{_CUDNN} unit_forget_bias", _in_cell(CELL_WEIGHTS), keras_3="LSTM")
@_record(
    "ConvLSTMND",
    f"{CONVOLUTION} recurrent_activation unit_forget_bias dropout recurrent_dropout",
    _in_cell([WeightSpec("kernel"), WeightSpec("recurrent_kernel", {"filters": -2}), BIAS]),
    "groups unroll",
)
def recurrent(build: LayerBuilder, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
    options, cells = build.options, _cells(build)
    x, states, mask = split_arguments(build, sequences, initial_state, mask)
    rank = build.dimensions + 3
    steps = _in_time_order(build, build.cast(builder.expect_rank(x, rank)))
    states = [build.cast(builder.expect_rank(state, rank - 1)) for state in states]
    if build.channels_first:
        steps, states = build.move_axis(steps, 2, -1), [build.move_axis(state, 1, -1) for state in states]
    counts = [cell.states for _, cell in cells]
    shows_order = len(cells) > 1 and (states or options.get("return_state"))
    is_reversed = shows_order and not build.has(STATES_IN_CELL_ORDER)
    if is_reversed:
        states = _last_cell_first(states, counts[::-1])
    if not states:
        for _, cell in cells:
            states += [build.op("Fill", cell.state_shape(steps), 0, T=build.dtype, name="zeros")] * cell.states
    if len(states) != sum(counts):
        raise NotTranslatedError(f"is given {len(states)} initial states, which does not fit its cell")
    counted = None
    if mask is not None:
        _check_masked_steps(build, cells)
        counted = _in_time_order(
            build, mask if builder.known_rank(builder.assume_rank(mask, 2)) == 2 else _per_step(build, mask)
        )
        for _ in range(rank - 2):
            counted = build.op("ExpandDims", counted, -1)
    if counted and zeroes_wrong_steps(build.layer):
        outputs, states = _unroll(build, cells, steps, states, counted, zeros=False)
        outputs = build.op("SelectV2", build.op("ReverseV2", counted, [0]), outputs, 0)
    else:
        outputs, states = _unroll(build, cells, steps, states, counted, zeros=bool(options.get("zero_output_for_mask")))
    if is_reversed:
        states = _last_cell_first(states, counts)
    if build.channels_first:
        outputs, states = build.move_axis(outputs, -1, 2), [build.move_axis(state, -1, 1) for state in states]
    if options.get("return_sequences"):
        y = outputs if options.get("time_major") else build.move_axis(outputs, 0, 1)
        build.masked(y, build.mask_of(x, mask) if hands_mask_on(build.release) else None)
    else:
        y = build.slice(outputs, -1)
    return [y, *states] if options.get("return_state") else y


def _per_step(build: LayerBuilder, mask: Value) -> Value:
    if build.dimensions or builder.known_rank(mask) != 3:
        raise NotTranslatedError("has a mask with more than one value for each step")
    return build.op("Squeeze", mask, squeeze_dims=[2])


def _in_time_order(build: LayerBuilder, x: Value) -> Value:
    x = x if build.options.get("time_major") else build.move_axis(x, 1, 0)
    return build.op("ReverseV2", x, [0]) if build.options.get("go_backwards") else x


def _unroll(
    build: LayerBuilder,
    cells: list[tuple[KerasLayer, CellRule]],
    steps: Value,
    states: list[Value],
    counted: Value | None,
    *,
    zeros: bool,
) -> tuple[Value, list[Value]]:
    """All the outputs, with time first, and the last states. A masked step leaves the states as they are."""
    element = [-1] * (builder.known_rank(steps) - 1)
    length = build.size(steps, 0)
    inputs = build.op("TensorListFromTensor", steps, element)
    masks = counted and build.op("TensorListFromTensor", counted, element)
    outputs = build.op("TensorListReserve", element, length, element_dtype=build.dtype)
    repeated = []  # a masked step repeats the output before it, unless it gives zeros
    if masks and not zeros:
        last_h = states[-cells[-1][1].states]
        repeated = [last_h if masked_steps_give_state(build.layer) else build.op("ZerosLike", last_h)]

    def item(body: LayerBuilder, listed: Value, whole: Any, time: Value) -> Value:
        return body.op("TensorListGetItem", listed, time, element, element_dtype=whole.dtype)

    def step(body: LayerBuilder, time: Value, variables: list[Value]) -> list[Value]:
        written, previous, old = variables[0], variables[1 : 1 + len(repeated)], variables[1 + len(repeated) :]
        y, new = item(body, inputs, steps, time), list[Value]()
        for layer, cell in cells:
            new += cell.step(_for_cell(body, layer), y, old[len(new) : len(new) + cell.states])
            y = new[-cell.states]
        if masks:
            counts = item(body, masks, counted, time)
            y = body.op("SelectV2", counts, y, previous[0] if previous else body.op("ZerosLike", y))
            new = [body.op("SelectV2", counts, *pair) for pair in zip(new, old, strict=True)]
        return [body.op("TensorListSetItem", written, time, y), *[y] * len(repeated), *new]

    written, *rest = counted_loop(build, length, [outputs, *repeated, *states], step)
    return build.op("TensorListStack", written, element, element_dtype=build.dtype), rest[len(repeated) :]
