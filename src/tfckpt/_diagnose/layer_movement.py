"""How far each layer's weights moved between two checkpoints."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tfckpt._analysis.record import Record
from tfckpt._diagnose.distance import Gap
from tfckpt._edit.weight_names import STATISTICS
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX


@dataclass(frozen=True)
class LayerMovement(Record):
    #: The scope of its weights, or a weight's own name where it has no scope.
    name: str
    #: The keys of its weights, without batch-norm statistics, and those of them that never changed.
    tensors: tuple[str, ...]
    unmoved: tuple[str, ...]
    #: The L2 norm of the change, and that as a part of the larger of the norms before and after.
    distance: float
    relative: float
    #: How many values became NaN or infinite, or ceased to be. They are left out of the norms.
    nonfinite: int


def weights_by_layer(contents: Contents, keys: Iterable[str]) -> dict[str, list[str]]:
    """The learned weights among the keys, by scope."""
    learned = {}
    for key in keys:
        binding = contents.binding(key)
        if binding.role == "weight" and contents.data[key].dtype.kind in ("float", "complex"):
            learned[key] = binding.variable or ""
    # TF2 variables often share a name such as `kernel`. The object path then tells the layers apart.
    named = len(set(learned.values())) == len(learned)
    layers: dict[str, list[str]] = {}
    for key, variable in learned.items():
        name = variable if named and "/" in variable else key.removesuffix(VALUE_SUFFIX)
        if not (variable or name).endswith(STATISTICS):
            layers.setdefault(name.rpartition("/")[0] or name, []).append(key)
    return layers


def _movement(name: str, keys: Sequence[str], gaps: Mapping[str, Gap], moved: set[str]) -> LayerMovement:
    before, after, distance = (math.hypot(*norms) for norms in zip(*(gaps[key].norms for key in keys), strict=True))
    relative = distance / max(before, after) if distance else 0.0
    unmoved = tuple(key for key in keys if key not in moved)
    return LayerMovement(name, tuple(keys), unmoved, distance, relative, sum(gaps[key].nonfinite for key in keys))


def ranked(layers: Mapping[str, Sequence[str]], gaps: Mapping[str, Gap], moved: set[str]) -> list[LayerMovement]:
    """Those with NaN or Inf first, and then by how far they moved."""
    movements = [_movement(name, keys, gaps, moved) for name, keys in layers.items()]
    return sorted(movements, key=lambda layer: (not layer.nonfinite, -layer.relative))
