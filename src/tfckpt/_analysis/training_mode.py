"""Whether a graph is in training mode, and which of its inputs switch that on and off."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from tfckpt._analysis.parts import PRODUCT_OP, type_of
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import Graph, Node, Value, inner_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.augmentation import find_augmentations
from tfckpt._graph.passes.batch_statistics import BatchNorm, find_batch_norms, find_range_updates
from tfckpt._graph.passes.dropout import Dropout, Mask, Noise, find_dropouts, find_masks, find_noise, has_own_dropout
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.patterns import SELECTS
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array, np

_SWITCH_NAME = re.compile(
    r"(?i)(?:^|/)(?:\w*_)?(?:is_?)?(?:train(?:ing)?|learning_phase)(?:_(?:phase|mode|flag|\d+))*$"
)
#: Random ops in such scopes are for training, whatever their form.
_DROPPING_NAME = re.compile(r"(?i)drop_?(out|connect|path|block)|zone_?out|stochastic_?depth")
_AUGMENTING_NAME = re.compile(
    r"(?i)(?:^|[/_])rand(?:om)?_?(?:flip|crop|rotat|zoom|transl|shear|height|width|contrast|bright|hue|satur|augment)"
)
_NOISE_LAYER_NAME = re.compile(r"(?i)gaussian_?noise")
#: Each one that is tried costs two walks through the graph.
_MOST_SWITCHES = 32


class Training(NamedTuple):
    """What some results go through that belongs to training."""

    #: Each with its rate, or with None if that is not known. A noise layer counts as dropout with a rate of 1.
    dropouts: dict[Node, float | None]
    batch_norms: list[BatchNorm]
    #: The random ops of what is like dropout, but has no form that can be taken out.
    unremovable: list[Node]

    @property
    def nodes(self) -> set[Node]:
        return {*self.dropouts, *(found.value.node for found in self.batch_norms), *self.unremovable}


def _is_input(value: Value) -> bool:
    return has(value.node, Trait.PLACEHOLDER) or value.node.op == "PlaceholderWithDefault"


def _may_switch(value: Value) -> bool:
    kind, shape = type_of(value)
    # A step counter may turn dropout on after a while, but it is no switch.
    is_settable = _is_input(value) or (has(value.node, Trait.VARIABLE) and kind == "bool")
    return is_settable and kind != "string" and not shape


def _is_named_switch(value: Value) -> bool:
    return type_of(value)[0] == "bool" and bool(_SWITCH_NAME.search(value.node.name))


def _is_layer(noise: Noise) -> bool:
    """Noise that is added may also be part of the model, such as an agent's exploration. There the name decides."""
    return not noise.is_added or bool(_NOISE_LAYER_NAME.search(noise.random.name))


