"""How to build the graph for a network that was recognised, and what the user is told about it."""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto

from tfckpt._lazy import np
from tfckpt._model.applications.findings import Findings, listed
from tfckpt._model.applications.head import Head
from tfckpt._model.applications.recognise import Recognised
from tfckpt._model.applications.request import Flag, GraphRequest
from tfckpt._model.applications.saved import Order
from tfckpt._model.applications.surroundings import surroundings_of
from tfckpt._model.checkpoint import Contents
from tfckpt.errors import UnsupportedError, UsageError

#: What Keras's ImageNet files for EfficientNet hold as the pictures' variance. It is really their deviation.
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
#: The first release of Keras that lays each of these out as it is now. Earlier ones pad or pool elsewhere.
_LAID_OUT_SINCE = {
    **dict.fromkeys(("MobileNet", "MobileNetV2", "ResNet50", "NASNetMobile", "NASNetLarge"), (2, 2, 3)),
    **dict.fromkeys(("DenseNet121", "DenseNet169", "DenseNet201"), (2, 2, 3)),
    **dict.fromkeys(("MobileNetV3Small", "MobileNetV3Large"), (2, 8, 0)),
}
_PREPROCESSING = ("MobileNetV3", "EfficientNetV2", "ConvNeXt", "RegNet", "ResNetRS")
#: These pad a size that is odd otherwise than one that is even, and take an unknown size for even.
_PADDING_BY_SIZE = ("MobileNetV2", "MobileNetV3", "EfficientNetB")


class Patch(Enum):
    """A way in which the network differs from what `weights=None` builds."""

    #: Pad as Keras does when it is given the size, whatever that is.
    PAD_FOR_EACH_SIZE = auto()
    #: The same for NASNet, which Keras can build only for a size.
    FREE_NASNET = auto()
    #: MobileNets up to TensorFlow 2.3 pad their input with a layer.
    PAD_INPUT = auto()
    #: EfficientNet with `weights="imagenet"`, from TensorFlow 2.9.
    SCALE_TWICE = auto()
    FIRST_RESNET = auto()


