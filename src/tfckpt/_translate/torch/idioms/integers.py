"""Arithmetic on sizes, done on Python's own integers, one at a time.

TensorFlow works out paddings and slices in small tensors. As tensors they would be slow to read and to run, and
torch.export could not follow them. So each small tensor that is made only of constants and sizes is taken apart into
an array of terms, and what can be worked out now is.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeAlias

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.dtypes import BOOL, INT64
from tfckpt._translate.primitives.translate import tidied
from tfckpt._translate.torch.idioms.peephole import Peephole

#: A number that is known now, or a scalar that is a plain number in the code.
_Term: TypeAlias = int | Value
#: A sum: the factor of each scalar. That of None is the constant.
_Sum: TypeAlias = Counter[Value | None]

_MOST_TERMS, _MOST_SIZES = 16, 8
#: Python's integers have no end, and so do not wrap around. Sizes are far below this.
_LARGEST = 1 << 31
_PLAIN_TYPES = ("int32", "int64", "bool")
_NUMBERS: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Div": operator.floordiv,
    "FloorDiv": operator.floordiv,
    "Max": max,
    "Min": min,
    "Mod": operator.mod,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Sub": operator.sub,
}
_TRUTHS: dict[str, Callable[..., int]] = {
    "And": operator.and_,
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Not": operator.not_,
    "Or": operator.or_,
}
_RESHAPES = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "_Flatten", "_Unflatten")


class _NotPlain(Exception):
    """The op stays as it is. It may be one that fails as the model runs."""


def _array(terms: Any) -> Array:
    return np.array(terms, object)


def _fixed(terms: Array) -> list[int]:
    if any(isinstance(term, Value) for term in terms.flat):
        raise _NotPlain
    return list(terms.flat)


def _slice(x: Array, *bounds: Array) -> Array:
    if len(bounds) < 3:
        raise _NotPlain
    starts, stops, axes, *steps = map(_fixed, bounds)
    cuts = [slice(None)] * x.ndim
    for axis, start, stop, step in zip(axes, starts, stops, steps[0] if steps else [1] * len(axes), strict=True):
        if step < 1:
            raise _NotPlain
        cuts[axis] = slice(start, stop, step)
    return x[tuple(cuts)]


def _padded(x: Array, amounts: Array) -> Array:
    widths = _fixed(amounts)
    if not all(0 <= width <= _MOST_TERMS for width in widths):
        raise _NotPlain
    padded = np.zeros([size + widths[axis] + widths[x.ndim + axis] for axis, size in enumerate(x.shape)], object)
    padded[tuple(slice(start, start + size) for start, size in zip(widths, x.shape, strict=False))] = x
    return padded


class _Integers(Peephole):
    def __init__(self, top: Graph) -> None:
        super().__init__(top, {})
        self.terms: dict[Value, Array] = {}
        self.sums: dict[Value, _Sum] = {}

    def _terms_of(self, value: Value) -> Array:
        is_small = value.node.op == "Const" and value.node.attrs["value"].size <= _MOST_TERMS
        if is_small and value.type_name in _PLAIN_TYPES and not value.node.stored:
            return _array(value.node.attrs["value"].load().tolist()).reshape(value.node.attrs["value"].shape)
        if value not in self.terms:
            raise _NotPlain
        return self.terms[value]

    def _scalar(self, term: _Term) -> Value:
        return term if isinstance(term, Value) else self.constant(term, BOOL if isinstance(term, bool) else INT64)

    def _new(self, op: str, *terms: _Term, **attrs: Any) -> Value:
        return self.add(op, list(map(self._scalar, terms)), BOOL if op in _TRUTHS else INT64, (), **attrs)

    def _sum(self, term: _Term) -> _Sum:
        return Counter(self.sums.get(term, {term: 1}) if isinstance(term, Value) else {None: term})

    def _added(self, op: str, a: _Term, b: _Term) -> _Term:
        """What is added and then taken away again is left out."""
        total = self._sum(a)
        (total.update if op == "Add" else total.subtract)(self._sum(b))
        unknown, constant = [term for term, factor in total.items() if term and factor], total[None]
        if not unknown:
            return constant
        if len(unknown) > 1 or total[unknown[0]] != 1:
            result = self._new(op, a, b)
        elif constant:
            result = self._new("Add" if constant > 0 else "Sub", unknown[0], abs(constant))
        else:
            return unknown[0]
        self.sums.update({result: total} if len(total) <= _MOST_TERMS else {})
        return result

    def _apply(self, op: str, *terms: _Term) -> _Term:
        first, last = terms[0], terms[-1]
        if op == "Where":
            return self._new(op, *terms) if isinstance(first, Value) else terms[1] if first else last
        if any(isinstance(term, int) and abs(term) >= _LARGEST for term in terms):
            raise _NotPlain
        if op in ("Div", "FloorDiv", "Mod") and isinstance(last, int) and last < 1:
            raise _NotPlain
        if not any(isinstance(term, Value) for term in terms):
            if abs(result := (_NUMBERS | _TRUTHS)[op](*terms)) >= _LARGEST:
                raise _NotPlain
            return result
        if op in ("Add", "Sub"):
            return self._added(op, first, last)
        if op in ("And", "Or") and not (isinstance(first, Value) and isinstance(last, Value)):
            known, other = (last, first) if isinstance(first, Value) else (first, last)
            return other if known == (op == "And") else known
        if op in ("Mul", "Div", "FloorDiv") and (last == 1 or (first == 1 and op == "Mul")):
            return first if last == 1 else last
        return self._new("FloorDiv" if op == "Div" else op, *terms)

    def _reduced(self, op: str, terms: Array, result: _Term) -> _Term:
        for term in terms.flat:
            result = self._apply(op, result, term)
        return result

    def _size(self, x: Value, axis: int) -> _Term:
        """One step of a sequence may be needed for nothing but its sizes, so those are read from the whole."""
        size, step = (self.extents.of(x) or [])[axis], x.node
        if size.number is not None:
            return size.number
        whole = self.extents.of(step.inputs[0]) if step.op == "Gather" and step.inputs[1].shape == () else None
        if whole and size in whole:
            x, axis = step.inputs[0], whole.index(size)
        return self._new("Gather", self.add("Shape", [x], INT64, (len(x.shape or ()),)), axis)

    def _elementwise(self, node: Node, given: list[Array]) -> Array:
        rounds_to_zero = node.attrs.get("fmod") or (node.op == "Div" and not node.attrs.get("_not_negative"))
        is_typed = node.op in _TRUTHS or node.outputs[0].kind == "int"
        if rounds_to_zero or not is_typed or (node.op in ("Max", "Min") and len(given) != 2):
            raise _NotPlain
        arrays = np.broadcast_arrays(*given)
        if arrays[0].size > _MOST_TERMS:
            raise _NotPlain
        columns = zip(*(array.flat for array in arrays), strict=True)
        return _array([self._apply(node.op, *terms) for terms in columns]).reshape(arrays[0].shape)

    def _worked_out(self, node: Node) -> list[Array]:
        op, attrs, shape = node.op, node.attrs, node.outputs[0].shape
        if op == "Shape" and (extents := self.extents.of(node.inputs[0])) is not None:
            return [_array([self._size(node.inputs[0], axis) for axis in range(len(extents))])]
        if not node.inputs:
            raise _NotPlain
        x, *rest = given = [self._terms_of(value) for value in node.inputs]
        if op in _NUMBERS or op in _TRUTHS or op == "Where":
            return [self._elementwise(node, given)]
        if op == "Cast" and node.inputs[0].kind == node.outputs[0].kind:
            if any(isinstance(term, int) and abs(term) >= _LARGEST for term in x.flat):
                raise _NotPlain
            return [x]
        if op == "Reshape" and (attrs.get("allowzero") or 0 not in _fixed(rest[0])):
            return [x.reshape(_fixed(rest[0]))]
        if op in _RESHAPES and shape is not None and None not in shape:
            return [x.reshape([size or 0 for size in shape])]
        if op == "Split":
            cuts = np.cumsum(_fixed(rest[0]))[:-1] if rest else len(node.outputs)
            return np.split(x, cuts, attrs["axis"])
        if op == "ReduceProd" and x.ndim == 1 and rest and rest[0].size == 1:
            return [_array(self._reduced("Mul", x, 1)).reshape([1] * attrs["keepdims"])]
        moves: dict[str, Callable[[], Any]] = {
            "Concat": lambda: np.concatenate(given, attrs["axis"]),
            "Gather": lambda: x.take(np.reshape(_fixed(rest[0]), rest[0].shape), attrs.get("axis", 0)),
            "Slice": lambda: _slice(x, *rest),
            "Transpose": lambda: x.transpose(attrs["perm"]),
        }
        if op == "Pad" and len(rest) == 1 and "mode" not in attrs and node.outputs[0].kind == "int":
            return [_padded(x, rest[0])]
        if op not in moves:
            raise _NotPlain
        return [_array(moves[op]())]

    def _as_value(self, terms: Array, like: Value) -> Value | None:
        """The code has plain scalars, and plain vectors of integers. Other tensors stay, for any op that needs them."""
        if terms.ndim > 1 or terms.size > _MOST_SIZES or (terms.ndim and like.kind == "bool"):
            return None
        if not any(isinstance(term, Value) for term in terms.flat):
            return self.constant(terms.tolist(), like.dtype)
        parts = [self._scalar(term) for term in terms.flat]
        if terms.ndim:
            parts = [self.add("Unsqueeze", [part, self.constant([0])], part.dtype, (1,)) for part in parts]
            return self.add("Concat", parts, like.dtype, terms.shape, axis=0)
        return parts[0] if parts[0].dtype == like.dtype else self.add("Cast", parts, like.dtype, (), to=like.dtype)

    def _check_plainly(self, node: Node) -> None:
        x, wrong = node.inputs
        is_wrong = self._reduced("Or", self._terms_of(wrong), False)
        if is_wrong is False:
            self.replaced[node.outputs[0]] = x
            return
        node.inputs = [x, self._scalar(is_wrong)]
        if x in self.terms and self.terms[x].ndim > 1:  # whichever term is used brings the check along
            terms = [self._new("_Checked", term, node.inputs[1], **node.attrs) for term in self.terms[x].flat]
            self.terms[node.outputs[0]] = _array(terms).reshape(self.terms[x].shape)

    def offer(self, node: Node) -> None:
        try:
            if node.op == "_Checked":
                return self._check_plainly(node)
            found = self._worked_out(node) if node.outputs[0].type_name in _PLAIN_TYPES else []
        except (_NotPlain, IndexError, TypeError, ValueError):  # NumPy refuses what the model would refuse as it runs
            return None
        for value, terms in zip(node.outputs, found, strict=False):
            if terms.size <= _MOST_TERMS:
                new = self.replaced[value] = self._as_value(terms, value) or value
                self.terms[new] = terms
        return None


def work_out_integers(top: Graph) -> None:
    _Integers(top).walk(top)
    tidied(top)
