"""Laying a model's trace for training over its trace for inference, to see where the dropouts lie.

The two are walked backwards side by side, from their results and from the ops that take the same weight. A walk ends
where they differ, as at a batch norm's statistics.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from tfckpt import _names
from tfckpt._graph.graph import Graph, Node, Use, Value
from tfckpt._graph.ops import Trait, has, source_of, variable_behind
from tfckpt._graph.passes.dropout import Dropout, Noise
from tfckpt._graph.walks import grouped, grouped_by

_CALL = re.compile(r"(?:Stateful)?PartitionedCall(?:_\d+)?|call(?:_\d+)?")


def path_of(node: Node) -> tuple[str, ...]:
    """Its scopes and its own name. The traces make other calls on the way, so those are left out."""
    return tuple(part for part in node.name.split("/") if not _CALL.fullmatch(part))


def _are_alike(own: Node, theirs: Node) -> bool:
    """A layer that is called twice numbers its ops in one way in each trace."""
    names = zip(path_of(own)[:-3:-1], path_of(theirs)[:-3:-1], strict=False)
    fits = own.op == theirs.op and len(own.inputs) == len(theirs.inputs)
    return fits and all(_names.uncounted(first) == _names.uncounted(second) for first, second in names)


def _by_weight(nodes: Iterable[Node]) -> dict[tuple[str, str], list[Node]]:
    """The ops of each kind that compute with each variable."""

    def weights(node: Node) -> Iterator[tuple[str, str]]:
        for value in () if has(node, Trait.PASSES | Trait.READS) else node.inputs:
            if (variable := variable_behind(value)) and variable.stored:
                yield variable.stored.key, node.op

    return grouped(nodes, weights)


class TracePairing:
    def __init__(self, training_only: Iterable[Dropout | Noise]) -> None:
        self._training_only = {found.output: found for found in training_only}
        #: The node for inference that each node for training stands for.
        self.twins: dict[Node, Node] = {}
        self._paired: set[Node] = set()
        #: For each use of a value in inference: the Identities on its way, and the dropouts that training has there.
        self.ways: dict[Use, tuple[list[Node], list[Dropout]]] = {}

    def _behind(self, value: Value) -> tuple[Value, list[Dropout]]:
        passed: list[Dropout | Noise] = []
        while (found := self._training_only.get(value := source_of(value))) and found not in passed:
            passed.insert(0, found)
            value = found.input
        return value, [found for found in passed if isinstance(found, Dropout)]

    def _follow(self, use: Use, theirs: Value) -> list[tuple[Node, Node]]:
        """Note the way, and give the pair of nodes that it comes from if they are alike."""
        own, identities = use.node.inputs[use.slot], list[Node]()
        while has(own.node, Trait.PASSES) and own.number < len(own.node.inputs) and own.node not in identities:
            identities[:0] = [own.node]
            own = own.node.inputs[own.number]
        source, dropouts = self._behind(theirs)
        are_inputs = not own.node.inputs and not source.node.inputs
        if own.number != source.number or not (are_inputs or _are_alike(own.node, source.node)):
            return []
        self.ways[use] = identities, dropouts
        return [(own.node, source.node)]

    def _walk(self, pairs: list[tuple[Node, Node]]) -> None:
        while pairs:
            own, theirs = pairs.pop()
            if own not in self._paired and theirs not in self.twins:
                self._paired.add(own)
                self.twins[theirs] = own
                for slot, value in enumerate(theirs.inputs[: len(own.inputs)]):
                    pairs += self._follow(Use(own, slot), value)

    def pair(self, nodes: Sequence[Node], outputs: Iterable[Value], trace: Graph, live: Sequence[Node]) -> None:
        """`nodes` are what the outputs need for inference, and `live` what the trace's results need, in order."""
        results = grouped_by(trace.results, self._ending)
        for output in (value for value in outputs if has(value.node, Trait.PASSES)):
            if len(same := results.get(self._ending(output), [])) == 1:
                self._walk(self._follow(Use(output.node, output.number), same[0]))
        theirs = _by_weight(live)
        for weight, users in reversed(_by_weight(nodes).items()):
            if len(users) == len(theirs.get(weight, ())):
                self._walk([pair for pair in zip(users, theirs[weight], strict=True) if _are_alike(*pair)])

    def _ending(self, result: Value) -> tuple[str, ...]:
        *scope, name = path_of(self._behind(result)[0].node)[-2:] or ("",)
        return (*scope, _names.uncounted(name))