class BuildPlan:
    def __init__(self, contents: Contents, found: Recognised, request: GraphRequest) -> None:
        self.contents, self.found, self.request = contents, found, request
        self.application, self.release = found.application, found.listing.release
        self.findings, self.around = Findings(), surroundings_of(found)
        #: The arguments of the network's function.
        self.options = dict(found.variant.options)
        self.patches: set[Patch] = set()
        self._check_layout()
        self._check_front()
        self.head = Head(found, self.around, request, self.findings)
        #: The height and the width of the input. None leaves them free.
        self.size = request.size or self._size()
        if self.application.is_kind_of(*_PREPROCESSING):
            self._choose_preprocessing()
        if self.application.is_kind_of("EfficientNetB") and self._is_scaled_twice():
            self.patches.add(Patch.SCALE_TWICE)
        self._choose_padding()

    @property
    def completed(self) -> GraphRequest:
        """With the words that answer the questions."""
        flags = self.findings.flags
        activations = [] if Flag.BASE in flags else self.findings.activations
        return replace(self.request, words=(*self.request.words, *dict.fromkeys(flags), *activations))

    def _saved_before(self, *version: int) -> bool:
        return self.release is not None and self.release.version < version

    def _check_layout(self) -> None:
        found, name = self.found, self.application.name
        if self.release and self.release.theano:
            raise UnsupportedError("was saved with Theano, which flips each kernel", file=self.contents.origin)
        is_other = self._saved_before(*_LAID_OUT_SINCE.get(name, (0,)))
        is_other |= self.around.has_lead is False and not self.application.is_kind_of(*_PREPROCESSING)
        if found.is_first_resnet:
            self.patches.add(Patch.FIRST_RESNET)
            is_nested = found.model in found.listing.hidden and self.release is not None
            is_other |= not is_nested and not any(layer.kind == "pool1_pad" for layer in found.listing.layers)
        if is_other and not self.request.has(Flag.CURRENT):
            self.findings.ask(
                f"The file may be from a Keras whose {name} pads, pools or scales otherwise. `current` says that "
                "the weights are meant for the network as it is now, as Keras's own ImageNet files are",
                Flag.CURRENT,
            )
        if self.around.is_cut_short and not (self.request.has(Flag.BASE) or self.request.has(Flag.CURRENT) or is_other):
            self.findings.ask("The model lacks the network's last layers. `base` gives the whole network", Flag.BASE)

    @property
    def _is_prepared(self) -> bool:
        return self.request.has(Flag.BASE) or self.request.has(Flag.PREPARED)

    def _ask_to_prepare(self, layers: str) -> None:
        if not self._is_prepared:
            cause = f"The file does not tell what {layers} does before it"
            advice = "`prepared` leaves that out, so you have to do the same to the input yourself"
            self.findings.ask(f"{cause}. {advice}", Flag.PREPARED)

    def _check_front(self) -> None:
        if self._is_prepared:
            return
        order = self.found.listing.order
        if front := [layer for layer in self.around.front if not layer.kernel]:
            self._ask_to_prepare(listed(front))
        elif self.around.has_unsure_input:
            self.findings.notices.append("one unnamed layer comes before the network, and is taken for the input")
        elif order is Order.UNKNOWN or (order is Order.BY_CLASS and self.found.is_nested):
            cause = "steps before the network, such as `preprocess_input`, may leave no trace in this file"
            self.findings.notices.append(f"{cause}, so the model starts with the network")

    def _size(self) -> tuple[int, int] | None:
        size, places = self.application.size, self.head.places
        if self.request.has(Flag.ANY_SIZE) and self.application.is_kind_of("NASNet"):
            raise UsageError(f"{self.request}: Keras builds NASNet for one size only")
        is_flattened = any(step.kind == "Flatten" for step in self.head.steps)
        if places == self.application.side**2 or (self.application.is_kind_of("NASNet") and is_flattened):
            self.findings.notices.append(f"the input is {size}x{size}; for another size add it, such as `,{size - 8}`")
            return size, size
        if places > 1:
            cause = f"the file does not record the input's size, but only one that gives {places} places fits the head"
            self.findings.notices.append(f"{cause}; to fix the size add it, such as `,150`")
        return None

    def _choose_preprocessing(self) -> None:
        is_without = self.request.has(Flag.NO_PREPROCESSING) or self.around.has_lead is False
        self.options["include_preprocessing"] = not is_without
        if self.around.has_lead is None and not is_without:
            cause = "the file does not tell whether the network scales its input, so this means that it does"
            self.findings.notices.append(f"{cause}; else add `,no-preprocessing`")

    def _is_scaled_twice(self) -> bool:
        if self.request.has(Flag.IMAGENET) or self.request.has(Flag.NO_IMAGENET):
            return self.request.has(Flag.IMAGENET)
        is_unplaced = self.found.listing.order is Order.BY_CLASS and not self.found.is_nested
        if self.around.has_extra_lead and is_unplaced and not self._began_with_imagenet():
            self._ask_to_prepare("a second scaling")  # it may just as well come before the network
            return False
        if self.around.has_extra_lead is not None:
            return self.around.has_extra_lead
        if not self._saved_before(2, 9) and self._began_with_imagenet():
            self.findings.ask(
                'If it was built with weights="imagenet" in TensorFlow 2.9 or later, it scales its input twice, and '
                "the file does not tell. If it was not, give `no-imagenet` where the command has `imagenet`",
                Flag.IMAGENET,
            )
        return False

    def _began_with_imagenet(self) -> bool:
        """Training leaves the pictures' statistics alone."""
        keys = [key for layer in self.found.base for key, shape in layer.weights.items() if shape == (3,)]
        return any(np.allclose(self.contents.data[key].load(), IMAGENET_DEVIATION, atol=1e-3) for key in keys)

    def _choose_padding(self) -> None:
        name, is_free = self.application.name, self.request.has(Flag.ANY_SIZE)
        if (name == "MobileNet" or (name == "MobileNetV2" and is_free)) and self._has_padded_input():
            self.patches.add(Patch.PAD_INPUT)
        if self.application.is_kind_of("NASNet") and not self.size:
            self.patches.add(Patch.FREE_NASNET)
        if self.application.is_kind_of(*_PADDING_BY_SIZE) and not (self.size or is_free):
            self.patches.add(Patch.PAD_FOR_EACH_SIZE)
            self.findings.notices.append(
                "it pads as if built for the size that it is fed. If it was built with no size, and yours is not a "
                "multiple of 32, add `,any-size`"
            )

    def _has_padded_input(self) -> bool:
        """It matters only for a size that is odd."""
        if self.request.has(Flag.CURRENT):
            return False
        if self.around.has_extra_lead is not None:
            return self.around.has_extra_lead
        if self.release is None and not self.contents.objects and not self.contents.format.startswith("keras"):
            self.findings.notices.append("an input of an odd size is padded as in TensorFlow 1; else add `,current`")
            return True
        return self._saved_before(2, 4)
