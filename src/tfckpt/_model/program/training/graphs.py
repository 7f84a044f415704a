"""What a graph that can train tells: which batch norms switch, with what momentum, and what else is random."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.batch_statistics import FUSED_OPS, Average, BatchNorm, momentum_of
from tfckpt._graph.passes.scalars import Scalars
from tfckpt._model.program.training.facts import Omission, TrainingFacts

_LIBRARY_SCOPE = re.compile(
    r"(?:(?:state\w+_)?(?:random_)?(?:uniform|normal)|cond|dropout|\w*PartitionedCall)(?:_\d+)?"
)


def key_of_holder(node: Node) -> str | None:
    """For a variable or a constant."""
    if node.op != "Const" and not has(node, Trait.VARIABLE):
        return None
    return node.stored.key if node.stored else node.name


def layer_scopes(node: Node) -> list[str]:
    """Those of a random op, without the ones that TensorFlow's own functions make."""
    scopes = node.scope.split("/")
    while scopes[1:] and _LIBRARY_SCOPE.fullmatch(scopes[-1]):
        scopes.pop()
    return scopes


def _keys(mode: TrainingMode, values: Iterable[Value]) -> Iterator[str]:
    holders = (mode.decisions.source(value, ["Cast", "Reshape", "ExpandDims"]).node for value in values)
    return (key for node in holders if (key := key_of_holder(node)))


def _momentum(found: BatchNorm, average: Average, scalars: Scalars) -> float | None:
    """From TensorFlow 2.2 the fused op works the new averages out itself."""
    factor = float(found.value.node.attrs.get("exponential_avg_factor", 1))
    momentum = 1 - factor if factor != 1 else momentum_of(average.updates[0], scalars)
    return round(momentum, 6) if momentum is not None and 0 <= momentum < 1 else None


def note_batch_norms(facts: TrainingFacts, mode: TrainingMode) -> None:
    """`mode` is of a graph that shows how the model trains. So a batch norm that never switches there stays still."""
    scalars = Scalars(mode.decisions, mode.switched_on if mode.batch_norms else {}, defaults=True)
    switching: set[str] = set()
    for found in mode.batch_norms:
        switching.update(_keys(mode, found.value.node.inputs[1:] if found.value.node.op in FUSED_OPS else ()))
        for average in found.averages:
            keys = list(_keys(mode, [average.variable]))
            switching.update(keys)
            facts.updated.update(keys if average.updates else ())
            if average.updates and (momentum := _momentum(found, average, scalars)) is not None:
                facts.momentum.update(dict.fromkeys(keys, momentum))
    # A frozen graph has lost its updates. There the statistics are what a switch chooses in place of the batch's.
    choices = (mode.decisions.choice(value) for node in mode.nodes for value in node.outputs)
    switching.update(_keys(mode, (option for choice in choices if choice for option in choice[1:])))
    facts.still |= {key for node in mode.nodes if (key := key_of_holder(node))} - switching


def note_removed_noise(facts: TrainingFacts, mode: TrainingMode, kept: Collection[str]) -> None:
    """`mode` is of what the outputs need in the saved graph. `kept` names the nodes that they need for inference."""
    scalars = Scalars(mode.decisions, mode.switched_on if mode.random else {}, defaults=True)
    described = set[Node]()
    for found in mode.dropouts:
        described.add(found.mask.random)
        is_fed = any(origin in mode.rates for origin in mode.decisions.origins(found.mask.share))
        if is_fed and not found.rate(scalars) and found.mask.random.name not in kept:
            facts.omissions.append(Omission(f"the dropout with a fed rate {found.output.node.scope!r}"))
    others = [node for node in mode.random if node not in described and node.name not in kept]
    # A variable's initializer is not among them, since no output needs it.
    facts.omissions += (Omission(f"the random layer {'/'.join(layer_scopes(node)) or node.name!r}") for node in others)
    facts.omissions += (Omission(f"the dropout within {node.name!r}") for node in mode.cudnn)
