"""Branches, loops and lists, as Python's own."""

from __future__ import annotations

import re

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._translate.primitives.builder import graphs_in, primitives_in
from tfckpt._translate.primitives.op_types import FAULT
from tfckpt._translate.torch.forward_pass import Code, ForwardPass, Number, writes, writes_as
from tfckpt._translate.torch.loop_states import roles_of
from tfckpt._translate.torch.printing import call, listed, model_type

writes_as(ConcatFromSequence="torch.cat({0})", SequenceAt="{0}[{1:number}]", SequenceEmpty="[]")


def _only_op(branch: Graph) -> Node | None:
    ops = [node for node in branch.nodes.values() if node.op != "Const"]
    return ops[0] if len(ops) == 1 and list(branch.results) == list(ops[0].outputs) else None


def _switched_layer(code: ForwardPass, node: Node, test: Value) -> str | None:
    """For an If that only puts a batch norm or a dropout in training mode, the one call that does."""
    on, off = _only_op(node.attrs["then_branch"]), _only_op(node.attrs["else_branch"])
    if on is None or off is None or on.inputs[0] is not off.inputs[0]:
        return None
    x, training = code.tensor(on.inputs[0]), code.operand(test)
    if on.op in ("Dropout", "_Drop") and off.op == "Identity" and on not in code.layers:
        rate = on.inputs[1]
        if code.is_number(test) and code.is_number(rate):
            return call("F.dropout", x, code.number(rate), training)
        return call("drop", x, f"{code.operand(rate)} * {training}")
    same = list(on.inputs) == list(off.inputs[:3]) and on.attrs.get("epsilon") == off.attrs.get("epsilon")
    if on.op == "_BatchStatistics" and same and off in code.layers:
        return call("batch_norm", code.layers[off], x, training)
    return None


@writes("If")
def _branch(code: ForwardPass, node: Node, test: Value) -> str:
    if text := _switched_layer(code, node, test):
        return text
    if (truth := test.constant()) is not None:
        code.write(taken := node.attrs["then_branch" if truth else "else_branch"])
        code.code.update(zip(node.outputs, map(code.code_of, taken.results), strict=True))
        return ""
    names = [code.variable(value) for value in node.outputs]
    for head, part in ((f"if {code.operand(test)}", "then_branch"), ("else", "else_branch")):
        with code.block(head):
            code.write(node.attrs[part])
            for name, result in zip(names, node.attrs[part].results, strict=True):
                code.line(f"{name} = {code.tensor(result)}")
    code.code.update(zip(node.outputs, names, strict=True))
    return ""


def _message(node: Node, fault: str) -> str:
    return ascii(f"{'/'.join(node.attrs['_source'].split('/')[-3:])} {fault}")


def _raise_if(code: ForwardPass, node: Node, test: str, fault: str) -> None:
    with code.block(f"if {test}"):
        code.line(call("raise ValueError", _message(node, fault)))


@writes("_Checked")
def _check(code: ForwardPass, node: Node, x: Value, wrong: Value) -> Code:
    if code.is_number(wrong):
        _raise_if(code, node, code.operand(wrong), node.attrs[FAULT])
    else:
        code.line(call("refuse_if", code.tensor(wrong), _message(node, node.attrs[FAULT])))
    return code.code_of(x)


@writes("_OfRank")
def _of_rank(code: ForwardPass, node: Node, x: Value) -> str:
    if x.shape:
        _raise_if(code, node, f"{code.tensor(x)}.ndim != {len(x.shape)}", f"must have {len(x.shape)} axes")
    else:
        _raise_if(code, node, f"{code.tensor(x)}.numel() != 1", "must be a single value")
    return code.tensor(x)


@writes("_Drop")
def _drop(code: ForwardPass, node: Node, x: Value, rate: Value) -> str:
    return call("drop", code.tensor(x), code.tensor(rate))


@writes("_Indices")
def _indices(code: ForwardPass, node: Node, x: Value) -> Code:
    text = call("not_negative", code.operand(x))
    return Number(text) if code.is_number(x) else text


