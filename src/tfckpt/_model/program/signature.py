"""Choosing the inputs and the outputs of an export."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt import _names
from tfckpt._graph.graph import Node, Value, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import shape_text
from tfckpt._model.program.names import default_signature, resolve, resolve_value
from tfckpt._model.program.program import Program
from tfckpt.errors import UsageError

_MOST_RIVALS = 12


class Ends(NamedTuple):
    """In order, each under the name that was typed, or else under its key or its own name."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]
    #: The inputs that have a default, which a format may keep if it can.
    optional: frozenset[str] = frozenset()


def cut_off(inputs: Iterable[Value]) -> set[Value | Node]:
    """The inputs, and the nodes that they stand in for wholly. Whatever waited for such a node need not."""
    values = list(inputs)
    whole = (value.node for value in values if has(value.node, Trait.PIPELINE) or len(value.node.outputs) == 1)
    return {*values, *whole}


def _typed_inputs(program: Program, names: list[str], keys: dict[str, Value]) -> dict[str, Value]:
    inputs: dict[Value, str] = {}
    for name in names:
        if name in program.fixed:
            raise UsageError("cannot be an input, because --set has fixed it", tensor=name)
        value = resolve_value(program.graph, name, keys)
        if value.node.op == "VarHandleOp":
            cause = "cannot be an input, because it is a resource variable; name the op that reads it"
            raise UsageError(cause, file=program.file, tensor=value.name)
        if value.dtype is not None and value.dtype.kind == "opaque":
            cause = f"cannot be an input, because it is a {value.dtype.name}; name another tensor"
            raise UsageError(cause, file=program.file, tensor=value.name)
        inputs.setdefault(value, name)
    return {name: value for value, name in inputs.items()}


def _output(program: Program, name: str, keys: dict[str, Value]) -> Value:
    target = resolve(program.graph, name, keys)
    if isinstance(target, Value):
        return target
    cause = "is an op with no value; name a tensor"
    if any(has(node, Trait.CHANGES_VARIABLE) for node in needed([target])):
        cause = "is an op that changes the variables, and has no value; name a tensor, or use `tfckpt run`"
    raise UsageError(cause, file=program.file, tensor=target.name)


def other_networks(program: Program) -> str | None:
    """Why no outputs can be taken by default, if the graph has several networks that could be meant."""
    chosen, rivals = program.finder.heads
    if not rivals:
        return None
    shown = (f"{value.short_name!r} {shape_text(value.shape)}" for value in (*chosen, *rivals))
    listed = _names.abridged(shown, len(chosen) + _MOST_RIVALS)
    return (
        f"holds {len(rivals) + 1} networks that share no weights. Their outputs are {listed}. "
        "Name those that you want with --output (outputs=), or with --fetch for `run`"
    )


def default_outputs(program: Program, signature: str | None = None) -> list[str]:
    """The signature's keys, or else the names of the heads of the forward pass."""
    network, file = program.network, program.file
    if signature is not None or default_signature(network):
        if outputs := list(program.keys(signature).outputs):
            return outputs
        raise UsageError("has a signature with no outputs; name one. `tfckpt view` draws the graph", file=file)
    if network.signatures:
        choice = _names.quoted(network.signatures, 12)
        raise UsageError(f"has no default signature; pass --signature (signature=) one of {choice}", file=file)
    if cause := other_networks(program.saved):
        raise UsageError(cause, file=file)
    if heads := program.saved.finder.heads.chosen:
        return [value.short_name for value in heads]
    raise UsageError("has no evident output; name one. `tfckpt view` draws the graph", file=file)


def _outputs(program: Program, names: list[str], signature: str | None) -> dict[str, Value]:
    keys = program.keys(signature).outputs
    return {name: _output(program, name, keys) for name in names or default_outputs(program, signature)}


def named_ends(
    program: Program, inputs: str | Iterable[str] | None, outputs: str | Iterable[str] | None, signature: str | None
) -> tuple[list[Value], list[Value]]:
    """The outputs, and those of the inputs that were named."""
    results = _outputs(program, _names.listed(outputs), signature)
    chosen = _typed_inputs(program, _names.listed(inputs), program.keys(signature).inputs)
    return list(results.values()), list(chosen.values())


def choose_ends(
    program: Program,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    signature: str | None = None,
) -> Ends:
    """Without names, take those of the signature or of the forward pass. Inputs that are needed are added.

    A named input that the outputs do not use stays, so that callers can pass what they named.
    """
    program.infer_shapes()
    keys, typed = program.keys(signature), _names.listed(outputs)
    results = _outputs(program, typed, signature)
    chosen = _typed_inputs(program, _names.listed(inputs), keys.inputs)
    targets = list(results.values())
    unfed = program.unfed(needed(targets, cut_off(chosen.values())), targets, set(chosen.values()))
    if piped := [value.short_name for value in unfed if not has(value.node, Trait.PLACEHOLDER)]:
        cause = f"cut off the input pipeline at {_names.quoted(piped)}; use --input (inputs=) to cut elsewhere"
        warnings.warn(cause, stacklevel=3)
    nodes = needed(targets, cut_off([*chosen.values(), *unfed]))
    used = {*targets, *(value for node in nodes for value in node.inputs)}
    used |= {value for node in nodes for earlier in node.after for value in earlier.outputs}
    if unused := [name for name, value in chosen.items() if value not in used]:
        warnings.warn(f"kept the input {_names.quoted(unused)}, which the outputs do not use", stacklevel=3)
    # A model that is exported whole keeps every input of its signature, so that its callers need not change.
    whole = not typed and not chosen
    for key, value in keys.inputs.items():
        is_wanted = value in used or (whole and has(value.node, Trait.PLACEHOLDER))
        if is_wanted and value not in chosen.values():
            chosen.setdefault(key, value)
    chosen |= {value.short_name: value for value in unfed if value not in chosen.values()}
    defaulted = (name for name, value in chosen.items() if value.node.op == "PlaceholderWithDefault")
    return Ends(chosen, results, frozenset(name for name in defaulted if chosen[name].node in nodes))
