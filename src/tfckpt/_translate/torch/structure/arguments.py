"""What to call the arguments of a `forward`, and the model's outputs."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tfckpt._graph.graph import Value, split_name
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.names import Names, scopes_of
from tfckpt._translate.torch.structure.classes import BlockClass
from tfckpt._translate.torch.structure.descriptions import ARRANGING, handed_on
from tfckpt._translate.torch.structure.statements import Statement, readers_in
from tfckpt._translate.torch.structure.words import says_nothing
from tfckpt._translate.torch.variables import LONGEST_VARIABLE, CodeVariables

#: What TensorFlow, Keras and TFLearn call an input or an output that its author did not name.
_UNNAMED_INPUT = re.compile(
    r"(?:.*_)?(?:placeholder(?:_with_default)?|dequeue(?:_many|_up_to)?|get_next|input_layer|keras_tensor|input_data_x)"
    r"(?:_\d+)*|(?:inputs?|args?|batch|data)(?:_\d+)+|input|shuffle_batch(?:_\d+)*"
    r"|(?:sequential|model|dense|conv\dd|embedding|lstm|gru|flatten|lambda|rescaling|reshape|dropout)(?:_\d+)?_input"
)
_UNNAMED_OUTPUT = re.compile(
    r"(?:sequential|model|dense|activation|add|bias_add|mat_mul|reshape|identity|exit|softmax|sigmoid|relu|concat|"
    r"tf_.*|conv\dd|clip_by_value|check_numerics|mul|squeeze|transpose|time_distributed|lambda|arg_max)(?:_v?\d+)*"
    r"|output_\d+"
)
_OUTPUTS = {"Softmax": "probabilities", "Sigmoid": "probabilities", "ArgMax": "classes"}
_RECURRENT = ("LSTM", "GRU", "RNN")


def _parts_played(variable: str, readers: Mapping[str, list[Statement]], variables: CodeVariables) -> Iterator[str]:
    """What the statements that it reaches take it for, the nearest first."""
    pending, seen = [variable], {variable}
    for current in pending:
        for reader in readers.get(current, ()):
            place, value = reader.reads.index(current), variables.values.get(current)
            if place in reader.takes:
                yield reader.takes[place]
            elif reader.op in _RECURRENT and place:
                is_last = reader.op == "LSTM" and reader.reads[-1] == current
                yield "lengths" if value and value.kind == "int" else "cell" if is_last else "hidden"
            elif reader.layer is not None:
                yield "ids" if reader.layer.function == "nn.Embedding" else "x"
            elif reader.op == "Concat":
                yield "skip"
            elif handed_on(reader, variables) == current or reader.op in ("Gather", "Where", "_Index"):
                pending += [each for each in reader.writes if each not in seen]
                seen.update(reader.writes)


def class_arguments(
    block: BlockClass, roles: Mapping[Attribute, str], known: Mapping[str, str], reserved: Iterable[str]
) -> list[str]:
    """`x`, and what each of the others is for. `known` has what the model calls its own variables."""
    variables, readers, names = block.variables, readers_in(block.statements), Names(LONGEST_VARIABLE, reserved)
    results = ["x"]
    for source, variable in list(block.inputs.items())[1:]:
        given = set(source.given.values())
        projections = {roles.get(reader.layer) for reader in readers.get(variable, ()) if reader.layer}
        parts = [part for part in _parts_played(variable, readers, variables) if part != "x"]
        outer = variables.wanted.get(min(given)) or known.get(min(given), "x") if len(given) == 1 else "x"
        if projections & {"key", "kv", "value"}:
            name = "values" if projections == {"value"} else "memory"
        elif outer != "x" and parts[:1] not in (["mask"], ["memory"]):
            name = outer
        else:
            name = parts[0] if parts else "size" if variable in variables.numbers else "other"
        results.append(names.new([name]))
    return results + [names.new([variables.wanted[number]]) for number in block.arguments[len(results) :]]


def model_arguments(
    given: Mapping[str, str], statements: Sequence[Statement], variables: CodeVariables, reserved: Iterable[str]
) -> list[str]:
    """`given` has each variable's name in the model. One that says nothing gives way to what the input is for."""
    names, readers, results = Names(LONGEST_VARIABLE, reserved), readers_in(statements), []
    names.taken.remove("x")
    for variable, name in given.items():
        shape, scopes = variables.values[variable].shape or (), scopes_of(split_name(name)[0], keep_last=True)
        scopes = [scope for scope in scopes[:-1] if not says_nothing(scope)] + scopes[-1:]
        if _UNNAMED_INPUT.fullmatch("_".join(scopes[-2:]) or "input") or _UNNAMED_INPUT.fullmatch(scopes[-1]):
            is_picture = len(shape) == 4 and shape[-1] in (1, 3) and 1 not in shape[1:3]
            part = next(_parts_played(variable, readers, variables), "x")
            scopes = ["images" if is_picture else "x" if part == "skip" else part]
        results.append(names.new(scopes))
    return results


def output_names(given: Iterable[str], values: Iterable[Value]) -> list[str]:
    """For the docstring. One that only a library has named is called after what it is."""
    names, results = Names(2 * LONGEST_VARIABLE), []
    for name, value in zip(given, values, strict=True):
        scopes = scopes_of(split_name(name)[0], keep_last=True)
        if _UNNAMED_OUTPUT.fullmatch(scopes[-1] if scopes else "output_0"):
            while value.node.op in ARRANGING:
                value = value.node.inputs[0]
            own = [scope for scope in scopes[-2:-1] if not (says_nothing(scope) or _UNNAMED_OUTPUT.fullmatch(scope))]
            state = ("outputs", "hidden", "cell")[value.number] if value.node.op in _RECURRENT else None
            scopes = [_OUTPUTS.get(value.node.op) or state or (own or ["output"])[0]]
        results.append(names.new(scopes))
    return results
