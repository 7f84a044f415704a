"""Which of the source's weights each weight of a model in memory gets, and why the others get none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tfckpt import _names
from tfckpt._edit.live.by_attribute import ByAttribute
from tfckpt._edit.live.differences import in_feature_order, obstacle, other_epsilons
from tfckpt._edit.live.flattening import FeatureOrders
from tfckpt._edit.live.model import THE_MODEL, LiveModel, LiveWeight
from tfckpt._edit.live.plan import FillPlan
from tfckpt._edit.live.terms import KerasTerms
from tfckpt._edit.name_map import bare_name
from tfckpt._edit.pairing import Ambiguity, Pair, Pairing
from tfckpt._edit.pairing.groups import Group
from tfckpt._edit.pairing.items import Item, Unpaired
from tfckpt._edit.pairing.subclasses import is_from_a_subclass
from tfckpt._graph.walks import grouped, grouped_by
from tfckpt._layers.recognise import Layer
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt.errors import EditError, UsageError


def _without_counters(items: Mapping[str, Item]) -> dict[str, Item]:
    """The formats disagree on whether a Normalization's `count` is a weight, so it must not tell layers apart."""
    return {key: item for key, item in items.items() if not item.is_count}


def _hidden(items: Mapping[str, Item], layers: Sequence[Layer], paired: Iterable[str]) -> Counter[object]:
    """The layers that a graph does not show, as within a custom one, though it shows others of their shapes.

    If the other side's graph has them, this one would seem to have another layer in their place.
    """
    layer_of = {key: layer.keys[0] for layer in layers for key in layer.keys}
    left = (items[key] for key in items.keys() - set(paired) if items[key].binding.role == "weight")
    shown, hidden = set(), Counter[object]()
    for group in grouped_by(left, lambda item: layer_of.get(item.key) or item.layer or item.key).values():
        shapes = Group(group).shapes
        if group[0].key in layer_of:
            shown.add(shapes)
        elif any(item.kind in ("kernel", "gamma") for item in group):
            hidden[shapes] += 1
    return Counter({shapes: count for shapes, count in hidden.items() if shapes in shown})


