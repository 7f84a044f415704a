"""What to call a variable that cannot be `x`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from tfckpt._graph.graph import Value
from tfckpt._translate.primitives.op_types import ELEMENTWISE
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.names import Names, scopes_of
from tfckpt._translate.torch.structure.statements import Statement, readers_in, writers_in
from tfckpt._translate.torch.structure.words import in_our_words, says_nothing
from tfckpt._translate.torch.variables import LONGEST_VARIABLE, CodeVariables

ARRANGING = {"Cast", "Expand", "Identity", "Pad", "Reshape", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
ARRANGING |= {"_Flatten", "_Unflatten"}
_ELEMENTWISE = ELEMENTWISE | {"Hardsigmoid", "Hardswish", "Mish", "Prelu", "Rsqrt", "Silu"}
_RESULTS = {
    "Add": "total",
    "ArgMax": "classes",
    "AveragePool": "pooled",
    "Concat": "joined",
    "ConstantOfShape": "filled",
    "Gather": "chosen",
    "GlobalAveragePool": "pooled",
    "MatMul": "scores",
    "MaxPool": "pooled",
    "Mul": "product",
    "Range": "positions",
    "ReduceMean": "mean",
    "ReduceSum": "total",
    "Sigmoid": "gate",
    "Slice": "part",
    "Softmax": "weights",
    "Split": "part",
    "Sub": "difference",
    "_Attention": "context",
    "_Index": "part",
}
#: A variable that goes in under one of these names has it too.
_TELLING = ("query", "key", "value", "mask")


def handed_on(statement: Statement, variables: CodeVariables) -> str | None:
    """The variable that it only rearranges, or finishes with a norm or an activation."""
    tensors = list(dict.fromkeys(variable for variable in statement.reads if variable not in variables.numbers))
    is_light = statement.attributes and not statement.layer and len(tensors) == 1 and statement.op != "MatMul"
    is_plain = statement.op in ARRANGING or (statement.op in _ELEMENTWISE and len(tensors) == 1)
    return tensors[0] if tensors and (is_light or is_plain) and statement.op != "Sigmoid" else None


def want_telling_names(statements: Sequence[Statement], variables: CodeVariables) -> None:
    """What becomes a mask or a query is one from the start."""
    writers = writers_in(statements)
    for statement in reversed(statements):
        takes = dict(enumerate(_TELLING[:3])) if statement.op == "_Attention" else {}
        for place, name in {**takes, **statement.takes}.items():
            if name in _TELLING and statement.reads[place : place + 1] and statement.reads[place] in writers:
                variables.wanted.setdefault(statement.reads[place], name)
            elif name == "memory" and statement.reads[place] in writers:  # what an encoder's loop calls `x`
                variables.wanted[statement.reads[place]] = name
        name = variables.wanted.get(statement.writes[0], "") if statement.writes else ""
        if name in _TELLING and not statement.layer and (name == "mask" or statement.op in ARRANGING):
            for variable in statement.reads[: 1 if statement.op in ARRANGING else None]:
                source = writers.get(variable)
                if source and not source.attributes and source.op in (*ARRANGING, *ELEMENTWISE, "Split"):
                    variables.wanted.setdefault(variable, name)


def want_names_for_branches(statements: Sequence[Statement], variables: CodeVariables) -> None:
    """Within a block: each branch of a concatenation, and the branch that squeezes and excites."""
    writers, readers = writers_in(statements), readers_in(statements)

    def chain_to(variable: str) -> list[Statement]:
        """The steps that lead to it, and to nothing else."""
        chain = []
        while variable in writers and len(readers.get(variable, ())) == 1 and len(writers[variable].reads) == 1:
            chain.append(writers[variable])
            variable = chain[-1].reads[0]
        return chain

    for statement in statements:
        for number, chain in enumerate(map(chain_to, statement.reads), 1):
            if statement.op == "Concat" and len(statement.reads) > 2:
                variables.wanted.update({step.writes[0]: f"branch{number}" for step in chain})
            elif statement.op == "Mul" and chain and chain[-1].op in ("ReduceMean", "GlobalAveragePool"):
                variables.wanted.update({step.writes[0]: "scale" for step in chain})


def _own_description(statement: Statement, value: Value | None, use_scopes: bool) -> str:
    scopes = scopes_of(statement.node.attrs.get("_source", ""), keep_last=True)[:-1] if statement.node else []
    scope = re.sub(r"(?:_\d+)+$", "", in_our_words(scopes[-1])) if scopes and use_scopes else ""
    if value is not None and value.kind == "bool":
        return "mask"
    if "torch.zeros" in statement.text:
        return "zeros"
    return _RESULTS.get(statement.op) or ("value" if says_nothing(scope) else scope)


def described(
    statements: Iterable[Statement],
    variables: CodeVariables,
    arguments: Mapping[str, str],
    name_of: Callable[[Attribute], str],
    use_scopes: bool,
) -> dict[str, str]:
    """After the layer that gives it, or else after the op."""
    found, names = dict(arguments), Names(LONGEST_VARIABLE)
    for statement in (step for each in statements for step in (each, *each.steps)):
        source, holder = handed_on(statement, variables), statement.layer or next(iter(statement.attributes), None)
        for variable in statement.writes:
            value = variables.values.get(variable)
            if source in found and found[source] != "x" and not (value and value.kind == "bool"):
                found[variable] = variables.wanted.get(source, found[source])
            elif holder is not None and (statement.layer or not statement.reads or statement.op == "MatMul"):
                found[variable] = names.stem([name_of(holder)])
            else:
                found[variable] = _own_description(statement, value, use_scopes)
        taken = {
            statement.reads[place]: name
            for place, name in statement.takes.items()
            if name not in ("x", "other", "skip")
        }
        found.update({variable: name for variable, name in taken.items() if variable not in arguments})
    return found
