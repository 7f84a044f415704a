"""A PyTorch module's calls as a graph with layers, as pairing and `FeatureOrders` read one.

The ops have TensorFlow's names, but only the inputs that are tensors, so the graph cannot be run.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import fx, nn

from tfckpt._edit.live.flattening import GLOBAL_POOL
from tfckpt._edit.live.torch_layers import PROJECTIONS, TorchLayer, TorchWeight
from tfckpt._edit.live.torch_trace import ModuleTrace, function_name
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.network import Network, Signature
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._layers.recognise.layer import Part
from tfckpt._layers.recognise.views import Weight

#: Each op, and the functions and methods that it stands for.
_SPELLINGS = {
    **{op: op.lower() for op in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus")},
    **{op: op.lower() for op in ("Softsign", "Exp", "Abs", "Square", "Mean", "Sum", "Maximum", "Minimum", "Pad")},
    "Softmax": "softmax",
    "Max": "max amax",
    "MaxPool": "maxpool adaptivemaxpool",
    "AvgPool": "avgpool adaptiveavgpool",
    "ResizeBilinear": "interpolate upsample",
    "ReverseV2": "flip",
    "AddV2": "add iadd",
    "Sub": "sub isub",
    "Mul": "mul imul",
    "RealDiv": "div truediv itruediv",
    "ConcatV2": "cat concat concatenate",
    "Pack": "stack",
    "Reshape": "reshape view flatten unflatten",
    "Transpose": "permute transpose swapaxes",
    "Squeeze": "squeeze",
    "Identity": "dropout alphadropout contiguous clone detach to float half double type typeas gelu silu mish "
    "hardswish hardsigmoid hardtanh clamp clip neg pow sqrt log logsoftmax logsigmoid normalize localresponsenorm "
    "prelu batchnorm layernorm groupnorm instancenorm",
}
_OPS = {name: op for op, names in _SPELLINGS.items() for name in names.split()}
#: These tell of a tensor, and pass none of its values on.
_ABOUT = ("size", "dim", "numel", "getattr", "newzeros", "newones", "zeroslike", "oneslike")
_PRODUCTS = ("linear", "matmul", "mm", "addmm")
#: The letters of a kernel's last two axes in Keras.
_LAST_AXES = {"depthwise convolution": "IM", "transposed convolution": "OI", "embedding": "VO"}


def is_transposition(node: fx.Node) -> bool:
    """Whether it is that of a matrix."""
    return function_name(node) == "t" or (function_name(node) == "getattr" and node.args[1] in ("T", "mT"))


def _argument(node: fx.Node, place: int, name: str, default: Any = None) -> Any:
    return node.args[place] if place < len(node.args) else node.kwargs.get(name, default)


def _listed(node: fx.Node, name: str) -> Sequence[Any]:
    """Sizes or axes, which may come as one argument or as several. Nothing if they are only known when it runs."""
    given = node.args[1:] or [node.kwargs.get(name)]
    if len(given) > 1 or isinstance(given[0], int):
        return given
    return given[0] if isinstance(given[0], (list, tuple)) else ()


def _integers(values: Any) -> list[int]:
    listed = list(values) if isinstance(values, (list, tuple)) else [values]
    return listed if all(isinstance(value, int) for value in listed) else []


def _described(node: fx.Node) -> tuple[str, dict[str, Any], Sequence[Any]]:
    """The op, its attributes, and the sizes of its result where the call states them."""
    name = function_name(node)
    op = _OPS.get(name, "Unknown")
    if name.startswith("adaptive") and set(_integers(_argument(node, 1, "output_size"))) == {1}:
        return GLOBAL_POOL, {}, ()
    if name == "flatten":
        return op, {"merged": _integers([_argument(node, 1, "start_dim", 0), _argument(node, 2, "end_dim", -1)])}, ()
    if name == "unflatten":
        sizes = _argument(node, 2, "sizes")
        return op, {}, (None, *sizes) if isinstance(sizes, (list, tuple)) else ()
    if op == "Reshape":
        return op, {}, _listed(node, "shape")
    if op == "Transpose":
        return op, {"order" if name == "permute" else "swapped": _integers(_listed(node, "dims"))}, ()
    if op == "ConcatV2":
        return op, {"axis": next(iter(_integers(_argument(node, 1, "dim", 0))), None)}, ()
    if op in ("Squeeze", "Mean", "Max", "Sum"):
        return (
            op,
            {"squeeze_dims": _integers(_argument(node, 1, "dim")), "keep_dims": _argument(node, 2, "keepdim")},
            (),
        )
    if name == "getitem":
        index = node.args[1]
        is_crop = isinstance(index, tuple) and all(isinstance(part, slice) for part in index)
        is_first_result = index == 0 and getattr(node.args[0], "target", None) and function_name(node.args[0]) == "max"
        if is_first_result or (is_crop and index[1:2] == (slice(None),)):
            return "Identity", {}, ()
    return op, {}, ()


class TorchGraph:
    def __init__(
        self,
        traced: ModuleTrace,
        layers: Mapping[nn.Module, Sequence[TorchLayer]],
        keys: Mapping[TorchWeight, str],
        loose: Mapping[int, str],
    ) -> None:
        """`loose` has the key of each parameter that is no layer's, by its identity."""
        self._of_module, self._keys, self._loose = layers, keys, loose
        self.network = Network("torch", Graph())
        self.layers: list[Layer] = []
        self._values: dict[fx.Node, Value | None] = {}
        ends = Signature({}, {})
        for node in traced.nodes:
            if node.op == "placeholder":
                value = self._values[node] = self._add("Placeholder", [])
                ends.inputs[f"input_{len(ends.inputs)}"] = value.name
            elif node.op == "output":
                ends.outputs.update({f"output_{n}": value.name for n, value in enumerate(self._among(node.args))})
            elif node.op == "get_attr":
                self._values[node] = self._parameter(traced.targets[node])
            elif node.op == "call_module":
                self._values[node] = self._call(traced.targets[node], self._among([node.args, node.kwargs]))
            elif inputs := self._among([node.args, node.kwargs]):
                self._values[node] = self._function(node, inputs)
        self.network.signatures = {"forward": ends}
        self.network.graph.has_shapes = True

    def _among(self, arguments: Any) -> list[Value]:
        nodes: list[fx.Node] = []
        fx.node.map_arg(arguments, nodes.append)
        return [value for node in nodes if (value := self._values.get(node))]

    def _add(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any] = {}, sizes: Sequence[Any] = ()) -> Value:
        graph, shape = self.network.graph, tuple(size if isinstance(size, int) else None for size in sizes)
        return graph.add(graph.fresh_name(op), op, inputs, attrs, [(None, shape or None)]).outputs[0]

    def _parameter(self, tensor: Any) -> Value | None:
        graph, key = self.network.graph, self._loose.get(id(tensor))
        if key is None:
            return None
        return (graph.nodes.get(key) or graph.add(key, "Parameter", [], {}, [(None, tuple(tensor.shape))])).outputs[0]

    def _function(self, node: fx.Node, inputs: list[Value]) -> Value | None:
        own = [value for value in inputs if value.node.op == "Parameter"]
        if is_transposition(node):
            return own[0] if own else self._add("Unknown", inputs)
        if function_name(node) in _ABOUT:
            return None
        if function_name(node) in _PRODUCTS and own and len(own) < len(inputs):
            parts: list[tuple[Part, str]] = [("kernel", "IO"), ("bias", "O")]
            output, shapes = (
                self._add("Layer", inputs),
                {value: tuple(size or 0 for size in value.shape or ()) for value in own},
            )
            weights = [
                LayerWeight(part, Weight(value.node.name, shape, value.node), axes)
                for part, axes in parts
                for value, shape in shapes.items()
                if len(shape) == len(axes)
            ]
            others = [value for value in inputs if value not in own]
            self.layers.append(Layer("dense", output.node, [output.node], others, output, weights))
            return output
        op, attrs, sizes = _described(node)
        return self._add(op, inputs, attrs, sizes)

    def _apply(self, layer: TorchLayer, inputs: Sequence[Value], attrs: Mapping[str, Any] = {}) -> Value:
        output, weights = self._add("Layer", inputs, attrs), []
        for weight in layer.weights:
            rank = len(weight.shape)
            is_kernel = weight.part in ("kernel", "recurrent_kernel", "table")
            axes = ("DHW" + _LAST_AXES.get(layer.kind, "IO"))[-rank:] if is_kernel else "O" * rank
            weights.append(LayerWeight(weight.part, Weight(self._keys[weight], weight.shape, output.node), axes))
        self.layers.append(Layer(layer.kind, output.node, [output.node], list(inputs), output, weights))
        return output

    def _call(self, module: Any, inputs: list[Value]) -> Value:
        layers = self._of_module.get(module, ())
        if isinstance(module, nn.MultiheadAttention):
            return self._attend(module, inputs)
        if isinstance(module, nn.RNNBase):
            width = 1 + module.bidirectional
            for start in range(0, len(layers), width):
                inputs = [self._add("ConcatV2", [self._apply(cell, inputs) for cell in layers[start : start + width]])]
            return inputs[0]
        if not layers:  # a PReLU
            return self._add("Identity", [*inputs, *filter(None, map(self._parameter, module.parameters()))])
        attrs: dict[str, Any] = {}
        if layers[0].kind.endswith("convolution"):
            attrs = {"strides": [1, 1, *module.stride], "dilations": module.dilation, "data_format": "NC"}
            attrs["groups"] = module.groups
        return self._apply(layers[0], inputs, attrs)

    def _attend(self, module: Any, inputs: list[Value]) -> Value:
        query, key, value = (self._apply(layer, inputs[n : n + 1]) for n, layer in enumerate(self._of_module[module]))
        scores = self._add("Softmax", [query, key])
        output = self._apply(self._of_module[module.out_proj][0], [self._add("BatchMatMulV2", [scores, value])])
        projections = dict(zip((*PROJECTIONS, "output"), self.layers[-4:], strict=True))
        self.layers.append(Layer("attention", scores.node, [], [], scores, [], projections=projections))
        return output
