"""Dense layers, convolutions and embeddings: one op with a kernel, and then perhaps a bias."""

from __future__ import annotations

import string
from collections.abc import Sequence

from tfckpt._graph.graph import Node
from tfckpt._graph.ops import Trait, description_of, has
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, RESHAPES
from tfckpt._layers.recognise.layer import Layer, LayerKind, weights_of
from tfckpt._layers.recognise.views import View
from tfckpt._layers.recognise.weights import Weights, handed_on, is_product, is_transposed

#: Ops that may lie between a product and its bias. Dilated convolutions end in a BatchToSpaceND.
_BEFORE_BIAS = (*RESHAPES, "BatchToSpaceND", "Transpose", "Cast")


def linear_layer(node: Node, weights: Weights) -> Layer | None:
    """The layer that this op is the heart of, if any."""
    if is_product(node) or (node.op == "Einsum" and len(node.inputs) == 2):
        return _dense(node, weights)
    if node.op == "SparseTensorDenseMatMul" and len(node.inputs) == 4 and node.inputs[3] in weights.views:
        found = weights_of("kernel", weights.views[node.inputs[3]], "OI" if node.attrs.get("adjoint_b") else "IO")
        return _with_bias(Layer("dense", node, [node], [node.inputs[1]], node.outputs[0], found), weights)
    description = description_of(node.op)
    stated = description.weights if description is not None else {}
    if (stated.get(0) == "VO" or node.op.startswith("SparseSegment")) and len(node.inputs) > 1:
        return _embedding(node, weights)
    letters = stated.get(1, "")
    if len(letters) > 2 and len(node.inputs) > 1:
        return _convolution(node, letters, weights)
    return _convolution(node, None, weights) if node.op == "Conv" and len(node.inputs) > 1 else None


def einsum_terms(product: Node) -> tuple[list[str], str] | None:
    """Any product as an einsum: the letters of each operand's axes, and of the result's."""
    ranks = [len(value.shape) for value in product.inputs if value.shape is not None]
    if product.op == "Einsum":
        equation = str(product.attrs.get("equation", ""))
    else:
        left, right = "ji" if is_transposed(product, 0) else "ij", "kj" if is_transposed(product, 1) else "jk"
        equation = f"...{left},...{right}->...ik"
    return spelled_out(equation, ranks) if len(ranks) == equation.count(",") + 1 == 2 else None


def spelled_out(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The letters of each input and of the result, with more letters in place of an ellipsis."""
    left, _, result = equation.replace(" ", "").partition("->")
    terms, spare = left.split(","), [letter for letter in string.ascii_letters if letter not in equation]
    hidden = [rank - len(term) + 3 if "..." in term else 0 for rank, term in zip(ranks, terms, strict=True)]
    letters = "".join(spare[: max(hidden)])
    terms = [term.replace("...", letters[len(letters) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", letters)


def product_letters(node: Node, slot: int, rank: int) -> str:
    """The letters of an operand's axes, as a kernel: I is summed over, and O stays."""
    if node.op == "Einsum":
        operands, _, result = str(node.attrs.get("equation", "")).replace(" ", "").partition("->")
        axes = "".join(operands.split(",")[slot : slot + 1])
        return "".join("O" if axis in result else "I" for axis in axes) if len(axes) == rank else "?" * rank
    # x @ W has W as [in, out], and W @ x as [out, in].
    return "?" * (rank - 2) + ("IO" if (slot == 1) != is_transposed(node, slot) else "OI")


def _dense(node: Node, weights: Weights) -> Layer | None:
    slot = weights.kernel_slot(node)
    if slot is None:
        return None
    kernel, source = weights.views[node.inputs[slot]], node.inputs[1 - slot]
    found = weights_of("kernel", kernel, product_letters(node, slot, len(kernel.shape)))
    layer = _with_bias(Layer("dense", node, [node], [source], node.outputs[0], found), weights)
    if handed_on(source).node.op == "OneHot" and layer.part("bias") is None and not _is_library_dense(layer):
        layer.kind = "embedding"  # as BERT looks words up on a TPU
        layer.weights = [weight._replace(part="table", axes=weight.axes.replace("I", "V")) for weight in found]
    return layer


def _is_library_dense(layer: Layer) -> bool:
    """A product with a one-hot is a lookup. Only its name can tell that the author wrote a Dense layer."""
    scope = layer.node.scope.removesuffix("/Tensordot")
    names = (weight.weight.node.name.rpartition("/") for weight in layer.weights)
    return any(leaf == "kernel" and f"/{scope}".endswith(f"/{own}") for own, _, leaf in names)


def _convolution(node: Node, letters: str | None, weights: Weights) -> Layer | None:
    kernel = weights.views.get(node.inputs[1])
    if kernel is None:
        return None
    letters = letters or "DHWIO"[-len(kernel.shape) :]
    kind: LayerKind = "convolution"
    if letters.endswith("M"):
        kind = "depthwise convolution"
    elif letters.endswith("I"):
        kind = "transposed convolution"
    source = node.inputs[-1 if kind == "transposed convolution" else 0]
    layer = Layer(kind, node, [node], [source], node.outputs[0], weights_of("kernel", kernel, letters))
    return _with_bias(layer, weights)


def _embedding(node: Node, weights: Weights) -> Layer | None:
    table = weights.views.get(node.inputs[0])
    along_rows = node.op != "GatherV2" or weights.integers(node.inputs[-1]) == [0]
    if table is None or len(table.shape) < 2 or not along_rows:
        return None
    if node.outputs[0] in weights.fixed and not table.is_variable:
        return None
    found = weights_of("table", table, "V" + "O" * (len(table.shape) - 1))
    return Layer("embedding", node, [node], [node.inputs[1]], node.outputs[0], found)


def _is_by_heads(layer: Layer, passed: Sequence[Node], bias: View) -> bool:
    """An einsum's bias has an axis for the heads. Keras 3 and TFLite write one as a product and a reshape."""
    if layer.node.op == "Einsum":
        return True
    kernel = layer.weights[0].weight.shape if layer.weights else ()
    is_reshaped = [node.op for node in passed] == ["Reshape"] and is_product(layer.node)
    if is_reshaped and len(kernel) == 2:
        product, split = (node.outputs[0].shape or () for node in (layer.node, passed[0]))
        return product[-1:] == (bias.size,) and split[-len(bias.shape) :] == bias.shape
    return is_reshaped and len(kernel) > len(bias.shape) and kernel[-len(bias.shape) :] == bias.shape


def _with_bias(layer: Layer, weights: Weights) -> Layer:
    value, passed = layer.output, list[Node]()
    while users := weights.users(value):
        for user in (user for user in users if user.op in (*ADDS, *BIAS_ADDS)):
            for other in (other for other in user.inputs if other is not value):
                bias = weights.views.get(other)
                if bias is not None and (bias.is_vector or _is_by_heads(layer, passed, bias)):
                    layer.nodes += [*passed, user]
                    layer.weights += weights_of("bias", bias)
                    layer.output = user.outputs[0]
                    return layer
        onward = [user for user in users if user.op in _BEFORE_BIAS or has(user, Trait.PASSES)]
        if len(onward) != 1 or onward[0].inputs[0] is not value or onward[0] in passed:
            break
        passed.append(onward[0])
        value = onward[0].outputs[0]
    return layer
