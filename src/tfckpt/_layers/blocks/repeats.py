"""Choosing the nodes of each use of each block.

A *template* is a stretch of the outline whose structure occurs again just before it. The best template has the first
pick of the places where it occurs. Then the stretches beside those that resemble it join them, as *variants*.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import median_high

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import ADDS
from tfckpt._layers.blocks.outline import ONE_LAYER, PADS, Outline

_MOST_NODES = 1000
#: The search for templates, and then that for variants, keeps what it has after this many visits for each node.
_MOST_VISITS = 100
#: How much a variant has in common with its template, and the parts of a template that is really several uses.
_ALIKE, _MUCH_ALIKE = 0.65, 0.8


class BlockSearch:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.row, self.labels, self.position = outline, outline.row, outline.labels, outline.position
        self.with_label: dict[str, list[Node]] = defaultdict(list)
        for node in self.row:
            self.with_label[self.labels[node]].append(node)
        self.taken: set[Node] = set()
        self.visits_left = self.most_visits = _MOST_VISITS * max(len(self.row), _MOST_NODES)

    def run(self) -> list[list[list[Node]]]:
        """For each block, the nodes of each use. All three lists are in the order of the outline."""
        families = [(template, self._occurrences(template)) for template in self._templates()]
        families.sort(key=lambda family: self._merit(*family), reverse=True)
        chosen, self.visits_left = [], self.most_visits
        for kind, of_a_kind in groupby(families, key=lambda family: self.outline.kind(family[0])):
            accepted = []
            for template, occurrences in of_a_kind:
                uses = [use for use in occurrences if self.taken.isdisjoint(use)]
                # What mostly lies within better blocks is a part of those, and so of their variants.
                if 3 * len(uses) > len(occurrences) and (chained := self._chained(template, uses)):
                    if part := self._repeated_part(template):
                        template, uses = part, self._occurrences(part) or uses
                    accepted.append((template, chained if kind == ONE_LAYER else uses))
                    self.taken.update(*accepted[-1][1])
            for template, uses in accepted:
                self._add_variants(template, uses)
                chosen.append(sorted(uses, key=lambda use: self.position[use[-1]]))
        return sorted(chosen, key=lambda uses: self.position[uses[0][-1]])

    def _merit(self, template: list[Node], uses: list[list[Node]]) -> tuple[float, ...]:
        """Many small uses go before a few large ones. They count less, the more results and skips they leave open."""
        chained, outline = self._chained(template, uses), self.outline
        results = median_high([len(outline.outputs_of(use)) for use in chained] or [1])
        narrowest = min((outline.widths[self.position[use[-1]] + 1] for use in chained), default=1)
        worth = len(chained) * len(template) ** 0.5 / max(1, results * narrowest)
        # If that is equal, an author ends a block with a sum or a pooling, and not with a concatenation or a product.
        last = template[-1]
        ends_well = last.op in ADDS or "Pool" in last.op
        ends_badly = "Concat" in last.op or (last in outline.landmarks and outline.has_weights([last]))
        return outline.kind(template), worth, ends_well - ends_badly, self.position[last]

    def _likeness(self, *both: list[Node]) -> tuple[float, float]:
        """The share of their landmarks that two stretches have in common, and the share of all their ops."""

        def share(one: Iterable[Node], other: Iterable[Node]) -> float:
            ours, theirs = Counter(map(self.labels.get, one)), Counter(map(self.labels.get, other))
            return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())

        self.visits_left -= len(both[0])
        return share(*map(self.outline.landmarks.intersection, both)), share(*both)

    def _chained(self, template: list[Node], uses: list[list[Node]]) -> list[list[Node]]:
        """Those that feed another or are fed by one. Two single layers in a row may be chance, so those need three."""
        lasts = {use[-1] for use in uses}
        links = [(x.node, use[-1]) for use in uses for x in self.outline.inputs_of(use) if x.node in lasts]
        if self.outline.kind(template) == ONE_LAYER:
            middles = {earlier for earlier, _ in links} & {later for _, later in links}
            links = [link for link in links if middles.intersection(link)]
        linked = {last for link in links for last in link}
        return [use for use in uses if use[-1] in linked]

    def _templates(self) -> Iterator[list[Node]]:
        outline, seen = self.outline, set()
        for template in outline.stretches(_MOST_NODES):
            if self.visits_left < 0:
                return
            word = outline.word(template)
            is_periodic = word in (word + word)[1:-1]
            self.visits_left -= len(template) // 10
            if word in seen or is_periodic:
                continue
            before = self._use_before(template)
            if before and len(outline.inputs_of(before)) == len(outline.inputs_of(template)):
                seen.add(word)
                if outline.is_substantial(template) and outline.word(self._repeated_part(template)) not in seen:
                    yield template

    def _use_before(self, template: list[Node]) -> list[Node] | None:
        return self._match(template, self.row[self.position[template[0]] - 1])

    def _repeated_part(self, template: list[Node]) -> list[Node]:
        """In a ResNet-18, blocks with and without a projection take turns, so that the pair is what repeats."""
        outline, start, stop = self.outline, self.position[template[0]], self.position[template[-1]] + 1
        cuts = [cut for cut in range(start + 1, stop) if outline.may_cut(cut, like=start)]
        parts = [self.row[first:last] for first, last in pairwise([start, *cuts, stop])]
        residual = [part for part in parts if any(node.op in ADDS and node in outline.landmarks for node in part)]
        shortest = min(residual or parts, key=len)
        if residual:  # a use that lacks the sum can be cut after each of its layers, but is one part
            plain = [node for part in parts if part not in residual for node in part]
            parts = [*residual, plain] if plain else residual
        is_repeated = len(parts) > 1 and all(min(self._likeness(shortest, part)) > _MUCH_ALIKE for part in parts)
        return shortest if is_repeated and not self._is_one_design(template, parts) else []

    def _is_one_design(self, template: list[Node], parts: list[list[Node]]) -> bool:
        """An MLP-Mixer's halves have the same layers in other sizes, and those sizes come again in the next use."""
        sizes, before = self.outline.weight_shapes, self._use_before(template)
        first, *others = map(sizes, parts)
        comes_again = before is not None and sizes(before) == sizes(template)
        return comes_again and any(len(other) == len(first) and other != first for other in others)

    def _occurrences(self, template: list[Node]) -> list[list[Node]]:
        uses, taken = [], set(self.taken)
        for last in reversed(self.with_label[self.labels[template[-1]]]):
            if last not in taken and (nodes := self._match(template, last)) and taken.isdisjoint(nodes):
                uses.append(nodes)
                taken.update(nodes)
        return uses

    def _match(self, template: list[Node], last: Node) -> list[Node] | None:
        """The nodes that lead to `last` as the template's lead to its own last node, with the padding before them."""
        twins, inputs = {template[-1]: last}, dict[Value, Value]()
        for node in reversed(template):
            self.visits_left -= len(node.inputs)
            if node not in twins or self.labels.get(twins[node]) != self.labels[node] or self.visits_left < 0:
                return None
            for ours, theirs in zip(node.inputs, twins[node].inputs, strict=True):
                if self.position.get(ours.node, -1) >= self.position[template[0]]:
                    agrees = twins.setdefault(ours.node, theirs.node) is theirs.node and ours.number == theirs.number
                else:
                    agrees = ours in self.outline.fixed or inputs.setdefault(ours, theirs) is theirs
                if not agrees:
                    return None
        pads = [x.node for x in inputs.values() if x.node.op in PADS and x.node in self.labels and len(x.uses) == 1]
        nodes = sorted({*twins.values(), *pads}, key=self.position.__getitem__)
        self.visits_left -= sum(len(node.users) for node in nodes)
        is_whole = len(nodes) == len(template) + len(pads) and not self.outline.is_a_branch(nodes)
        return nodes if is_whole and self.outline.can_be_called(nodes) else None

    def _add_variants(self, template: list[Node], uses: list[list[Node]]) -> None:
        outline = self.outline
        for use in uses:  # which grows, since a variant may be next to another
            for forwards in (False, True):
                stretches = self._stretches_beside(use, template, forwards)
                best = max(stretches, key=lambda nodes: self._likeness(template, nodes), default=[])
                if ONE_LAYER in (outline.kind(best), outline.kind(template)) or not outline.is_substantial(best):
                    continue
                takes_more = len(outline.inputs_of(best)) > len(outline.inputs_of(template))
                if min(self._likeness(template, best)) >= _ALIKE and not takes_more and outline.can_be_called(best):
                    uses.append(best)
                    self.taken.update(best)

    def _stretches_beside(self, use: list[Node], template: list[Node], forwards: bool) -> Iterator[list[Node]]:
        """Ever longer ones. Each ends between two layers, or as the template does."""
        edge = self.position[use[-1]] + 1 if forwards else self.position[use[0]]
        for cut in (range(edge + 1, len(self.row) + 1) if forwards else range(edge)[::-1])[: 2 * len(template)]:
            node, usual = (self.row[cut - 1], template[-1]) if forwards else (self.row[cut], template[0])
            if node in self.taken or self.visits_left < 0:
                return
            if self.outline.may_cut(cut, like=edge, within_a_layer=self.labels[node] == self.labels[usual]):
                yield self.row[min(cut, edge) : max(cut, edge)]
