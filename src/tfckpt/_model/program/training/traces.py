"""What a TensorFlow 2 SavedModel tells of training, from the functions that were traced with `training=True`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Graph, Node, Value, all_nodes, ancestors, inner_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.dropout import RATE, Dropout, find_noise
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._model.program.training.facts import NewDropout, Omission, TrainingFacts
from tfckpt._model.program.training.graphs import layer_scopes, note_batch_norms
from tfckpt._model.program.training.pairing import TracePairing, path_of


def _layer_scope(dropout: Dropout) -> tuple[str, ...]:
    """TensorFlow's function has a scope of its own, within the layer's."""
    path = path_of(dropout.output.node)[:-1]
    return path[:-1] if path[:-1] and path[-1].removeprefix("stateless_").startswith("dropout") else path


class TrainingTrace:
    def __init__(self, trace: Graph, kinds: Mapping[str, str]) -> None:
        """`trace` has the functions written out. `kinds` has the class of each Keras layer, by its name."""
        self.trace, self.kinds, self.mode = trace, kinds, TrainingMode(trace)
        self.scalars = Scalars(self.mode.decisions, {})
        if self.mode.dropouts:
            infer_shapes(trace)
        dropouts = [found for found in self.mode.dropouts if found.rate(self.scalars) != 0]
        #: A recurrent layer drops ones, and multiplies each step by them.
        self.of_cells = [found for found in dropouts if self.scalars.filling(found.input) == 1]
        self.dropouts = [found for found in dropouts if found not in self.of_cells]
        self._marks = {found: found.marks(self.scalars) for found in self.dropouts}
        self.pairing = TracePairing([*self.mode.dropouts, *find_noise(self.mode.nodes, self.scalars)])
        live = ancestors(value.node for value in trace.results)
        self.live = [node for node in trace.order if node in live]

    def note(self, facts: TrainingFacts, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        """`nodes` are those that the outputs need for inference, in order."""
        note_batch_norms(facts, self.mode)
        self.pairing.pair(nodes, outputs, self.trace, self.live)
        placed = self._place_on_ways(facts)
        placed |= self._place_by_scope(facts, nodes, [found for found in self.dropouts if found not in placed])
        silent = {*placed, *self.of_cells, *(found for found in self.mode.dropouts if found.rate(self.scalars) == 0)}
        self._note_other_noise(facts, nodes, {found.mask.random for found in silent})

    def _place_on_ways(self, facts: TrainingFacts) -> set[Dropout]:
        placed = set[Dropout]()
        for use, (identities, passed) in self.pairing.ways.items():
            dropouts = {found: marks for found in passed if (marks := self._marks.get(found))}
            marked = [node for node in identities if RATE in node.attrs]
            if len(marked) == len(dropouts):
                facts.marks.update(zip(marked, dropouts.values(), strict=True))
            else:
                facts.marks.update({node: {} for node in marked})
                names = ("/".join([*_layer_scope(found), "Dropout"]) for found in dropouts)
                facts.dropouts[use] = tuple(map(NewDropout, names, dropouts.values()))
            placed.update(dropouts)
        return placed

    def _place_by_scope(self, facts: TrainingFacts, nodes: Sequence[Node], rest: Sequence[Dropout]) -> set[Dropout]:
        """Where the traces differ around a Dropout layer, the Identity in its scope tells its place."""
        by_scope = {scope: found for found in rest if (scope := _layer_scope(found)) and self._marks[found]}
        random_scopes = {scope for node in self.mode.random for scope in path_of(node)}
        placed = set[Dropout]()
        for node in (*nodes, *inner_nodes(nodes)):
            scopes = path_of(node)[:-1]
            if node.op != "Identity" or node in facts.marks or any(x.node.scope == node.scope for x in node.inputs):
                continue
            found = next((by_scope[scopes[n:]] for n in range(len(scopes)) if scopes[n:] in by_scope), None)
            if found and (RATE in node.attrs or "Dropout" in self.kinds.get(scopes[-1], "")):
                facts.marks[node] = self._marks[found]
                placed.update(other for other in rest if _layer_scope(other) == _layer_scope(found))
            elif RATE in node.attrs and random_scopes.isdisjoint(scopes[-1:]):
                facts.marks[node] = {}
        return placed

    def _note_other_noise(self, facts: TrainingFacts, nodes: Sequence[Node], described: set[Node]) -> None:
        """Random ops that inference has too, such as a VAE's, are part of the forward pass."""
        shared = {path_of(node)[-3:] for node in (*nodes, *inner_nodes(nodes)) if has(node, Trait.RANDOM)}
        for holder in self.live:
            for node in (holder, *(inner for body in holder.bodies for inner in all_nodes(body))):
                path = path_of(node)
                is_shared = any(own[-len(path) :] == path[-3:] for own in shared)
                if has(node, Trait.RANDOM) and node not in described and not is_shared:
                    facts.omissions.append(Omission(self._described(holder), self._place_of(holder)))

    def _described(self, node: Node) -> str:
        scopes = layer_scopes(node)
        for name in reversed(scopes):
            if kind := self.kinds.get(name):
                is_all_random = kind.startswith(("Rand", "Gaussian")) or "Dropout" in kind
                return f"{'the' if is_all_random else 'the random part of the'} {kind} layer {name!r}"
        return f"the random layer {'/'.join(scopes) or node.name!r}"

    def _place_of(self, node: Node) -> str | None:
        """The nearest later node that inference has too."""
        queue, seen = [node], {node}
        for each in queue:
            if each in self.pairing.twins:
                return self.pairing.twins[each].name
            queue += (user for user in each.users if user not in seen)
            seen.update(each.users)
        return None
