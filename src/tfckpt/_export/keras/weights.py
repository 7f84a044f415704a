"""An old layer's weights, laid out as Keras 3 wants them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tfckpt._export.keras.parts import NotExportedError, Weight
from tfckpt._graph.evaluator import WHOLE_WEIGHTS, Evaluator
from tfckpt._graph.graph import Graph, Value
from tfckpt._graph.ops import variable_behind
from tfckpt._lazy import Array
from tfckpt._readers.keras.builder import LayerBuilder, Shared
from tfckpt._readers.keras.layers.cells import cell_weights
from tfckpt._readers.keras.layers.convolution import kernel_of
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._storage.tensors.data import Data


def changed(weight: Weight, change: Callable[[Array], Array]) -> Weight:
    return lambda: change(weight.load() if isinstance(weight, Data) else weight())


def evaluator_of(data: Mapping[str, Data]) -> Evaluator:
    return Evaluator(variables=lambda node: data[node.stored.key].load() if node.stored else None, most=WHOLE_WEIGHTS)


def in_order(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """By their paths in place of their names, for a layer that holds them itself."""
    return {f"vars/{number}": weight for number, weight in enumerate(weights.values())}


def weights_of(layer: KerasLayer, data: Mapping[str, Data]) -> dict[str, Weight]:
    """By their names. The front end's ops for Keras 1's, Theano's and cuDNN's layouts are evaluated."""
    if layer.problem:
        raise NotExportedError(layer.problem)
    stored: dict[str, Weight] = {own.name: data[layer.weights[own.name]] for own in layer.weight_specs}
    graph = Graph()
    build = LayerBuilder(graph, "", layer, Shared(graph, data, {key: name for name, key in layer.weights.items()}))

    def evaluated(value: Value) -> Weight:
        if (variable := variable_behind(value)) is not None and variable.stored is not None:
            return data[variable.stored.key]

        def load() -> Array:
            if (array := evaluator_of(data).array(value)) is None:
                raise ValueError(f"the weights of {layer.name!r} have shapes that do not fit it")
            return array

        return load

    if layer.options.get("separate_gates") or layer.kind.startswith("CuDNN"):
        return {name: evaluated(value) for name, value in cell_weights(build)._asdict().items()}
    if "Conv" in layer.kind and (layer.release.major == 1 or layer.release.theano):
        return stored | {name: evaluated(kernel_of(build, name)) for name in stored if name.endswith("kernel")}
    return stored
