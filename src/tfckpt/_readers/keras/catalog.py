"""One record for each of Keras's own classes. The records are in `layers`, each above the function that gives its ops.

Many models define an `Attention` or a `LayerNormalization` of their own, and an .h5 file does not say whose class
it names. So a layer counts as Keras's only if its options are those of Keras's class.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from tfckpt._readers.keras.model import KerasLayer
    from tfckpt._readers.keras.releases import Release
    from tfckpt._storage.tensors.regions import Shape

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_COMMON = frozenset({"name", "trainable", "dtype", "batch_input_shape", "seed", "dynamic", "autocast", "rng_type"})
_TRAINING_ONLY = ("_initializer", "_regularizer", "_constraint")


class Masks(Enum):
    """What a layer does with masks. With none of these, it ignores a mask and does not hand it on."""

    KEEPS = auto()  # in every release, its output has the mask of its first input
    MAY_KEEP = auto()  # only in some releases, which its function tells apart
    MAKES = auto()  # its output has a new mask
    JOINS = auto()  # its output's mask is made from those of all its inputs
    OBEYS = auto()  # in Keras 3, its output depends on the mask
    SKIPS_STEPS = auto()  # the values at masked steps make no difference to it
    REMOVES = auto()  # Keras 3 takes the masks off its inputs, for other layers too


class Is(Enum):
    RANDOM = auto()  # in training only, which its ops do not cover
    MODAL = auto()  # its function gives other ops for training
    STEPWISE = auto()  # it works on each step of a sequence by itself
    LAST_AXIS_ONLY = auto()  # it is stepwise, and takes any number of axes before the last
    RECURRENT = auto()
    OPTIONAL = auto()  # its output has its input's shape and meaning, so a model can do without it
    FOR_FLOATS = auto()  # Keras 3 does not always make floats of the integers that it is given
    LOOKUP = auto()  # it has a vocabulary, which is outside the config if it was learned from data
    OP = auto()  # it stands for one call of a function, with the arguments that the author wrote
    NOT_STANDALONE = auto()  # Keras up to 2.3 had no such class, so in its files it is the author's own
    KERAS_3_ONLY = auto()  # those files say whose class they name, so its options need not be listed


class WeightSpec(NamedTuple):
    name: str
    #: The options that repeat the size of an axis, each with that axis.
    sizes: Mapping[str, int] = {}
    #: The option without which the layer has no such weight.
    only_if: str | None = None
    trained: bool = True
    #: Where Keras 3 saves it below the layer's own path, if not as the next `vars/N`.
    place: str | None = None


BIAS = WeightSpec("bias", only_if="use_bias")
AFFINE = [WeightSpec("gamma", only_if="scale"), WeightSpec("beta", only_if="center")]
MOVING = [WeightSpec(name, trained=False) for name in ("moving_mean", "moving_variance")]
CELL_WEIGHTS = [WeightSpec("kernel"), WeightSpec("recurrent_kernel", {"units": 0}), BIAS]


class Options(dict[str, Any]):
    """The options that a config states. Looking up any other gives the class's default, if it has one."""

    def __init__(self, stated: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        super().__init__(stated)
        self.defaults = defaults

    def __missing__(self, name: str) -> Any:
        return self.defaults[name]

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, self.defaults.get(name, default))


