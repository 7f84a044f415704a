"""Taking out what `static_rnn` puts between its steps.

It joins a state that is no tuple. And with these conds it saves work when all rows have ended, or none has:

    If(max(lengths) <= step)  the old states  else  If(min(lengths) > step)  the new states  else  a select by row

The selects alone give the same.
"""

from __future__ import annotations

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, all_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.bodies import IF_OPS, branches, is_well_formed
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import SELECTS, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._layers.recognise.views import Cut, cut_input, cuts_of

_LENGTHS, _STEP = Name(), Name()
_ALL_ENDED = op("LessEqual", op("Max", _LENGTHS), _STEP)
_NONE_ENDED = op("Less", _STEP, op("Min", _LENGTHS))
_ENDED = op("LessEqual", _LENGTHS, _STEP)
#: None of these can fail for a row that has ended, and not for the others.
_IN_CELLS = (ARGUMENT, "Const", "MatMul", "BiasAdd", "ConcatV2", "Split", "Slice", "LSTMBlockCell", "GRUBlockCell")
#: Stands for the size of the batch.
_ANY_ROWS = 1 << 64


def _is_harmless(node: Node) -> bool:
    return node.op in (*_IN_CELLS, *IF_OPS, *SELECTS) or has(node, Trait.ELEMENTWISE | Trait.PASSES)


def _written_out(rewriter: Rewriter, body: Graph, inputs: list[Value]) -> list[Value]:
    inner = rewriter.enter(body, inputs)
    for node in body.order:
        if node.op != ARGUMENT and not _visit(inner, node):
            inner.copy(node)
    return [inner[value] for value in body.results]


def _visit(rewriter: Rewriter, node: Node) -> bool:
    if node.op not in IF_OPS or not is_well_formed(node):
        return False
    (predicate, *inputs), matcher, known = rewriter.inputs(node), Matcher(), Evaluator()
    all_ended = matcher.match(_ALL_ENDED, predicate)
    found, (short, full) = all_ended or matcher.match(_NONE_ENDED, predicate), branches(node)
    if not (found and short and full) or short.effects or full.effects or not all(map(_is_harmless, all_nodes(full))):
        return False
    if any(each.op not in (ARGUMENT, "Const") for each in short.nodes.values()):
        return False
    step, results = known.scalar(found[_STEP]), _written_out(rewriter, full, inputs)
    tests = {_LENGTHS: lambda value: value is found[_LENGTHS], _STEP: lambda value: known.scalar(value) == step}
    for result, shortcut in zip(results, _written_out(rewriter, short, inputs), strict=True):
        select = result.node
        if step is None or select.op not in SELECTS or not matcher.match(_ENDED, select.inputs[0], tests):
            return False
        side = select.inputs[1 if all_ended else 2]
        if side is not shortcut and not known.filling(side) == known.filling(shortcut) == 0:
            return False
    rewriter.replace(node, results)
    return True


def without_shortcuts(graph: Graph) -> Graph:
    """Each branch had a copy of the weights, and now all steps share one."""
    copies: dict[int, Value] = {}

    def share(rewriter: Rewriter, node: Node) -> bool:
        if node.op != "Const" or not is_weight(node):
            return False
        if (data := id(node.attrs["value"])) not in copies:
            copies[data] = rewriter.copy(node).outputs[0]
        rewriter[node.outputs[0]] = copies[data]
        return True

    return rewrite(without_unused(rewrite(graph, _visit)), share)


def _joined_parts(node: Node, whole: Value, known: Evaluator) -> list[Value]:
    """For an op that cuts a matrix at just the columns where it was joined: the parts that it gives."""
    join = whole.node
    if join.op != "ConcatV2" or len(whole.shape or ()) != 2 or known.integers(join.inputs[-1]) not in ([1], [-1]):
        return []
    parts, width = dict[tuple[Cut, ...], Value](), 0
    for part in join.inputs[:-1]:
        if not part.shape or not part.shape[-1]:
            return []
        parts[(Cut(1, width, width + part.shape[-1]),)] = part
        width += part.shape[-1]
    cuts = cuts_of(node, (_ANY_ROWS, width), known)
    taken = [tuple(cut for cut in own if cut != Cut(0, 0, _ANY_ROWS)) for own in cuts]
    return [parts[own] for own in taken] if all(own in parts for own in taken) else []


def with_states_apart(graph: Graph) -> Graph:
    """With `state_is_tuple=False`, each step joins its states, and the next one cuts them apart."""
    known = Evaluator()

    def visit(rewriter: Rewriter, node: Node) -> bool:
        whole = cut_input(node)
        if parts := _joined_parts(node, rewriter[whole], known) if whole else []:
            rewriter.replace(node, parts)
        return bool(parts)

    cuts_joins = any((whole := cut_input(node)) and whole.node.op == "ConcatV2" for node in graph.nodes.values())
    return without_unused(rewrite(graph, visit)) if cuts_joins else graph
