"""What every layer is raised with."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_node
from tfckpt._graph.ops.layers import LAYER, LayerTag
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer


class Tags(NamedTuple):
    """What the whole model knows of its layers, and its forward pass does not."""

    names: LayerNames
    #: The keys of the weights that do not train.
    frozen: Container[str] = ()
    #: The rest is as in `TrainingFacts`.
    updated: Container[str] = ()
    still: Container[str] = ()
    momentum: Mapping[str, float] = {}
    input_dropout: Mapping[str, Mapping[str, Any]] = {}

    def of(self, keys: Sequence[str], node: Node) -> LayerTag:
        trains = not keys or any(key not in self.frozen for key in keys)
        return LayerTag(self.names.of(keys, node.name), trains)

    def of_layer(self, layer: Layer) -> LayerTag:
        """A batch norm that is frozen keeps its statistics too, unless the model is seen to update them."""
        # A constant beside variables was made up, as the scale of a batch norm that has none.
        weights = [weight for weight in layer.weights if weight.weight.is_variable] or layer.weights
        trains = not weights or any(weight.key not in self.frozen for weight in weights)
        tag = self.of(layer.keys, layer.node)._replace(trainable=trains)
        if layer.kind != "batch norm" or any(key in self.updated for key in layer.keys):
            return tag
        learned = [weight.key for weight in weights if weight.part in ("scale", "offset")]
        is_frozen = bool(learned) and all(key in self.frozen for key in learned)
        is_still = bool(weights) and all(weight.key in self.still for weight in weights)
        return tag._replace(switches=not (is_frozen or is_still))


class LayerOpBuilder(Builder):
    """Adds one layer's op, and the ops around it, to the raised graph."""

    def __init__(self, rewriter: Rewriter, layer: Layer, tags: Tags) -> None:
        scope = posixpath.commonpath([node.scope.lstrip("/") for node in layer.nodes])
        super().__init__(rewriter.new, scope, layer.node.origin)
        self.rewriter, self.tag, self._heart = rewriter, tags.of_layer(layer), layer.node
        self.frozen = tags.frozen
        self.momentum = next((tags.momentum[key] for key in layer.keys if key in tags.momentum), None)

    def layer(self, op: str, inputs: Sequence[Value], **attrs: Any) -> Value:
        """`inputs` are values of the raised graph. The op is named after the one that it replaces, if there is one."""
        name = self._heart.name
        if name in self.graph.nodes:
            name = self.graph.fresh_name(self._scoped(op.removeprefix("_")))
        dtype = next(value.dtype for value in inputs if value.kind == "float")
        node = self.graph.add(name, op, inputs, {**attrs, LAYER: self.tag}, [(dtype, None)])
        node.origin = self.origin
        infer_node(node)
        return node.outputs[0]


class Raising(NamedTuple):
    """How a layer's op takes the place of the arithmetic that gives `output`."""

    output: Value
    write: Callable[[LayerOpBuilder], Value]
    #: The nodes before `output` that nothing else needs, and that `write` copies itself if it needs them.
    absorbed: Sequence[Node] = ()
    #: Other nodes that would keep that arithmetic alive, each with how to get its result in another way.
    replaced: Mapping[Node, Callable[[Rewriter], Value]] = {}


def turned(build: Builder, value: Value, letters: Sequence[object], wanted: Sequence[object]) -> Value:
    """The value, whose axes have these letters, with its axes in the wanted order."""
    return value if letters == wanted else build.op("Transpose", value, [letters.index(letter) for letter in wanted])


def is_float32(value: Value) -> bool:
    return value.type_name == "float32"


def is_used_once(value: Value) -> bool:
    return len(value.uses) == 1 and value not in value.node.graph.results


def has_shape_of(reshaped: Value, x: Value) -> bool:
    """Whether the result of a Reshape, which has as many elements as x, has its shape too."""
    target = reshaped.node.inputs[1].node
    is_measured = target.op == "Shape" and target.inputs[0] is x
    return is_measured or (x.shape is not None and reshaped.shape == x.shape and x.shape.count(None) < 2)
