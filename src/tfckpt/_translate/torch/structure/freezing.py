"""The fewest lines that freeze what was frozen, and that keep a batch norm on its statistics where it was."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping

from tfckpt._translate.torch.attributes import Attribute

_BATCH_NORMS = "(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)"
#: Whether a layer or a tensor must be chosen, or must not. None if it makes no difference.
Choice = Callable[[Attribute], bool | None]


def _verdict(attribute: Attribute, is_chosen: Choice) -> frozenset[bool | None]:
    return frozenset(map(is_chosen, attribute.leaves())) - {None}


def _covering(parts: Mapping[str, Attribute], is_chosen: Choice) -> Iterator[str]:
    """Expressions for the largest parts that hold all that is chosen, and nothing that must not be."""
    for text, attribute in parts.items():
        verdict = _verdict(attribute, is_chosen)
        if verdict == {True}:
            yield text
        elif True in verdict and attribute.is_list:
            yield from _covering_items(text, list(attribute.inner.values()), is_chosen)
        elif True in verdict:
            yield from _covering({f"{text}.{name}": inner for name, inner in attribute.inner.items()}, is_chosen)


def _covering_items(text: str, items: list[Attribute], is_chosen: Choice) -> Iterator[str]:
    for is_whole, run in itertools.groupby(range(len(items)), lambda n: _verdict(items[n], is_chosen) == {True}):
        places = list(run)
        if is_whole and len(places) > 1:
            yield f"{text}[{places[0] or ''}:{'' if places[-1] + 1 == len(items) else places[-1] + 1}]"
        else:
            yield from _covering({f"{text}[{place}]": items[place] for place in places}, is_chosen)


def _for_each_batch_norm(leaves: list[Attribute], action: str, test: str = "") -> list[str]:
    kinds = {leaf.function for leaf in leaves if leaf.is_batch_norm}
    classes = kinds.pop() if len(kinds) == 1 else _BATCH_NORMS
    return ["for module in self.modules():", f"    if isinstance(module, {classes}){test}:", f"        module.{action}"]


def _leaves_of(parts: Mapping[str, Attribute]) -> list[Attribute]:
    return [leaf for attribute in parts.values() for leaf in attribute.leaves()]


def freezing_lines(parts: Mapping[str, Attribute]) -> list[str]:
    """`parts` has the model's own attributes, by their expressions."""
    leaves = _leaves_of(parts)
    norms = [leaf for leaf in leaves if leaf.is_batch_norm]
    ways = []
    for by_class in (False, True) if norms and not any(norm.trains for norm in norms) else (False,):

        def trains(leaf: Attribute, by_class: bool = by_class) -> bool | None:
            return None if by_class and leaf.is_batch_norm else leaf.trains

        last = _for_each_batch_norm(leaves, "requires_grad_(False)") if by_class else []
        frozen = _covering(parts, lambda leaf: None if trains(leaf) is None else not trains(leaf))
        ways.append([*(f"{text}.requires_grad_(False)" for text in frozen), *last])
        if not any(leaf.trains and leaf.fixed for leaf in leaves):
            thawed = (f"{text}.requires_grad_(True)" for text in _covering(parts, trains))
            ways.append(["self.requires_grad_(False)", *thawed, *last])
    return min(ways, key=len)


def train_method(parts: Mapping[str, Attribute]) -> tuple[str, list[str]] | None:
    """Its docstring and its lines, if some batch norm keeps to its statistics."""
    leaves = _leaves_of(parts)
    norms = [leaf for leaf in leaves if leaf.is_batch_norm]
    if all(norm.switches for norm in norms):
        return None
    about = "These batch norms kept their statistics while the original trained."
    if all(norm.switches == norm.trains and "bias" not in norm.fixed for norm in norms):
        about = "As in Keras, a batch norm that is frozen keeps its statistics."
        lines = _for_each_batch_norm(leaves, "eval()", " and not module.bias.requires_grad")
    elif not any(norm.switches for norm in norms):
        lines = _for_each_batch_norm(leaves, "eval()")
    else:

        def stays(leaf: Attribute) -> bool | None:
            return not leaf.switches if leaf.is_batch_norm else False if leaf.is_dropout else None

        lines = [f"{text}.eval()" for text in _covering(parts, stays)]
    return about, ["super().train(mode)", *lines, "return self"]
