"""Working out a resize on one graph: tracing it, and solving for the sizes that were asked for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.resize import colours
from tfckpt._edit.resize.axes.colours import COLOURS
from tfckpt._edit.resize.axes.cuts import link_cuts
from tfckpt._edit.resize.axes.layout import AxisLayout
from tfckpt._edit.resize.axes.open_sizes import TRIAL_FACTORS, OpenSizes
from tfckpt._edit.resize.axes.resizing import NewConstant, Resizing, with_values
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import Caution
from tfckpt._edit.resize.axes.tracer import trace_network
from tfckpt._edit.resize.axes.variables import Variables, find_shards
from tfckpt._edit.resize.by_roles import axes_in_slot
from tfckpt._edit.resize.colours import NewValues, Recolouring
from tfckpt._edit.resize.constants import given_constants, refusal, twins_behind
from tfckpt._edit.resize.inputs import guesses_about, refuse_numbers, refuse_other_code
from tfckpt._edit.resize.patch.graph_def import full_name
from tfckpt._edit.resize.request import Request, input_shape, inputs_named
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.rule import Mixing
from tfckpt._graph.ops.symbols import Dim, Pin
from tfckpt._lazy import Array, np
from tfckpt.errors import EditError


class Tracing:
    """Methods raise BlockedError where the axis cannot be followed."""

    solution: Solution
    #: The same with made-up sizes for the inputs' axes that are left open, if there are any.
    trial: Solution
    #: Where the result may not be what the model's code would build for the inputs' new sizes.
    guesses: list[Caution]

    def __init__(self, draft: Draft, network: Network, request: Request) -> None:
        self.draft, self.network, self.request = draft, network, request
        objects = draft.old.objects if network.traced else None
        self._object_keys = objects.keys if objects else {}
        self.owners = {key: owner for key in draft.old.data if (owner := draft.old.binding(key).owner)}
        self.inputs = {
            value: input_shape(name, value, sizes)
            for name, sizes in request.inputs.items()
            for value in inputs_named(network, name)
        }
        #: For each input that goes from three colours to one or back, the axis of the colours.
        self._colour_axes = {
            value: axis
            for value, shape in self.inputs.items()
            if (axis := colours.colour_axis(value, shape)) is not None
        }
        for value in self._colour_axes:
            colours.require_no_saved_normalization(draft.old, len(self.inputs[value]))
        #: The values that take the place of some keys' own, so that a grey picture keeps its answer.
        self.recoloured: dict[str, NewValues] = {}
        self._may_repeat = True
        self._trace()

    @contextmanager
    def refusing(self) -> Iterator[None]:
        """Turns a BlockedError into the message for the user."""
        try:
            yield
        except BlockedError as blocked:
            name = next(iter([*self.wanted, *self.request.inputs, *self.request.tensors]))
            raise refusal(name, blocked.pin, is_input=name in self.request.inputs) from blocked

    def _trace(self) -> None:
        data = self.draft.old.data
        greyed = {value: axis for value, axis in self._colour_axes.items() if self.inputs[value][axis] == 1}
        self.trace = trace_network(self.network, self._object_keys, self._varying(), greyed, self._may_repeat)
        colours.tie_normalizations(self.trace)
        self.variables = Variables(self.network, self.trace, {key: item.shape for key, item in data.items()})
        axes = self.variables.axes
        for key, owner in self.owners.items():
            if key in axes and owner in axes and owner in data:
                for dim, axis in zip(axes[key], axes_in_slot(self.draft.old, key, owner) or (), strict=False):
                    dim.merge(axes[owner][axis])
        for copy, key in self.draft.copies.items():
            for dim, other in zip(axes.get(copy, ()), axes.get(key, ()), strict=False):
                dim.merge(other)
        self.shards = find_shards(self.trace, self.variables, self.owners)
        self.wanted = {key: axes for key, axes in self.request.tensors.items() if key in self.variables.pieces}

    def _varying(self) -> dict[Value, list[bool]]:
        """The inputs' axes that change. The batch and the length of another input, such as a mask, may change too."""
        varying = {
            value: [old is not None and old != new for old, new in zip(value.stated, shape, strict=True)]
            for value, shape in self.inputs.items()
            if value.stated
        }
        varying |= {value: [True] for value in self.inputs if self._restates_open_batch(value)}
        changed: set[tuple[int, int | None]] = set()
        for value, marks in varying.items():
            changed.update(itertools.compress(enumerate(value.stated or ()), marks[:2]))
        others = (node.outputs[0] for node in self.network.graph.nodes.values() if has(node, Trait.PLACEHOLDER))
        return {value: [axis in changed for axis in enumerate(value.stated or ())] for value in others} | varying

    def resize(self) -> Resizing:
        """An op with a number for each colour can repeat a grey channel. Where it may not, weights make up for it."""
        if self.trace.repeaters:
            with suppress(BlockedError, EditError):
                if not colours.needs_three_channels(self.trace.repeaters):
                    return self._resize_with_cuts()
            self._may_repeat = False
            self._trace()
        return self._resize_with_cuts()

    def _resize_with_cuts(self) -> Resizing:
        """Slices at an axis's seams move with its pieces. Should that lead nowhere, they are tried where they are."""
        has_cuts = link_cuts(self.trace)
        try:
            return self._resize()
        except BlockedError as blocked:
            if not has_cuts:
                raise
            self._trace()
            try:
                return self._resize()
            except BlockedError:
                raise blocked from None

    def _resize(self) -> Resizing:
        given = given_constants(self.trace, self.request.constants)
        self.guesses = guesses_about(self.network, self.trace, [(value, dim) for value, dim, _ in self.input_axes()])
        self.solution = self.trial = self._solved_with_twins(given)
        self._check_named()
        self._check_reversals()
        open_sizes = None
        if any(new is None and dim.size is not None for _, dim, new in self.input_axes()):
            self.trial = self._solved(given, trial=True)
            open_sizes = OpenSizes(self.solution, self.trial, list(self.inputs))
        self._check_weights(open_sizes)
        refuse_other_code(self.guesses)
        return Resizing(self.solution, self.variables, given, self.inputs, open_sizes, self._recolour())

    def _picture_channels(self) -> list[Dim]:
        axes = [
            ((self.trace.symbolic(value).shape or ())[axis], self.inputs[value][axis])
            for value, axis in self._colour_axes.items()
        ]
        return [dim.root for dim, new in axes if {dim.size, new} == {1, COLOURS}]

    def colours(self, solution: Solution) -> list[Dim]:
        """The roots of the axes that go from three colours to one, or back. A flat input gets one by a reshape."""
        convolved = [dims[0].root for node, dims in self.trace.contractions if node.op == "Conv2D" and not self.wanted]
        greyed = [dim for dim in convolved if (dim.size, solution.size(dim)) == (COLOURS, 1)]
        return list(dict.fromkeys([*self._picture_channels(), *greyed]))

    def _recolour(self) -> dict[Node, NewConstant]:
        """Sets `recoloured`, and returns the same for the weights of a frozen graph."""
        tensors, constants = dict[str, NewValues](), dict[Node, NewValues]()
        for colour in self.colours(self.solution):
            try:
                found = Recolouring(self.draft.old, self.network, self.solution, self.variables, colour)
            except BlockedError as blocked:
                node, why = blocked.pin
                cause = (
                    f"cannot be resized: node {full_name(node)!r} ({node.op}) {why}. Nothing was written.\n"
                    "Keep the model's channels and convert the pictures instead, as `tfckpt run` does"
                )
                raise EditError(cause, file=self.network.file, tensor=next(iter(self.request.inputs))) from blocked
            if found.tensors.keys() & tensors.keys() or found.constants.keys() & constants.keys():
                cause = "has a layer that takes the colours of several inputs; resize one input at a time"
                raise EditError(cause, file=self.network.file)
            tensors |= found.tensors
            constants |= found.constants
        self.recoloured = tensors
        return {node: with_values(self.solution, node, data.load(), how) for node, (data, how) in constants.items()}

    def _solved_with_twins(self, given: dict[Node, Array]) -> Solution:
        """The twins of the given constants are added to them as they turn out to be in the way."""
        while True:
            try:
                return self._solved(given, trial=False)
            except BlockedError as blocked:
                if not (twins := twins_behind(blocked.pin.node, given)):
                    raise
                given |= twins

    def _check_reversals(self) -> None:
        """The next layer would meet a reversed axis's entries in the wrong places."""
        for node, dim, how in self.trace.mixes if self.wanted else ():
            if how is Mixing.REVERSED and not dim.root.varies and self.solution.layout(dim).changed:
                raise BlockedError(Pin(node, how.value))

    def input_axes(self) -> list[tuple[Value, Dim, int | None]]:
        """The inputs' axes that get another size than the file states, or than the graph's constants need."""
        restated = [
            (value, dim, new)
            for value, shape in self.inputs.items()
            for dim, old, new in zip(self.trace.symbolic(value).shape or (), value.stated or (), shape, strict=False)
            if old != new
        ]
        return [*restated, *self._written_batches()]

    def _written_batches(self) -> Iterator[tuple[Value, Dim, None]]:
        """An input may leave its batch open while the graph has it written out. Asking for the same shape frees it."""
        assumed = {dim.root for dim in self.trace.assumed}
        for value in filter(self._restates_open_batch, self.inputs):
            batch = (self.trace.symbolic(value).shape or (Dim(),))[0]
            if batch.size is not None and batch.root not in assumed:
                yield value, batch, None

    def _restates_open_batch(self, value: Value) -> bool:
        return self.inputs[value] == value.stated and self.inputs[value][:1] == (None,)

    def _solved(self, given: Mapping[Node, Array], trial: bool) -> Solution:
        solution, file = Solution(self.trace, is_trial=trial), self.network.file
        for key, axes in self.wanted.items():
            if key not in self.variables.axes:
                raise EditError(f"has another shape in the graph; {VARIABLES_ONLY}", file=file, tensor=key)
            for axis, layout in axes.items():
                if not solution.ask(self.variables.axes[key][axis], layout):
                    cause = f"has axis {axis} tied to one that was given another size; give both the same"
                    raise EditError(cause, file=file, tensor=key)
        loose = dict.fromkeys(dim.root for _, dim, new in self.input_axes() if new is None)
        factors = dict(zip(loose, itertools.cycle(TRIAL_FACTORS if trial else [1])))
        for colour in (colour for colour in self._picture_channels() if colour.size == 1):
            solution.ask(colour, AxisLayout(1, COLOURS, np.zeros(COLOURS, np.int64), listed=True))
        for value, dim, new in self.input_axes():
            old = dim.size
            if old is not None and not solution.ask(dim, AxisLayout(old, new or old * factors[dim.root])):
                cause = "has an axis tied to one that was given another size; give both the same"
                raise EditError(cause, file=file, tensor=value.node.name)
        for node, values in given.items():
            cells = self.trace.symbolic(node.outputs[0]).cells or ()
            if len(cells) == len(values) and not all(map(solution.force, cells, map(int, values))):
                raise BlockedError(Pin(node, "is given a size other than that of the axis that it is tied to"))
        solution.solve()
        solution.check_doubts(given)
        refuse_numbers(self.trace, self.guesses, given)
        return solution

    def _check_named(self) -> None:
        """An axis that the user kept may be tied to one that they changed, as in a square recurrent kernel."""
        named = [
            (key, self.variables.axes[key], {*axes, *self.request.unsized[key]}) for key, axes in self.wanted.items()
        ]
        for value, shape in self.inputs.items():
            changed = {axis for axis, old in enumerate(value.stated or ()) if old != shape[axis] or old is None}
            named.append((value.node.name, self.trace.symbolic(value).shape or () if value.stated else (), changed))
        for name, dims, free in named:
            for axis, dim in enumerate(dims):
                if axis not in free and self.solution.resized(dim):
                    sizes = ",".join("?" if dim.size is None else str(self.solution.size(dim)) for dim in dims)
                    cause = f"has axis {axis} tied to the resized one; ask for {sizes}"
                    raise EditError(cause, file=self.network.file, tensor=name)

    def _check_weights(self, open_sizes: OpenSizes | None) -> None:
        """No variable can have an open size, and only state that is kept for each example can follow the batch."""
        trained = set(self.network.collection_nodes("trainable_variables"))
        for key, dims in self.variables.axes.items():
            variable = self.variables.pieces[key][0].variable
            if open_sizes and any(map(open_sizes.is_open, dims)):
                raise BlockedError(Pin(variable, "has a size that depends on the input's; give a number in place of ?"))
            if variable in trained and self.follows_batch(key):
                raise BlockedError(Pin(variable, "has weights for each example of the batch"))

    def follows_batch(self, key: str) -> bool:
        """The batch is an input's first axis. The only axis of a vector may be anything."""
        shapes = [(dim, self.trace.symbolic(value).shape or ()) for value, dim, _ in self.input_axes()]
        batches = {dim.root for dim, shape in shapes if len(shape) > 1 and dim is shape[0]}
        return bool(batches) and any(batches & self.solution.ingredients(dim) for dim in self.variables.axes[key])

    def check(self, result: Network) -> None:
        """An independent look at the result: no size may disagree that agreed before."""
        old = set(map(full_name, self.trace.conflicts))
        trace = trace_network(result, self._object_keys)
        if fresh := [node for node in trace.conflicts if full_name(node) not in old]:
            raise BlockedError(Pin(min(fresh, key=trace.rank), "would be given sizes that disagree"))
