"""Switching training off for some outputs: which inputs to fix, what to take out, and what has to stay."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NoReturn

from tfckpt import _names
from tfckpt._analysis.parts import type_of
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import Graph, Node, Value, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.passes.batch_statistics import FUSED_OPS, BatchNorm, were_never_updated
from tfckpt._graph.passes.constant_inputs import with_constants, without_dead_branches
from tfckpt._graph.passes.dropout import Dropout, Noise
from tfckpt._graph.passes.inference import with_moving_statistics, without_dropout
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array, np
from tfckpt._model.program.feeds import setting_for
from tfckpt._model.program.names import Target, node_of
from tfckpt._model.program.notices import first_of, stored_values
from tfckpt._model.program.program import Program
from tfckpt._storage.tensors.data import InMemory
from tfckpt.errors import UnsupportedError


def _gradients(graph: Graph, nodes: set[Node]) -> set[Node]:
    return nodes & backward_nodes(graph) if any("grad" in node.name for node in nodes) else set()


def trains(mode: TrainingMode, targets: Sequence[Target], nodes: set[Node]) -> bool:
    """Whether the targets, which need these nodes, take an optimizer's step or update batch norm's statistics."""
    changes = {node for node in nodes if has(node, Trait.CHANGES_VARIABLE)}
    if any(has(node, Trait.OPTIMIZES) for node in mode.nodes) or (changes and changes & _gradients(mode.graph, nodes)):
        return True
    asked = reach(map(node_of, targets), lambda node: node.sources if node.op == "NoOp" else ())
    averages = (average for found in mode.batch_norms for average in found.averages)
    return any(not asked.isdisjoint(average.updates) for average in averages)


def with_fixed_values(
    mode: TrainingMode,
    fixed: Mapping[Value, Array],
    removed: Iterable[Dropout | Noise] = (),
    idle: Collection[Node] = (),
) -> Graph:
    """The graph with these values as constants, and without the branches that are then never taken.

    Beside what is `removed`, dropout that keeps everything goes, so that it is exactly the identity in any runtime.
    """
    now = Scalars(mode.decisions, fixed)
    removed = [*removed, *(found for found in mode.dropouts if found.rate(now) == 0)]
    if dropouts := [found for found in removed if isinstance(found, Dropout)]:
        infer_shapes(mode.graph, [value for found in dropouts for value in (found.input, found.mask.noise)])
    # What is left of a dropout notes the rate that it had in training.
    training = mode.switched_on if dropouts else {}
    idle = {*idle, *mode.without_effect(now)}
    graph = without_dropout(mode.graph, removed, Scalars(mode.decisions, training, defaults=True), idle)
    constants = {graph.nodes[v.node.name].outputs[v.number]: InMemory(array) for v, array in fixed.items()}
    return without_dead_branches(with_constants(graph, constants))


class SwitchingOff:
    """The user's choice wins: what a value that they fix or feed turns on and off is left to them."""

    def __init__(
        self,
        program: Program,
        mode: TrainingMode,
        targets: Sequence[Target],
        nodes: set[Node],
        fed: Collection[Value],
        fixed: Mapping[Value, Array],
        updated: Collection[str],
    ) -> None:
        """`nodes` are what the targets need, and what `mode` has looked at.

        `updated` names the statistics that training has changed since they were loaded.
        """
        self._updated = updated
        #: The names of the statistics that were found to have their initial values.
        self.initial: set[str] = set()
        self._program, self._mode, self._nodes, self._fed = program, mode, nodes, fed
        self._results = [target for target in targets if isinstance(target, Value)]
        if len(self._results) < len(targets):  # such as the update of a metric
            self._results += (value for node in nodes if has(node, Trait.CHANGES_VARIABLE) for value in node.inputs)
        # A switch may be named by a copy of it, or by what reads its variable.
        scalars = [value for value in (*fed, *fixed) if type_of(value)[1] == () or type_of(value)[0] == "bool"]
        chosen = {*fed, *fixed, *(origin for value in scalars for origin in mode.decisions.origins(value))}
        self._governed = mode.governed_by(chosen)
        self._own = {
            value: self._setting(value, off) for value, off in mode.settings.items() if self._is_ours(value, chosen)
        }
        #: All that becomes a constant.
        self.fixed = {**fixed, **self._own}
        self._given: dict[Value, Array | None] = {**dict.fromkeys(fed), **self.fixed}
        self.notes: list[str] = []
        self.by_batch: list[BatchNorm] = []
        self.is_rewritten = False

    # ---- The switches and rates

    def _is_ours(self, value: Value, chosen: Collection[Value]) -> bool:
        """Whoever turns a dropout on gets its rate's default."""
        if value in chosen:
            return False
        if value not in self._mode.rates or has(value.node, Trait.PLACEHOLDER):
            return True
        return self._governed.isdisjoint(self._mode.governed_by([value]))

    def _setting(self, value: Value, off: int) -> Array:
        setting: object = off
        if value in self._mode.switches and self._has_untrained_statistics(value, bool(off)):
            as_saved = Scalars(self._mode.decisions, stored_values(self._program, [value]), defaults=True).of(value)
            setting = not off if as_saved is None else as_saved
        shape = [size or 1 for size in type_of(value)[1] or ()]
        return setting_for(value, np.full(shape, setting), value.short_name)

    def _has_untrained_statistics(self, switch: Value, off: bool) -> bool:
        """Whether the switch, if it were off, would have batch norm use statistics that were never updated."""
        mode, results = self._mode, self._mode.affected_by(switch)
        batch_norms = mode.in_effect(results, {switch: np.array(not off)}, defaults=False).batch_norms
        governed = mode.governed_by([switch]) if batch_norms else set()
        batch_norms = [found for found in batch_norms if found.value.node in governed]
        if any(found.averages for found in batch_norms):
            return bool(self._never_updated(batch_norms, mode.decisions))
        if not batch_norms:
            return False
        # A frozen graph has lost its updates. There the statistics are what only the other branches read.
        when_off, when_on = (
            Scalars(mode.decisions, {switch: np.array(way)}).feeding(results) for way in (off, not off)
        )
        holders = [value for value in when_off - when_on if value.node.op == "Const" or has(value.node, Trait.VARIABLE)]
        statistics = [value for value in holders if type_of(value)[0] == "float" and type_of(value)[1] != ()]
        return bool(statistics) and self._are_initial(statistics)

    # ---- Batch norm

    def _is_initial(self, statistic: Value) -> bool:
        """An author may also have left the statistics out of the checkpoint."""
        program = self._program
        value = program.graph.value(statistic.name) or statistic
        if value.node.name in self._updated:
            return False
        if value.node in program.state.missing:
            return bool(program.state.stored)
        array = value.constant() if value.node.op == "Const" else stored_values(program, [value]).get(value)
        return array is not None and were_never_updated(array)

    def _are_initial(self, statistics: Collection[Value]) -> bool:
        are_initial = all(map(self._is_initial, statistics))
        if are_initial:
            self.initial.update(value.node.name for value in statistics if has(value.node, Trait.VARIABLE))
        return are_initial

    def _never_updated(self, batch_norms: Iterable[BatchNorm], decisions: Decisions) -> set[object]:
        """Those of their layers whose moving statistics still have their initial values."""
        statistics: dict[object, list[Value]] = defaultdict(list)
        for found in batch_norms:
            statistics[found.layer] += (decisions.source(average.variable) for average in found.averages)
        return {layer for layer, own in statistics.items() if own and self._are_initial(own)}

    def _statistics_of(self, found: BatchNorm, decisions: Decisions) -> set[str]:
        return {decisions.source(average.variable).name for average in found.averages}

    def _with_moving_statistics(self, graph: Graph) -> Graph:
        """They are looked for again, since a branch that is always taken has by now joined the graph around it."""
        results = [value for old in self._results if (value := graph.value(old.name))]
        fed = dict.fromkeys(value for old in self._fed if (value := graph.value(old.name)))
        mode = TrainingMode(graph, needed(results, fed))
        chosen = set[str]()
        for found in self._mode.batch_norms:
            if found.value.node in self._governed:
                chosen |= self._statistics_of(found, self._mode.decisions)
        on = mode.in_effect(results, fed, defaults=False).batch_norms
        on = [found for found in on if chosen.isdisjoint(self._statistics_of(found, mode.decisions))]
        trained = {found.layer for found in on if found.averages} - self._never_updated(on, mode.decisions)
        changing = [found for found in on if found.layer in trained]
        staying = [found for found in on if found.layer not in trained]
        if stuck := [found.value.node for found in changing if not found.can_use_averages]:
            self._refuse(stuck, "is part of a batch norm in training mode, whose form cannot be changed for inference")
        self._require_no_gradient([found.value.node for found in changing])
        if changing:
            self.is_rewritten = True
            self.notes.append(
                f"switched batch norm to its moving statistics at {first_of(f.value.node for f in changing)}"
            )
        if staying:
            infer_shapes(graph, [found.value.node.inputs[0] for found in staying])
            self.by_batch = staying
            self.notes.append(
                f"batch norm at {first_of(found.value.node for found in staying)} has no trained moving statistics. "
                "So it runs as it did for its authors, and each result depends on the rest of its batch"
            )
        if written_out := [found.value for found in changing if found.value.node.op not in FUSED_OPS]:
            infer_shapes(graph, written_out)
        return with_moving_statistics(graph, changing, staying)

    # ---- All of it

    def _refuse(self, nodes: Collection[Node], why: str) -> NoReturn:
        cause = f"{why}. To use the model in training mode, as it was saved, pass --no-inference (inference=False)"
        raise UnsupportedError(cause, file=self._program.file, tensor=min(node.name for node in nodes))

    def _require_no_gradient(self, changing: Collection[Node]) -> None:
        if changing and _gradients(self._mode.graph, self._nodes):
            self._refuse(changing, "is in training mode, and the gradient that was asked for is that of training")

    def graph(self) -> Graph | None:
        """The graph for inference, or None if nothing has to change. It also fills in `notes`."""
        mode, governed = self._mode, self._governed
        on = mode.in_effect(self._results, self._given, defaults=True)
        if stuck := [node for node in on.unremovable if node not in governed]:
            self._refuse(stuck, "adds dropout, noise or augmentation in a form that cannot be switched off")
        if self._own:
            settings = _names.quoted(f"{value.short_name}={array}" for value, array in self._own.items())
            self.notes.append(f"set {settings} for inference")
        if dropping := [node for node in on.dropouts if node not in governed]:
            self._require_no_gradient(dropping)
            self.is_rewritten = True
            augmenting = {found.output.node for found in mode.augmentations}.intersection(dropping)
            for what, nodes in (("dropout", set(dropping) - augmenting), ("augmentation", augmenting)):
                self.notes += [f"switched {what} off at {first_of(nodes)}"] if nodes else []
        if mode.range_updates:
            self.is_rewritten = True
            self.notes.append(f"switched quantization to its stored ranges at {first_of(mode.range_updates)}")
        if noise := [node for node in mode.other_noise(self._results, self._given) if node not in governed]:
            self.notes.append(f"the model draws random numbers at {first_of(noise)}, so its outputs may vary")
        layers: list[Dropout | Noise] = [*mode.dropouts, *mode.noise_layers]
        removed = [found for found in layers if found.output.node not in governed]
        idle = [node for node in (*mode.cudnn, *mode.range_updates) if node not in governed]
        idle += (node for found in mode.augmentations if found.output.node not in governed for node in found.updates)
        batch_norms = [found for found in mode.batch_norms if found.value.node not in governed]
        if not (self._own or removed or idle or batch_norms):
            return None
        graph = with_fixed_values(mode, self.fixed, removed, idle)
        is_on = any(found in batch_norms for found in mode.in_effect(self._results, self._given, False).batch_norms)
        return self._with_moving_statistics(graph) if is_on else graph
