"""Which constants of a frozen graph were its variables."""

from __future__ import annotations

import re

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.passes.inline import inline_calls
from tfckpt._layers.names import FROZEN_TABLE
from tfckpt._layers.recognise import find_layers
from tfckpt._storage.tensors.data import Data

#: TensorFlow.js's converter folds the op that reads a variable into its constant, or names it as a function's argument.
_VARIABLE = re.compile(r"/resource$|/ReadVariableOp(_\d+)?$|/read$|^unknown(_\d+)?$")
#: A batch norm's scale and offset, and a PReLU's slopes.
_FOLDED = re.compile(r"/batchnorm(_\d+)?/(mul|sub)$|/FusedBatchNorm\w*/(Scaled|Offset)$|/Neg$")


def marked_as_variables(graph: Graph) -> set[str]:
    """By their names. TensorFlow 1's freezing leaves a `read` after each, and TensorFlow 2's calls it `resource`."""
    read = {name.rpartition("/")[0] for name in graph.nodes if name.endswith(("/read", "/ReadVariableOp"))}
    own = (node.name for node in graph.nodes.values() if node.op == "Const" and _VARIABLE.search(node.name))
    return read.union(own, filter(FROZEN_TABLE.search, graph.nodes))


def frozen_weights(graph: Graph) -> dict[Node, str]:
    """The float constants that are marked so or that a layer holds, each with what it is to its layer, or ""."""
    parts = {weight.key: weight.part for layer in find_layers(inline_calls(graph)) for weight in layer.weights}
    names = marked_as_variables(graph) | parts.keys()
    constants = (node for node in graph.nodes.values() if node.op == "Const" and node.name in names and not node.after)
    return {node: parts.get(node.name, "") for node in constants if _is_float_array(node)}


def folded_variables(graph: Graph) -> set[str]:
    """The constants that TensorFlow.js's converter has worked out from variables. They keep the names of those ops."""
    constants = (node for node in graph.nodes.values() if node.op == "Const" and _FOLDED.search(node.name))
    return {node.name for node in (*frozen_weights(graph), *filter(_is_float_array, constants))}


def _is_float_array(constant: Node) -> bool:
    data = constant.attrs.get("value")
    if not isinstance(data, Data) or data.dtype != constant.attrs.get("dtype"):
        return False
    return bool(data.shape) and data.dtype.kind == "float"