def _is_read_later(code: ForwardPass, name: str, rest: Graph) -> bool:
    """Other values may stand for the variable, or for one of its sizes."""
    read = [value for node in primitives_in(rest) for value in node.inputs]
    read += [value for graph in graphs_in(rest) for value in graph.results]
    return any(name in re.findall(r"\w+", str(code.code.get(value, ""))) for value in read)


def _write_turn(code: ForwardPass, body: Graph, next_values: dict[str, Value]) -> None:
    """A state takes its next value as soon as that is there, if the old one is no longer needed."""
    states = {x.node.inputs[0] if x.node.op == "Identity" else x: name for name, x in next_values.items()}
    done, rest = Graph(), Graph()
    rest.nodes, rest.results = dict(body.nodes), body.results
    for name, node in body.nodes.items():
        done.nodes = {name: rest.nodes.pop(name)}
        code.write(done)
        for value in node.outputs if node.op not in ("Const", ARGUMENT) else ():
            text = code.code.get(value)
            if value in states and isinstance(text, str) and not _is_read_later(code, states[value], rest):
                code.line(f"{states[value]} = {text}")
                code.code[value] = states[value]


@writes("Loop")
def _loop(code: ForwardPass, node: Node, turns: Value | None, test: Value | None, *starts: Value) -> str:
    body: Graph = node.attrs["body"]
    (turn, going_on, *carried), (goes_on, *results) = body.arguments, body.results
    states = [code.named(role) for role in roles_of(carried, results)]
    lists = {code.named("outputs"): item for item in results[len(carried) :]}
    for name, start in (*zip(states, map(code.tensor, starts), strict=True), *((name, "[]") for name in lists)):
        code.line(f"{name} = {start}")
    step, running = code.named("step"), code.named("running")
    code.code.update({turn: Number(step), going_on: Number("True"), **dict(zip(carried, states, strict=True))})
    if test is not None:
        code.line(f"{running} = {code.operand(test)}")
    with code.block(f"while {running}" if turns is None else f"for {step} in range({code.number(turns)})"):
        _write_turn(code, body, dict(zip(states, results, strict=False)))
        for name, item in lists.items():
            code.line(f"{name}.append({code.tensor(item)})")
        updates = {name: code.tensor(result) for name, result in zip(states, results, strict=False)}
        updates = {name: text for name, text in updates.items() if text != name}
        updates |= {running: code.operand(goes_on)} if test is not None else {}
        if set(re.findall(r"\w+", listed(updates.values()))) & set(states):  # all must be read before any is set
            code.line(f"{listed(updates)} = {listed(updates.values())}")
        else:
            for name, text in updates.items():
                code.line(f"{name} = {text}")
    code.code.update(zip(node.outputs, [*states, *lists], strict=True))
    always_runs = test is None and turns is not None and (count := turns.constant()) is not None and count > 0
    for name, item in lists.items():
        sizes = [0, *(size or 0 for size in item.shape or ())]
        empty = call("torch.zeros", *sizes, dtype=model_type(item.dtype), device="device")
        if always_runs:
            code.line(f"{name} = torch.stack({name})")
            continue
        for head, text in ((f"if {name}", f"torch.stack({name})"), ("else", empty)):
            with code.block(head):
                code.line(f"{name} = {text}")
    return ""


@writes("SequenceLength")
def _length(code: ForwardPass, node: Node, items: Value) -> Code:
    return Number(f"len({code.tensor(items)})")


@writes("SequenceInsert")
def _insert(code: ForwardPass, node: Node, items: Value, item: Value, position: Value | None = None) -> str:
    text = code.tensor(items)
    if position is None:
        return f"[*{text}, {code.tensor(item)}]"
    return f"[*{text}[:{code.number(position)}], {code.tensor(item)}, *{text}[{code.number(position)}:]]"


@writes("SequenceErase")
def _erase(code: ForwardPass, node: Node, items: Value, position: Value | None = None) -> str:
    text = code.tensor(items)
    return f"{text}[:-1]" if position is None else call("without_item", text, code.number(position))


@writes("SplitToSequence")
def _as_list(code: ForwardPass, node: Node, x: Value, lengths: Value | None = None) -> str:
    pieces = "unbind()" if lengths is None else f"split([{listed(code.sizes(lengths))}])"
    return f"list({code.tensor(x)}.{pieces})"
