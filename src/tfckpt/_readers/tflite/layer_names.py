"""Names for a TFLite model's layers and their weights.

The file has none. A converter joins the names of all the ops that it fused with `;`, or makes a name up.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tfckpt._graph.graph import FreshNames
from tfckpt._readers.tflite.cell_names import CellNamer
from tfckpt._readers.tflite.operators import LAYERS
from tfckpt._readers.tflite.schema import LiteModel, LiteTensor
from tfckpt._readers.tflite.uses import ARITHMETIC, ConstantUse, Place

#: By the word for a layer: what the name ends in of the TensorFlow op that does its work.
_OWN_OPS = {
    "conv": r"(?:Conv1D/)?Conv[123]D|conv[123]d|convolution|separable_conv2d",
    "conv_transpose": r"conv[123]d_transpose",
    "depthwise": r"(?:separable_conv2d/)?depthwise",
    "dense": r"(?:Tensordot/|einsum/)?(?:(?:Batch)?MatMul(?:V2)?|Tensordot|Einsum)",
    "embedding": r"embedding_lookup|GatherV2",
}
_TF1_KERNEL = r"(?:depthwise_)?(?:weights|kernel)(?:_quant)?(?:/read|/FakeQuant\w+|/transpose)*"


class LiteNames:
    def __init__(
        self, model: LiteModel, tensors: Mapping[str, LiteTensor], uses: Mapping[str, Sequence[ConstantUse]]
    ) -> None:
        """`uses` has those of each weight, by its key."""
        self._model, self._tensors, self._uses, self._taken = model, tensors, uses, FreshNames()
        #: The name of each operator that is a layer.
        self.layers: dict[Place, str] = {}
        self._names: dict[str, str] = {}
        self._name_cells()
        self._name_layers()
        self._name_others()
        root = _shared_root(list(self._names.values()))
        #: By its key, a weight's name, such as `conv2d/kernel`.
        self.weights = {key: name.removeprefix(root) for key, name in self._names.items()}

    def _layer_of(self, key: str) -> str:
        return self._names.get(key, "").rpartition("/")[0]

    def _name_cells(self) -> None:
        """Those that are written out in operators."""
        keys = {(use.place[0], use.operator.inputs[use.slot]): key for key, own in self._uses.items() for use in own}
        for scope, parts, places in CellNamer(self._model, keys).cells():
            known = filter(None, (self._layer_of(key) for key, part in parts.items() if part == "kernel"))
            layer = next(known, "") or self._taken.new(scope)
            self._names = {key: f"{layer}/{part}" for key, part in parts.items()} | self._names
            self.layers |= dict.fromkeys(places, layer)

    def _name_layers(self) -> None:
        held = [(use, key) for key, uses in self._uses.items() for use in uses if use.part]
        for use, key in sorted(held, key=lambda pair: (pair[0].place, pair[0].slot)):
            if use.place not in self.layers:
                self.layers[use.place] = self._layer_of(key) or self._taken.new(self._scope_of(use, self._tensors[key]))
            self._names.setdefault(key, f"{self.layers[use.place]}/{use.part}")

    def _name_others(self) -> None:
        for name in self._names.values():
            self._taken.new(name)
        for key, (first, *_) in self._uses.items():
            if key not in self._names and first.operator.kind in ARITHMETIC and (scope := self._scope_around(first)):
                self._names[key] = self._taken.new(f"{scope}/{ARITHMETIC[first.operator.kind]}")

    def _results_of(self, use: ConstantUse) -> list[str]:
        tensors = self._model.subgraphs[use.place[0]].tensors
        return [name for index in use.operator.outputs[:1] for name in tensors[index].op_names]

    def _scope_around(self, use: ConstantUse) -> str:
        """That of the first op that was fused, unless one was a batch norm."""
        names = sorted(self._results_of(use), key=lambda name: "batchnorm" not in name.lower())
        return next(iter(names), "").rpartition("/")[0].removesuffix("/batchnorm")

    def _scope_of(self, use: ConstantUse, weight: LiteTensor) -> str:
        """A constant that layers share brings their names along, so the layer's own comes last."""
        word, _ = LAYERS[use.operator.kind]
        ending = re.compile(rf"/(?:{_OWN_OPS.get(word, _TF1_KERNEL)}|{_TF1_KERNEL})(?:_?\d+)?$")
        for name in (*reversed(weight.op_names), *reversed(self._results_of(use))):
            if own := ending.search(name):
                return name[: own.start()]
        return self._scope_around(use) or word


def _shared_root(names: list[str]) -> str:
    """The scopes around all layers that have any, which are the model's own name."""
    scoped = [name.split("/")[:-2] for name in names if name.count("/") > 1]
    shared = []
    for column in zip(*scoped, strict=False):
        if len(set(column)) > 1:
            break
        shared.append(f"{column[0]}/")
    return "".join(shared)