@dataclass(eq=False)
class LayerClass:
    """Use it as a decorator on the function that gives the layer's ops, or call `register` if there is none.

    That function takes a `LayerBuilder` and then the arguments of the layer's call. It gives a value, or lists of them.
    Several names in one string have spaces between them. Classes and options go by their Keras 2 names.
    """

    #: `ConvND` stands for `Conv1D`, `Conv2D` and `Conv3D`.
    names: str
    #: Those of all releases. Every release saves those that end in "!". A default follows "=", in JSON.
    options: str = ""
    #: Members of `Masks` and of `Is`.
    traits: Collection[Enum] = ()
    #: In the order that they are saved. A function takes the options.
    weights: Sequence[WeightSpec] | Callable[[Mapping[str, Any]], Sequence[WeightSpec]] = ()
    #: Gives the options that follow from the weights' shapes in some other way than `WeightSpec.sizes` can say.
    sizes: Callable[[Options, Mapping[str, Shape]], Iterable[tuple[str, Any]]] | None = None
    #: The options that hold a layer, or a list of layers.
    holds: str = ""
    #: Other names that a file may have for the class, and those that count only in Keras 1.
    aliases: str = ""
    keras_1: str = ""
    #: Keras 3's name and module for the class, and its name for each option that it renamed.
    keras_3: str | None = None
    module: str = "keras.layers"
    renamed: Mapping[str, str] = field(default_factory=dict)
    #: More options, which Keras 3 lacks. Each changes nothing, or is translated by a rule in `_export/keras`.
    retired: str = ""
    #: More options, which early releases of Keras 3 lack. Those that begin with one of these names go with it.
    recent: str = ""
    #: These make up for what a release saves wrongly or leaves out, in the options and in the layers that it holds.
    amend: Callable[[dict[str, Any], Release], None] | None = None
    amend_held: Callable[[KerasLayer], None] | None = None
    translate: Callable[..., Any] | None = None

    def __call__(self, function: FunctionT) -> FunctionT:
        self.translate = function
        self.register()
        return function

    def register(self) -> None:
        kinds = class_names(self.names)
        CLASSES.update(dict.fromkeys(kinds, self))
        HOLDING_OPTIONS.update(self.holds.split())
        ALIASES.update(dict.fromkeys(self.aliases.split(), kinds[0]))
        for name in self.keras_1.split():  # of a family, it means the class that also ends in 2D, say
            KERAS_1_NAMES[name] = next((kind for kind in kinds if name[-2:] in kind), kinds[0])

    @cached_property
    def _words(self) -> list[str]:
        return f"{self.options} {self.retired} {self.recent}".split()

    @cached_property
    def option_names(self) -> frozenset[str]:
        return frozenset(word.partition("=")[0].removesuffix("!") for word in self._words)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return defaults_in(self._words)

    def kept_in_keras_3(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Without the retired options, and those that hold layers."""
        left_out = {word.partition("=")[0] for word in f"{self.retired} {self.holds}".split()}
        return {name: value for name, value in options.items() if name not in left_out}

    def fits(self, options: Mapping[str, Any], release: Release) -> bool:
        """Whether a layer that has this class's name is of this class."""
        if Is.KERAS_3_ONLY in self.traits:
            return release.major == 3
        if Is.NOT_STANDALONE in self.traits and release.standalone and not release.javascript:
            return False
        foreign = [name for name in options.keys() - self.option_names - _COMMON if options[name]]
        has_required = all(word[:-1] in options for word in self._words if word.endswith("!"))
        return has_required and all(name.endswith(_TRAINING_ONLY) for name in foreign)

    def weights_for(self, stated: Mapping[str, Any]) -> list[WeightSpec]:
        """Those of a layer with these options."""
        options = {**self.defaults, **stated}
        listed = self.weights(options) if callable(self.weights) else self.weights
        return [weight for weight in listed if weight.only_if is None or options.get(weight.only_if)]

    def places(self, options: Mapping[str, Any]) -> dict[str, str]:
        """The path of each weight below that of its layer, in a .keras file."""
        numbers = count()
        return {weight.name: weight.place or f"vars/{next(numbers)}" for weight in self.weights_for(options)}


CLASSES: dict[str, LayerClass] = {}
ALIASES: dict[str, str] = {}
KERAS_1_NAMES: dict[str, str] = {}
HOLDING_OPTIONS: set[str] = set()
#: The record of every class that the model's author wrote, or that tfckpt does not know.
OWN_CODE = LayerClass("")


def class_names(names: str) -> list[str]:
    return list(dict.fromkeys(name.replace("ND", f"{rank}D") for name in names.split() for rank in (1, 2, 3)))


def defaults_in(words: Iterable[str]) -> dict[str, Any]:
    """From words such as `axis=-1`."""
    pairs = (word.partition("=") for word in words)
    return {name: json.loads(default) for name, _, default in pairs if default}