class TrainingMode:
    def __init__(self, graph: Graph, among: Collection[Node] | None = None) -> None:
        """`among` limits the search to these nodes of the top level, and their bodies."""
        self.graph, self.decisions = graph, Decisions(graph)
        top = [node for node in graph.nodes.values() if among is None or node in among]
        self.nodes = [*top, *inner_nodes(top)]
        self._constants = Scalars(self.decisions, {})
        self.random = [node for node in self.nodes if has(node, Trait.RANDOM)]
        self.batch_norms = find_batch_norms(self.decisions, self.nodes)
        self.cudnn = [node for node in self.nodes if has_own_dropout(node)]
        self.range_updates = find_range_updates(self.nodes)
        self.dropouts: list[Dropout] = find_dropouts(self.nodes, self._constants)
        noises = find_noise(self.nodes, self._constants)
        self.noise_layers = list(filter(_is_layer, noises))
        self.augmentations = find_augmentations(self.nodes) if self.random else []
        self.noise_layers += (Noise(x, y, random, ()) for x, y, own, _ in self.augmentations for random in own)
        self._other_noises = [noise for noise in noises if not _is_layer(noise)]
        taken = {found.mask.noise for found in self.dropouts}
        #: The masks that belong to no dropout of a known form, such as those of sparse and alpha dropout.
        self._other_masks = [mask for mask in find_masks(self.nodes, self._constants) if mask.noise not in taken]

    @property
    def is_possible(self) -> bool:
        return bool(self.random or self.batch_norms or self.cudnn)

    # ---- What is on

    def _drawn_for(self, masks: Iterable[Mask]) -> set[Node]:
        """The random ops behind the masks."""
        values = self._constants.feeding(mask.noise for mask in masks)
        return {value.node for value in values if has(value.node, Trait.RANDOM)}

    @cached_property
    def _removable(self) -> set[Node]:
        """The random ops that go when the dropouts and the noise layers are taken out."""
        return self._drawn_for(found.mask for found in self.dropouts) | {noise.random for noise in self.noise_layers}

    def _enters_layer(self, noise: Noise) -> bool:
        nodes, start = set(self.nodes), noise.output.node
        holders = (node for node in nodes if start.graph in node.bodies)  # the cond that it lies in
        later = reach([start, *holders], lambda node: nodes.intersection(node.users))
        return any(PRODUCT_OP.fullmatch(node.op) for node in later)

    def _is_fed(self, mask: Mask) -> bool:
        """Whoever feeds its rate chooses how much is dropped."""
        return any(map(_is_input, self.decisions.origins(mask.share)))

    def _unremovable(self, values: set[Value], scalars: Scalars) -> list[Node]:
        found, harmless = set[Node](), set(self._removable)
        for mask in (mask for mask in self._other_masks if mask.noise in values and mask.random not in self._removable):
            rate = mask.rate(scalars)
            if rate is not None and 0 < rate < 1:
                found |= self._drawn_for([mask])
            elif rate is not None or self._is_fed(mask):
                harmless |= self._drawn_for([mask])
        for noise in (noise for noise in self._other_noises if noise.random not in self._removable):
            if noise.output in values and all(map(scalars.of, noise.sizes)) and self._enters_layer(noise):
                found.add(noise.random)
        named = (node for node in self.random if node not in harmless and _DROPPING_NAME.search(node.name))
        augmenting = (
            node for node in self.random if node not in self._removable and _AUGMENTING_NAME.search(node.name)
        )
        found.update(node for node in (*named, *augmenting) if not values.isdisjoint(node.outputs))
        return [node for node in self.random if node in found]

    def in_effect(self, results: Iterable[Value], given: Mapping[Value, Array | None], defaults: bool) -> Training:
        """The arguments are those of `Scalars`. A cond whose predicate is not known may go either way."""
        scalars = Scalars(self.decisions, given, defaults)
        values = scalars.feeding(results).difference(given) if self.is_possible else set()
        rates = {found.output.node: found.rate(scalars) for found in self.dropouts if found.output in values}
        rates |= {node: node.attrs["dropout"] for node in self.cudnn if not values.isdisjoint(node.outputs)}
        rates |= {noise.output.node: 1 for noise in self.noise_layers if noise.output in values}
        dropouts = {node: rate for node, rate in rates.items() if rate != 0}
        batch_norms = [found for found in self.batch_norms if found.value in values]
        return Training(dropouts, batch_norms, self._unremovable(values, scalars))

    def without_effect(self, scalars: Scalars) -> set[Node]:
        """The random ops behind the masks that keep all or nothing, whatever is drawn."""
        return self._drawn_for(mask for mask in self._other_masks if mask.rate(scalars) in (0, 1))

    def other_noise(self, results: Iterable[Value], given: Mapping[Value, Array | None]) -> list[Node]:
        """The random ops that make the results random, and that belong to no dropout of a known form."""
        if self._removable.issuperset(self.random):
            return []
        scalars = Scalars(self.decisions, given, defaults=True)
        values = scalars.feeding(results).difference(given)
        idle = self._removable | self.without_effect(scalars)
        return [node for node in self.random if node not in idle and not values.isdisjoint(node.outputs)]

    # ---- What switches it

    @cached_property
    def _decided_by(self) -> dict[Value, list[Value]]:
        """For each scalar input, the results of the conds whose predicates depend on it."""
        nodes = [node for node in self.nodes if node.op.endswith(("Merge", "If", *SELECTS))]
        backward = backward_nodes(self.graph) if nodes else set()
        by_predicate: dict[Value, list[Value]] = {}
        for value in (value for node in nodes if node not in backward for value in node.outputs):
            if choice := self.decisions.choice(value):
                by_predicate.setdefault(choice[0], []).append(value)
        decided: dict[Value, list[Value]] = {}
        for predicate, results in by_predicate.items():
            for origin in filter(_may_switch, self.decisions.origins(predicate)):
                decided.setdefault(origin, []).extend(results)
        return decided

    def _amounts(self) -> Iterator[tuple[Node, Value]]:
        """Each node that `Training` may list, with each value that sets how much it drops or adds."""
        for found in self.dropouts:
            yield from ((found.output.node, found.mask.share), (found.output.node, found.mask.noise))
        for mask in self._other_masks:
            yield from ((node, mask.share) for node in self._drawn_for([mask]))
        yield from ((noise.output.node, size) for noise in self.noise_layers for size in noise.sizes)
        yield from ((noise.random, size) for noise in self._other_noises for size in noise.sizes)

    def affected_by(self, switch: Value) -> list[Value]:
        """The values that are computed in one way or another, depending on a scalar input."""
        masks = [(found.output, found.mask) for found in self.dropouts]
        masks += [(mask.noise, mask) for mask in self._other_masks]
        rated = (value for value, mask in masks if switch in self.decisions.origins(mask.share))
        return [*self._decided_by.get(switch, ()), *rated]

    def _when_false_and_true(self, switch: Value) -> tuple[set[Node], set[Node]]:
        """What belongs to training if the switch is false, and if it is true."""
        affected = self.affected_by(switch)
        false, true = (self.in_effect(affected, {switch: np.array(way)}, False).nodes for way in (False, True))
        return false, true

    def _off(self, switch: Value) -> bool | None:
        """The setting under which less of training happens."""
        false, true = self._when_false_and_true(switch)
        if false != true:
            return False if false < true else True if true < false else None
        return False if _is_named_switch(switch) else None

    @cached_property
    def switches(self) -> dict[Value, bool]:
        """The inputs and variables that switch training on, each with the value that switches it off."""
        tried = list(self._decided_by)[:_MOST_SWITCHES]
        # A switch may also be cast to a number, and weigh the two ways.
        inputs = (node.outputs[0] for node in self.nodes if node.op.startswith("Placeholder") and node.outputs)
        tried += (value for value in inputs if _may_switch(value) and _is_named_switch(value))
        return {switch: off for switch in dict.fromkeys(tried) if (off := self._off(switch)) is not None}

    @property
    def switched_on(self) -> dict[Value, Array]:
        """Each switch with its value in training."""
        return {switch: np.array(not off) for switch, off in self.switches.items()}

    @cached_property
    def rates(self) -> dict[Value, int]:
        """The other inputs that set a rate of dropout, each with the value at which nothing is dropped."""
        masks = [found.mask for found in self.dropouts]
        # A mask of another form may be anything, unless it has a dropout's name.
        masks += (mask for mask in self._other_masks if _DROPPING_NAME.search(mask.noise.node.name))
        by_input: dict[Value, list[Mask]] = {}
        for mask in masks:
            origins = [origin for origin in self.decisions.origins(mask.share) if origin not in self.switches]
            if len(origins) == 1 and _is_input(origins[0]) and type_of(origins[0])[0] in ("float", "bool"):
                by_input.setdefault(origins[0], []).append(mask)
        rates = {}
        for value, own in by_input.items():
            for number in (0, 1):
                scalars = Scalars(self.decisions, {**self.switched_on, value: np.array(number, "float32")})
                if all(mask.rate(scalars) == 0 for mask in own):
                    rates[value] = number
        return rates

    @property
    def settings(self) -> dict[Value, int]:
        """All that switches training off."""
        return {**self.switches, **self.rates}

    def governed_by(self, chosen: Collection[Value]) -> set[Node]:
        """The nodes of training that these values turn on and off, or set the amount of."""
        governed = set[Node]()
        for switch in filter(self._decided_by.__contains__, chosen):
            false, true = self._when_false_and_true(switch)
            governed |= false ^ true
        for node, amount in self._amounts() if chosen else ():
            if not self._constants.feeding([amount]).isdisjoint(chosen):
                governed.add(node)
        return governed