class LivePairs:
    def __init__(self, model: LiveModel, source: Contents, names: Mapping[str, str]) -> None:
        self.model, self.plan = model, FillPlan(source)
        self.terms = terms = KerasTerms(source, model.weights.values(), model.is_torch)
        #: By the model's key: the source's, and the reason.
        self.sources: dict[str, str] = {}
        self.reasons: dict[str, str] = {}
        self._ambiguous: dict[str, Ambiguity] = {}
        self._is_subclass: bool | None = False
        if not isinstance(terms.network, KerasNetwork):
            self._is_subclass = is_from_a_subclass(source, terms.items)
        self._take(self._given(names), "given")
        self._pair(ByAttribute(source, terms.items, model, model.items(), self.sources, self._is_subclass))

    def _pair(self, found: ByAttribute) -> None:
        """From the strongest evidence down."""
        model, places = self.model, found.by_position
        self._take(found.by_name, "attribute")
        # Two graphs outrank the order in which a class made its layers.
        if self.terms.layers and self._is_unfinished(model.in_own_code) and model.look_inside():
            self._by_the_rules_of_match()
        if "structure" not in self.reasons.values() or self._agrees_with(places):
            self._take({key: own for key, own in places.items() if key in model.in_own_code}, "position")
        if found.has_every_name_too:  # which spares building the model's graph
            self._take(places, "name")
        if self._is_unfinished(model.weights):
            self._by_the_rules_of_match()
        if self._agrees_with(places):
            self._take(places, "position")
        if self._is_unfinished(self._ambiguous) and model.look_inside():
            self._by_the_rules_of_match()
        self._pair_counters()

    def _agrees_with(self, pairs: Mapping[str, str]) -> bool:
        return self.sources.items() <= pairs.items()

    def _is_unfinished(self, keys: Iterable[str]) -> bool:
        return any(key not in self.sources for key in keys)

    def _take(self, pairs: Mapping[str, str], reason: str) -> None:
        used = set(self.sources.values())
        for target, source in pairs.items():
            if target not in self.sources and source not in used:
                self.sources[target], self.reasons[target] = source, reason

    def _weight_named(self, name: str) -> LiveWeight:
        """By any of its names, or by the end of one."""
        weights, bare = self.model.weights.values(), bare_name(name)
        found = [weight for weight in weights if bare in (weight.name, *weight.spellings)]
        found = found or [w for w in weights if any(own.endswith(f"/{bare}") for own in (w.name, *w.spellings))]
        if not found:
            raise self.plan.no_such_weight(name, [weight.name for weight in weights])
        if len(found) > 1:
            cause = f"is the name of {len(found)} weights; use one of {_names.quoted(w.key for w in found)}"
            raise UsageError(cause, file=THE_MODEL, tensor=name)
        return found[0]

    def _given(self, names: Mapping[str, str]) -> dict[str, str]:
        terms, pairs = self.terms, dict[str, str]()
        made = grouped(terms.made_from, terms.origins)
        copies = terms.contents.objects.copies if terms.contents.objects else {}
        for theirs, ours in names.items():
            weight, key = self._weight_named(ours), terms.contents.resolve(theirs)
            # Any weight of a cell that is packed anew stands for the part that is wanted.
            parts = made.get(key, [copies.get(key, key)])
            key = next((part for part in parts if part.endswith(f"/{weight.leaf}")), parts[0])
            if pairs.setdefault(weight.key, key) != key:
                raise EditError(f"is given both {pairs[weight.key]!r} and {key!r}", file=THE_MODEL, tensor=weight.name)
        return pairs

    def _by_the_rules_of_match(self) -> None:
        terms = self.terms
        contents, wanted, wiring = self.model.side(terms.items)
        # A buffer that the code makes may have the shape of any weight.
        own_names = {name for item in terms.items.values() for name in item.names}
        wanted = {
            k: item for k, item in wanted.items() if not self.model.weights[k].is_optional or item.names & own_names
        }
        offered = dict(terms.items)
        for key in self.sources.values():  # the user may choose an average
            offered[key] = replace(offered[key], binding=offered[key].binding._replace(role="weight", owner=None))
        # In any other format than Keras's, the order of the layers in the file counts for nothing.
        unlisted = replace(terms.contents, format="unlisted") if self._is_subclass else terms.contents
        ours = _hidden(offered, terms.layers, self.sources.values())
        theirs = _hidden(wanted, wiring[1], self.sources)
        source = unlisted, _without_counters(offered), (None, []) if ours - theirs else (terms.network, terms.layers)
        target = contents, _without_counters(wanted), (None, []) if theirs - ours else wiring
        pairing = Pairing(source, target, dict(self.sources))
        for pair in pairing.pairs:
            self.sources[pair.target], self.reasons[pair.target] = pair.source, pair.reason
        if len(self.sources) < len(wanted):
            self._ambiguous = {found.target: found for found in pairing.ambiguous()}

    def _pair_counters(self) -> None:
        """A counter follows the weights beside it."""
        weights, offered, used = self.model.weights, self.terms.items, set(self.sources.values())
        scopes = {weights[target].layer: offered[source].scope for target, source in self.sources.items()}
        extra = {key: item for key, item in offered.items() if item.is_count and key not in used}
        missing = {key: item for key, item in self.model.items().items() if item.is_count}
        left = Unpaired(extra, missing)
        left.pair("layer", lambda item: [item.scope], lambda item: [scopes.get(weights[item.key].layer)])
        left.pair("layer", lambda item: item.names)
        self._take(left.sources, "layer")

    def _shown(self, key: str) -> str:
        return (self.terms.origins(key) or [key])[0]

    def _why_unpaired(self, weight: LiveWeight, name: str) -> str:
        shape, terms = list(weight.shape), self.terms
        if weight.settings.kind == "batch norm" and terms.contents.source and terms.contents.source.folds_batch_norms:
            return f"{shape} has no counterpart, since the converter folds a batch norm into the layer next to it"
        if found := self._ambiguous.get(weight.key):
            self.plan.example = self.plan.example or (self._shown(found.guess or found.candidates[0]), name)
            more = f" or {found.count - len(found.candidates[:3]):,} more" if found.count > 3 else ""
            candidates = " or ".join(repr(self._shown(key)) for key in found.candidates[:3])
            return f"{shape} could be {candidates}{more}, and nothing shows which"
        if weight.settings.kind in ("LSTM", "GRU", "RNN") and terms.network is None:
            return (
                f"{shape} has no counterpart. A cell that is not from Keras needs its graph: `tfckpt.open(graph=...)`"
            )
        if weight.is_optional:
            return f"{shape} is a buffer, and the source has an unused weight of its shape"
        return f"{shape} has no counterpart of that shape"

    def _left_in_layers(self) -> Iterator[str]:
        """A bias that the model lacks would change what its layer computes."""
        terms = self.terms
        targets = {source: self.model.weights[target] for target, source in self.sources.items()}
        for keys in terms.mates():
            filled = [targets[key] for key in keys if key in targets]
            for key in keys if filled else ():
                is_needed = key not in targets and terms.origins(key) and terms.data[key].dtype.kind == "float"
                if is_needed and not self.plan.unfilled and not terms.is_neutral(key):
                    yield f"the layer of {filled[0].name!r} has no place for {self._shown(key)!r}"

    def planned(self) -> FillPlan:
        plan, terms, weights = self.plan, self.terms, self.model.weights
        namesakes = grouped_by(weights.values(), lambda weight: weight.name)
        used = set(self.sources.values())
        spare = {terms.items[key].shape for keys in terms.mates() for key in keys if key not in used} - {(), (1,)}
        theirs = FeatureOrders(terms.layers)
        ours = self.model.feature_orders(theirs)
        for weight in weights.values():
            name = weight.name if len(namesakes[weight.name]) == 1 else weight.key
            if (key := self.sources.get(weight.key)) is None:
                if not weight.is_optional or weight.shape in spare:
                    plan.unfilled[name] = self._why_unpaired(weight, name)
                continue
            if cause := obstacle(terms, key, weight):
                raise EditError(f"cannot be filled from {self._shown(key)!r}: {cause}", file=THE_MODEL, tensor=name)
            data = terms.values(key, weight)
            if data.shape == weight.shape:
                data = in_feature_order(data, key, theirs, weight, ours)
            plan.offer(weight, data, Pair(self._shown(key), name, self.reasons[weight.key]), terms.origins(key))
        plan.doubts += self._left_in_layers()
        if self.model.unbuilt and plan.unused:
            layers = _names.quoted(self.model.unbuilt, 3)
            plan.doubts.append(f"Some layers are not built yet: {layers}. {self.model.how_to_build}")
        plan.notes += other_epsilons(terms, {weights[target]: source for target, source in self.sources.items()})
        return plan
