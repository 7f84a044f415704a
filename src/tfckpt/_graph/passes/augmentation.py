"""Finding Keras 3's augmentation layers in a graph. `model.export()` leaves them on, as they are in training.

Such a layer is a scope with its class's name, which advances a seed, takes one tensor and gives one. For inference it
gives what it takes. RandomCrop does not, so it is not among them.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, variable_behind
from tfckpt._graph.walks import grouped

_LAYER = re.compile(
    r"(?:^|/)(?:rand_augment|random_(?:brightness|color_degeneration|color_jitter|contrast|elastic_transform|erasing|"
    r"flip|gaussian_blur|grayscale|hue|invert|perspective|posterization|rotation|saturation|sharpness|shear|"
    r"translation|zoom))(?:_\d+)?(?=/)"
)


class Augmentation(NamedTuple):
    input: Value
    output: Value
    randoms: list[Node]
    #: The ops that advance its seeds.
    updates: list[Node]


def advances_seed(node: Node) -> bool:
    variable = variable_behind(node.inputs[0]) if has(node, Trait.ASSIGNS) and node.inputs else None
    return variable is not None and "seed_generator_state" in variable.name


def find_augmentations(nodes: Collection[Node]) -> list[Augmentation]:
    if not any(map(advances_seed, nodes)):
        return []
    among, found = set(nodes), []
    for own in grouped(nodes, lambda node: [node.name[: m.end()]] if (m := _LAYER.search(node.name)) else []).values():
        inside = set(own)
        taken = {value for node in own for value in node.inputs if value.node not in inside and value.kind == "float"}
        made = (value for node in own for value in node.outputs)
        given = [value for value in made if any(node in among and node not in inside for node, _ in value.uses)]
        updates = list(filter(advances_seed, own))
        if updates and len(taken) == len(given) == 1 and (x := taken.pop()).dtype == given[0].dtype:
            found.append(Augmentation(x, given[0], [node for node in own if has(node, Trait.RANDOM)], updates))
    return found
