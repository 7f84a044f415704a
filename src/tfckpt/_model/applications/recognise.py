"""Which network of keras.applications a file has the weights of. The shapes find it, and the names confirm it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt._analysis.weight_names import is_counted
from tfckpt._model.applications.mobilenets import ALPHAS, SCALED
from tfckpt._model.applications.saved import Order, SavedLayer, SavedLayers
from tfckpt._model.applications.table import CHANNELS, Application, applications

_MOST_CHANNELS = 32
_MULTIPLIERS = range(1, 9)
_FEWEST_DEPTHWISE = 11  # in a MobileNet


class Variant(NamedTuple):
    """A network for one width and one kind of picture."""

    #: The arguments of its function.
    options: Mapping[str, Any]
    channels: int
    features: int
    #: How many layers have each signature.
    layers: Counter[str]


@dataclass(frozen=True)
class Recognised:
    application: Application
    variant: Variant
    listing: SavedLayers

    @cached_property
    def model(self) -> Hashable:
        """The model that holds the network's layers."""
        alike = (layer for layer in self.listing.weighted if layer.signature in self.variant.layers)
        return Counter(layer.model for layer in alike).most_common(1)[0][0]

    @cached_property
    def base(self) -> list[SavedLayer]:
        """The network's layers with weights. Where a head has a look-alike, that is the later or the unnamed one."""
        wanted, chosen = self.variant.layers.copy(), set()
        for layer in sorted(self.listing.weighted, key=lambda own: (own.model != self.model, is_counted(own.own_name))):
            if wanted[layer.signature]:
                wanted[layer.signature] -= 1
                chosen.add(layer)
        return [layer for layer in self.listing.weighted if layer in chosen]

    @cached_property
    def rest(self) -> list[SavedLayer]:
        base = set(self.base)
        return [layer for layer in self.listing.weighted if layer not in base]

    @property
    def is_nested(self) -> bool:
        """Whether the network is a layer of another model."""
        own_models = {layer.model for layer in self.base}
        return any(layer.model not in own_models for layer in self.listing.layers)

    @property
    def is_nameless(self) -> bool:
        return not any(layer.name for layer in self.base)

    @cached_property
    def has_its_names(self) -> bool:
        lacking = [name for name in self.application.names if not any(layer.is_called(name) for layer in self.base)]
        return len(lacking) <= self.application.is_kind_of("ResNetRS")  # its stem's name has a counter within

    @property
    def is_first_resnet(self) -> bool:
        """Keras had another ResNet50 before it had the whole family."""
        return self.application.name == "ResNet50" and any(layer.is_called("res2a_branch1") for layer in self.base)

    @property
    def may_be_keras(self) -> bool:
        """Keras loads its own files by order, and some of its ImageNet files have other names than its code gives."""
        if any(key.endswith("/weights") for layer in self.base for key in layer.weights):
            return False  # slim names MobileNetV3's layers as Keras does, but not their kernels
        if self.has_its_names or self.is_first_resnet:
            return True
        has_more_convolutions = any(len(layer.kernel) == 4 and layer.kernel[0] > 1 for layer in self.rest)
        return self.listing.order is not Order.UNKNOWN and not has_more_convolutions

    @property
    def has_more_blocks(self) -> bool:
        """Whether there are more convolutions like the network's own, in the midst of it."""
        if self.listing.order is Order.UNKNOWN:
            return False
        is_by_class = self.listing.order is Order.BY_CLASS
        places = {layer: place for place, layer in enumerate(self.listing.weighted)}
        last = {(layer.model, is_by_class and layer.kind): places[layer] for layer in self.base}
        alike = (layer for layer in self.rest if len(layer.kernel) == 4 and layer.signature in self.variant.layers)
        return any(places[layer] < last.get((layer.model, is_by_class and layer.kind), 0) for layer in alike)


def recognise(listing: SavedLayers) -> Recognised | None:
    """The network whose shapes the file has. ResNet101 has all of ResNet50's, so the largest counts."""
    shapes = _Shapes(listing.weighted)
    fitting = (Recognised(each, variant, listing) for each in applications() if (variant := shapes.variant_of(each)))
    found = max(fitting, key=lambda found: found.variant.layers.total(), default=None)
    return None if found is None or found.has_more_blocks else found


class _Shapes:
    def __init__(self, layers: list[SavedLayer]) -> None:
        self.signatures = Counter(layer.signature for layer in layers)
        self.kernels = {layer.kernel for layer in layers}
        wide = [layer.kernel for layer in layers if len(layer.kernel) == 4 and layer.kernel[0] > 1]
        read = {kernel[2] for kernel in wide if kernel[2] <= _MOST_CHANNELS and kernel[3] > 1}
        #: How many channels the picture may have. The fewest are likeliest to be the picture's.
        self.channels = sorted(read, key=lambda channels: (channels != 3, channels))
        last_sizes = Counter(kernel[3] for kernel in wide)
        self.multipliers = [number for number in _MULTIPLIERS if last_sizes[number] >= _FEWEST_DEPTHWISE]

    def variant_of(self, application: Application) -> Variant | None:
        variants_for = self._scaled if application.name in SCALED else _listed
        variants = (variant for channels in self.channels for variant in variants_for(application, channels))
        return next((variant for variant in variants if variant.layers <= self.signatures), None)

    def _scaled(self, application: Application, channels: int) -> Iterator[Variant]:
        """Those whose kernels the file has."""
        kernels_of = SCALED[application.name]
        for multiplier in self.multipliers:
            options = dict(application.options)
            if application.name == "MobileNet":
                options["depth_multiplier"] = multiplier
            for alpha in ALPHAS:
                if all(kernel in self.kernels for kernel, _ in kernels_of(channels, alpha, **options)):
                    kernels = list(kernels_of(channels, alpha, **options))
                    layers = Counter(text for kernel, kind in kernels for text in kind.signatures(kernel))
                    yield Variant({**options, "alpha": alpha}, channels, kernels[-1][0][3], layers)
                    break


def _listed(application: Application, channels: int) -> Iterator[Variant]:
    layers: Counter[str] = Counter()
    for text, count in application.layers.items():
        layers[text.replace(CHANNELS, str(channels))] += count
    yield Variant(application.options, channels, application.features, layers)
