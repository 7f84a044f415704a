"""`--set` and `--inference`: a program with some of its inputs fixed, and with training switched off."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tfckpt import _names
from tfckpt._analysis.shapes import infer_shapes
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._ir.graph import Graph, Value, all_nodes
from tfckpt._ir.network import Signature
from tfckpt._lazy import Array
from tfckpt._ops import Trait, has
from tfckpt._passes.batch_statistics import FUSED_OPS, BatchNorm, find_batch_norms
from tfckpt._passes.dropout import find_dropouts
from tfckpt._passes.inference import with_moving_statistics, without_dropout
from tfckpt._passes.scalars import Decisions, Scalars
from tfckpt._passes.settle import settle_branches, with_constants
from tfckpt._program.feeds import checked
from tfckpt._program.names import resolve_value
from tfckpt._program.program import Program
from tfckpt._program.state import variable_type
from tfckpt._tensors.data import InMemory
from tfckpt.errors import Error, UsageError


def _checked(value: Value, given: Any, name: str) -> Array:
    dtype, shape = variable_type(value.node) if has(value.node, Trait.VARIABLE) else (value.dtype, value.shape)
    if isinstance(given, str) and dtype and dtype.kind == "bool":
        given = {"true": True, "false": False}.get(given.lower(), given)
    return checked(given, dtype, shape, name)


def _settings(program: Program, values: Mapping[str, Any], signature: str | None) -> dict[Value, Array]:
    fixed: dict[Value, Array] = {}
    signatures = [*program.network.signatures, signature]  # a key means what it does in the chosen one
    keys = {key: value for each in signatures for key, value in program.keys(each).inputs.items()}
    for name, given in values.items():
        value = resolve_value(program.graph, name, keys)
        if value in fixed:
            raise UsageError("is set twice, under different names", file=program.file, tensor=value.name)
        fixed[value] = _checked(value, given, name)
    return fixed


def _without_dropout(graph: Graph, all_of_it: bool) -> Graph:
    """Dropout that keeps everything always goes, so that it is exactly the identity in any runtime."""
    decisions = Decisions(graph)
    scalars = Scalars(decisions, {})
    dropouts = [
        found for found in find_dropouts(list(all_nodes(graph)), scalars) if all_of_it or found.rate(scalars) == 0
    ]
    if dropouts:
        infer_shapes(graph, [value for found in dropouts for value in (found.input, found.mask.noise)])
    return without_dropout(graph, dropouts, Scalars(decisions, {}, defaults=True), cudnn=all_of_it)


def _with_moving_statistics(graph: Graph) -> Graph:
    batch_norms = find_batch_norms(Decisions(graph), list(all_nodes(graph)))
    if written_out := [found.value for found in batch_norms if found.value.node.op not in FUSED_OPS]:
        infer_shapes(graph, written_out)
    return with_moving_statistics(graph, batch_norms)


def _mention_untrained(program: Program, batch_norms: list[BatchNorm]) -> None:
    """An author who forgot to run the update ops has left each mean at 0 and each variance at 1."""
    variables = [average.variable.node for found in batch_norms for average in found.averages]
    stored = [node for node in variables if node in program.state.stored]
    arrays = (program.state.data(node).load() for node in stored)
    try:
        is_untrained = bool(stored) and all((array == 0).all() or (array == 1).all() for array in arrays)
    except Error:  # whatever needs the values will say so
        return
    if is_untrained:
        cause = f"the moving statistics, such as {stored[0].name!r}, still have their initial values"
        warnings.warn(f"{cause}. If the model was trained, it may do better without --inference", stacklevel=4)


def configured(
    program: Program, values: Mapping[str, Any] | None, inference: bool, signature: str | None = None
) -> Program:
    """The program with these inputs fixed by name, and with `inference`, in inference mode."""
    if not values and not inference:
        return program
    fixed = _settings(program, values or {}, signature)
    if inference:
        mode = TrainingMode(program.graph)
        switches = {value: off for value, off in mode.switches.items() if value not in fixed}
        fixed |= {value: _checked(value, off, value.short_name) for value, off in switches.items()}
        if switches:
            settings = _names.quoted(f"{value.short_name}={fixed[value]}" for value in switches)
            warnings.warn(f"switched training off with {settings}", stacklevel=3)
        _mention_untrained(program, mode.batch_norms)
    graph = with_constants(program.graph, {value: InMemory(array) for value, array in fixed.items()})
    graph = _without_dropout(graph, inference)
    graph = settle_branches(graph) if fixed or inference else graph
    network = program.network.with_graph(_with_moving_statistics(graph) if inference else graph)
    gone = {value.name for value in fixed}
    network.signatures = {
        name: Signature({key: value for key, value in inputs.items() if value not in gone}, outputs)
        for name, (inputs, outputs) in network.signatures.items()
    }
    result = Program(program.contents, network, program.init_missing)
    keyed = {key: fixed[value] for key, value in program.keys(signature).inputs.items() if value in fixed}
    result.fixed = {**keyed, **{name: array for v, array in fixed.items() for name in (v.name, v.short_name)}}
    result.inference = inference
    return result
