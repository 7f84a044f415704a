"""Where the releases of Keras 1 and 2 compute different numbers from the same config, and which one saved a file.

Keras was a package of its own up to 2.3, and part of TensorFlow from 1.4. Several TensorFlows state the same version
for their Keras, so a file may leave a choice. Keras 3 always states its own version, which the layers compare directly.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class ReleaseChange(NamedTuple):
    """The first releases that do something."""

    #: None if standalone Keras never did.
    standalone: tuple[int, ...] | None
    tensorflow: tuple[int, int]
    #: Follows "TensorFlow X changed" in a sentence.
    subject: str


SEPARABLE_DILATES = ReleaseChange((2, 0, 9), (1, 4), "whether a separable convolution obeys its dilation")
STEPS_GET_MASKS = ReleaseChange((2, 2), (1, 10), "how TimeDistributed treats a mask")
STATES_IN_CELL_ORDER = ReleaseChange((2, 2, 3), (1, 11), "the order of stacked cells' states")
AVERAGE_SKIPS_MASKED = ReleaseChange((2, 2, 3), (1, 13), "whether an average leaves masked steps out")
TRANSPOSED_DILATES = ReleaseChange((2, 2, 3), (1, 13), "whether a transposed convolution obeys its dilation")
MASKED_STEP_REPEATS_OUTPUT = ReleaseChange((2, 2, 5), (1, 13), "what a recurrent layer gives at a masked step")
BIDIRECTIONAL_GIVES_ZEROS = ReleaseChange(None, (1, 13), "what Bidirectional gives at a masked step")
DOT_HAS_ONE_BATCH_AXIS = ReleaseChange((2, 2, 5), (2, 0), "the dot product of tensors with more than three axes")
FROZEN_NORM_INFERS = ReleaseChange(None, (2, 0), "whether a frozen batch norm obeys training=True")
LAMBDA_KEEPS_MASK = ReleaseChange(None, (2, 0), "whether a Lambda that gives back its input hands its mask on")
SOFTMAX_OBEYS_MASK = ReleaseChange(None, (2, 4), "whether Softmax obeys a mask")
RELU_KEEPS_MASK = ReleaseChange((2, 2), (2, 5), "whether ReLU hands a mask on")

SAVE_AGAIN = "load the model in the release that trained it, and export a SavedModel of it to ONNX or PyTorch"

_TENSORFLOWS = (*((1, minor) for minor in range(4, 16)), *((2, minor) for minor in range(22)))
#: The TensorFlows that state each version. From 2.5, the two numbers are the same.
_STATED_BY = {
    **dict.fromkeys([(2, 0, 8), (2, 1, 2), (2, 1, 3), (2, 1, 4), (2, 1, 5)], _TENSORFLOWS[:5]),
    (2, 1, 6): ((1, 9), (1, 10), (1, 11), (1, 12)),
    (2, 2, 4): ((1, 13), (1, 14), (1, 15), (2, 0), (2, 1)),
    (2, 3, 0): ((2, 2),),
    (2, 4, 0): ((2, 3), (2, 4)),
}


class Release(NamedTuple):
    """The Keras that saved a model."""

    #: The first three numbers that the file states.
    version: tuple[int, int, int]
    #: Keras up to 2.3, from before it was part of TensorFlow.
    standalone: bool = False
    #: Theano flips a convolution's kernel, and pads differently.
    theano: bool = False
    #: The TensorFlows that it may have been part of, oldest first. Empty if `version` is the only choice.
    tensorflows: tuple[tuple[int, int], ...] = ()
    #: TensorFlow.js, whose layers were ported from standalone Keras. It has gained some newer classes since.
    javascript: bool = False

    @staticmethod
    def parse(version: str, backend: str) -> Release:
        if version.startswith("tfjs-layers"):
            return Release((2, 2, 2), standalone=True, javascript=True)
        found = re.match(r"(\d{1,4})\.(\d{1,4})\.?(\d{0,4})", version)
        if found is None:
            return Release((2, 4, 0), False, backend == "theano", _TENSORFLOWS)
        number = (int(found[1]), int(found[2]), int(found[3] or 0))
        standalone = number < (2, 4) and "-tf" not in version
        return Release(number, standalone, backend == "theano", () if standalone else _STATED_BY.get(number, ()))

    @property
    def major(self) -> int:
        return min(max(self.version[0], 1), 3)

    def has(self, change: ReleaseChange) -> bool | None:
        """None if the file may be from before the change or from after it."""
        if self.standalone:
            return change.standalone is not None and self.version >= change.standalone
        answers = {own >= change.tensorflow for own in self.tensorflows or [self.version[:2]]}
        return answers.pop() if len(answers) == 1 else None

    def may_be(self, *tensorflows: tuple[int, int]) -> bool:
        return any(own in tensorflows for own in self.tensorflows)

    def only(self, *tensorflows: tuple[int, int]) -> Release:
        """With the choice narrowed to these. A clue that contradicts the stated version is ignored."""
        narrowed = tuple(own for own in self.tensorflows if own in tensorflows)
        return self._replace(tensorflows=narrowed or self.tensorflows)

    def doubt(self, change: ReleaseChange) -> str:
        """Why a layer is refused, to follow its name."""
        oldest, newest = (f"{major}.{minor}" for major, minor in (self.tensorflows[0], self.tensorflows[-1]))
        changed = ".".join(map(str, change.tensorflow))
        cause = f"may be from any TensorFlow from {oldest} to {newest}, and {changed} changed {change.subject}"
        return f"{cause}; {SAVE_AGAIN}"
