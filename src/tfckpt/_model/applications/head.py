"""The layers that follow a network. The file has their shapes, but no activation and often no pooling."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

from tfckpt._model.applications.findings import FEATURES_ONLY, Findings, listed
from tfckpt._model.applications.pooling import PoolingEvidence
from tfckpt._model.applications.recognise import Recognised
from tfckpt._model.applications.request import Flag, GraphRequest
from tfckpt._model.applications.saved import Order, SavedLayer
from tfckpt._model.applications.surroundings import Surroundings
from tfckpt.errors import UsageError

_CLASSES = {"avg": "GlobalAveragePooling2D", "max": "GlobalMaxPooling2D", "flatten": "Flatten"}
_IMAGENET_CLASSES = 1000
_MOST_LAYERS = 64


class HeadLayer(NamedTuple):
    """A class of keras.layers, and its arguments."""

    kind: str
    options: dict[str, Any]


def _is_norm(layer: SavedLayer) -> bool:
    return layer.signature == f"{layer.kernel[0]}^4"


def _widths(layer: SavedLayer) -> tuple[int, int] | None:
    """How many channels it takes and gives. None unless it is a Dense, a pointwise convolution or a batch norm."""
    if _is_norm(layer):
        return layer.kernel[0], layer.kernel[0]
    *sides, taken, given = (1, *layer.kernel) if len(layer.kernel) > 1 else (0, 0, 0)
    others = [shape for shape in layer.weights.values() if shape != layer.kernel]
    is_plain = sides in ([1], [1, 1, 1]) and others in ([], [(given,)]) and len(layer.weights) == len(others) + 1
    return (taken, given) if is_plain else None


def _chained(layers: list[SavedLayer], features: int, order: Order) -> list[SavedLayer] | None:
    """In the order in which each takes what the one before gives. None unless just one such order is likely."""
    widths = {layer: own for layer in layers if (own := _widths(layer))}
    if len(widths) < len(layers) or len(layers) > _MOST_LAYERS:
        return None
    unfed = Counter(taken for taken, _ in widths.values()) - Counter(given for _, given in widths.values())
    width = next(iter(unfed), features)
    chain: list[SavedLayer] = []
    while left := [layer for layer in layers if layer not in chain]:
        takers = [layer for layer in (left[:1] if order is Order.WHOLE else left) if widths[layer][0] == width]
        keepers = [layer for layer in takers if widths[layer][1] == width]
        if not takers or len({(layer.model, layer.kind) for layer in keepers}) > 1:
            return None
        chain.append((keepers or takers)[0])
        width = widths[chain[-1]][1]
    return chain


class Head:
    def __init__(self, found: Recognised, around: Surroundings, request: GraphRequest, findings: Findings) -> None:
        self.found, self.around, self.request, self.findings = found, around, request, findings
        self.application, self.features = found.application, found.variant.features
        rest = list(found.rest)
        norms = [layer for layer in rest if layer.signature == f"{self.features}^2"]
        #: A ConvNeXt's last norm.
        self.norm = norms[0] if norms and self.application.is_kind_of("ConvNeXt") else None
        #: The other layers with weights.
        self.layers: list[SavedLayer] = []
        #: How many places of the features a Flatten takes.
        self.places = 1
        self.steps: list[HeadLayer] = []
        if request.has(Flag.BASE):
            self._add_pooling(request.pooling)
        elif self._find_layers([layer for layer in rest if layer is not self.norm]):
            self._add_pooling(self._pooling())
            self._add_layers()
        if request.activations and not self.layers and not findings.questions:
            raise UsageError(f"{request} gives an activation, but no layer with weights follows the network")

    @property
    def weighted(self) -> list[SavedLayer]:
        """In the order of the steps."""
        return [self.norm, *self.layers] if self.norm else self.layers

    def _find_layers(self, rest: list[SavedLayer]) -> bool:
        chain = _chained(rest, self.features, self.found.listing.order)
        if chain is not None:
            self.layers = chain
            taken = chain[0].kernel[-2:][0] if chain else self.features
            self.places, spare = divmod(taken, self.features)
            has_convolutions = any(len(layer.kernel) == 4 for layer in chain)
            if self.places and not spare and (self._has_stock_convolutions or not has_convolutions):
                return True
        self.findings.ask(f"The file does not tell how {listed(rest)} is joined to it. {FEATURES_ONLY}", Flag.BASE)
        return False

    @property
    def _has_stock_convolutions(self) -> bool:
        """Whether the head is the top of MobileNet or of MobileNetV3."""
        count = 2 if self.application.is_kind_of("MobileNetV3") else int(self.application.name == "MobileNet")
        ranks = [len(layer.kernel) for layer in self.layers]
        return count > 0 and ranks == [4] * count and (self.found.is_nameless or self._ends_as_stock)

    @property
    def _ends_as_stock(self) -> bool:
        last = self.layers[-1]
        classifier = "fc1000" if self.found.is_first_resnet else self.application.classifier
        return bool(classifier) and last.model == self.found.model and last.is_called(classifier)

    @property
    def _is_stock(self) -> bool:
        """Whether the head is the network's own top, with its softmax."""
        if self._has_stock_convolutions:
            return True
        if len(self.layers) != (3 if self.application.is_kind_of("VGG") else 1):
            return False
        if self.found.is_nameless:
            return bool(self.application.classifier) and self.layers[-1].kernel[-1] == _IMAGENET_CLASSES
        pooling = self.around.gap[0] if self.around.gap else None
        return self._ends_as_stock and (not pooling or not pooling.name or pooling.is_called(self.application.pool))

    def _pooling(self) -> str | None:
        evidence = PoolingEvidence(self.found, self.around, self.layers, self.places)
        if self._has_stock_convolutions:
            return self.request.pooling or evidence.named or "avg"
        return evidence.choose(self.request, self.findings, is_stock=bool(self.layers) and self._is_stock)

    def _add_pooling(self, pooling: str | None) -> None:
        if pooling == "flatten" and self.layers:
            self.steps.append(HeadLayer("Flatten", {"width": self.places * self.features}))
        elif pooling:
            options = {"keepdims": True} if self.layers and self._has_stock_convolutions else {}
            self.steps.append(HeadLayer(_CLASSES[pooling], options))
        if self.norm:
            is_first = self._is_norm_first(pooling)
            norm = HeadLayer("LayerNormalization", {"epsilon": 1e-6, "name": self.norm.own_name or None})
            self.steps.insert(0 if is_first else len(self.steps), norm)

    def _is_norm_first(self, pooling: str | None) -> bool:
        if self.request.has(Flag.NORM_FIRST) or pooling in (None, "flatten"):
            return True
        if self.around.is_norm_first is None and not (self.layers and self._is_stock):
            cause = "the file does not tell whether the pooling comes before the last norm, so this means that it does"
            self.findings.notices.append(f"{cause}; else add `,norm-first`")
        return bool(self.around.is_norm_first)

    def _stock_activation(self, layer: SavedLayer) -> str | None:
        """For a hidden layer of the network's own top."""
        if self._has_stock_convolutions:
            return "relu" if self.application.options.get("minimalistic") else "hard_swish"
        is_own = layer.model == self.found.model and (layer.own_name in ("fc1", "fc2") or self.found.is_nameless)
        return "relu" if self.application.is_kind_of("VGG") and is_own and layer.kernel[-1] == 4096 else None

    def _last_activation(self) -> str:
        last = self.layers[-1]
        if [layer.kind for layer in self.around.end] == ["softmax"] or (self._is_stock and last.kernel[-1] > 1):
            return "softmax"
        cause = f"the file does not record the activation of {listed([last])}, so the model gives its logits"
        self.findings.notices.append(f"{cause}; add `,softmax` or `,sigmoid` to apply one")
        return "linear"

    def _add_layers(self) -> None:
        if not self.layers:
            return
        activations = {layer: self._stock_activation(layer) for layer in self.layers[:-1]}
        unknown = [layer for layer, activation in activations.items() if activation is None]
        stated = self.request.activations
        if unknown and not stated:
            examples = ["linear" if _is_norm(layer) else "relu" for layer in unknown]
            cause = f"The file does not record the activation after {listed(unknown)}"
            self.findings.ask(f"{cause}. Give one for each, where the command has {','.join(examples)}")
            self.findings.activations += examples
            return
        if len(stated) - len(unknown) not in (0, 1):
            wanted = f"one for each of {listed(unknown)}, and may give " if unknown else ""
            raise UsageError(f"{self.request} has {len(stated)} activations; give {wanted}one for the last layer")
        activations |= zip([*unknown, self.layers[-1]], stated, strict=False)
        *hidden, last = self.layers
        for layer in hidden:
            self.steps += _steps_for(layer, activations[layer] or "linear")
        activation = activations.get(last) or self._last_activation()
        if self._has_stock_convolutions:
            self.steps += [*_steps_for(last, "linear"), HeadLayer("Flatten", {"width": last.kernel[-1]})]
            self.steps.append(HeadLayer("Activation", {"activation": activation, "name": "predictions"}))
        else:
            self.steps += _steps_for(last, activation)


def _steps_for(layer: SavedLayer, activation: str) -> list[HeadLayer]:
    name = {"name": layer.own_name or None}
    if _is_norm(layer):
        after = [] if activation == "linear" else [HeadLayer("Activation", {"activation": activation})]
        return [HeadLayer("BatchNormalization", name), *after]
    options = {**name, "use_bias": len(layer.weights) > 1, "activation": activation}
    if len(layer.kernel) == 2:
        return [HeadLayer("Dense", {**options, "units": layer.kernel[-1]})]
    return [HeadLayer("Conv2D", {**options, "filters": layer.kernel[-1], "kernel_size": 1})]
