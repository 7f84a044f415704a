"""The first steps that a model takes with a picture, and their answers to made-up pictures.

The engine works those answers out, so it does not matter how the graph spells its arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value, descendants, is_channels_first, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.scalars import Decisions
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.walks import reach
from tfckpt._layers.recognise import Layer, LayerWeight, find_layers
from tfckpt._lazy import Array, np
from tfckpt._model.program.names import Target
from tfckpt._run.pictures.input_layout import Fit
from tfckpt._run.restore import Query

#: The side of a made-up picture, where the input takes any.
_SIDE = 96
#: A batch norm comes after at most this many layers, as after the two of a separable convolution.
_MOST_BEFORE = 3


class FirstNorm(NamedTuple):
    name: str
    input: Value
    #: The axis of its channels, if its op states that.
    axis: int | None
    mean: Array
    variance: Array


def _position(layer: Layer) -> Node:
    return layer.within[0] if layer.within else layer.output.node


class Stem:
    def __init__(self, query: Query, fit: Fit, more: Sequence[Target] = ()) -> None:
        """It looks at what the query needs, and what `more` do."""
        self._query, self._fit = query, fit
        self.program = query.form([fit.value], more).program
        self._input = self.program.own(fit.value)
        self._targets = [self.program.own(target) for target in (*query.targets, *more)]
        nodes = needed(self._targets, {self._input})
        others = [value.node for value in self.program.unfed(nodes, self._targets, {self._input})]
        #: The nodes that compute with the picture, and with no other input.
        self._own = (descendants(use.node for use in self._input.uses) & nodes) - descendants(others)
        self._layers = [layer for layer in find_layers(self.program.graph) if _position(layer) in self._own]
        layout = fit.layout
        self.is_batched = layout.batched
        self.shape = (layout.height or _SIDE, layout.width or _SIDE, layout.channels)

    def answers(self, values: Sequence[Value], picture: Array | float) -> list[Array]:
        """These values, when the model is fed a picture that is broadcast to `shape`."""
        batch = np.broadcast_to(np.asarray(picture, np.float32), (self._fit.layout.batch or 1, *self.shape))
        return self._query.probe(values, {self._fit.name: np.ascontiguousarray(self._fit.arranged(batch))})

    @cached_property
    def prepared(self) -> list[Value]:
        """The picture as the first layers get it, or as the outputs are if there is no layer."""
        in_layers = {node for layer in self._layers if layer.weights for node in (_position(layer), *layer.nodes)}
        early = self._own - descendants(in_layers | {node for node in self._own if has(node, Trait.RANDOM)})

        def users(value: Value) -> list[Node]:
            return [use.node for use in value.uses if use.node in self._own and use.node.op not in SHAPE_OPS]

        carriers = reach([self._input], lambda value: [v for n in users(value) if n in early for v in n.outputs])
        last = (value for value in carriers if value in self._targets or not early.issuperset(users(value)))
        return sorted((v for v in last if v.kind == "float"), key=lambda value: value.name)

    def _values(self, stored: LayerWeight | None) -> Array | None:
        node = stored.weight.node if stored else None
        if node in self.program.state.stored:
            return self.program.state.data(node).load().astype(float).ravel()
        values = node.outputs[0].constant() if node else None
        return None if values is None else values.astype(float).ravel()

    @cached_property
    def batch_norm(self) -> FirstNorm | None:
        """The first that has moving statistics, if it comes early."""
        decisions = Decisions(self.program.graph)
        for layer in (layer for layer in self._layers if layer.kind == "batch norm"):
            source = decisions.source(layer.inputs[0])  # with a training switch, the layer lies in a branch
            is_inside = source.node.graph is not self.program.graph
            mean, variance = self._values(layer.part("mean")), self._values(layer.part("variance"))
            if is_inside or mean is None or variance is None or mean.shape != variance.shape:
                continue
            before = needed([source], {self._input})
            if sum(other.node in before for other in self._layers) > _MOST_BEFORE:
                return None
            axis = 1 if is_channels_first(layer.node) else None
            return FirstNorm(layer.node.scope or layer.node.name, source, axis, mean, variance)
        return None
