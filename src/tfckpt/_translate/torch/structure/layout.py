"""The model's own attributes: their names, which are also the names of its tensors, and the lines that make them."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tfckpt._translate.torch.attributes import MODULE_LIST, SEQUENTIAL, TENSOR, Attribute, Constructor
from tfckpt._translate.torch.names import AttributeTree, Names, Path, common_scope, expression, snake_case
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.loops import progression
from tfckpt._translate.torch.structure.words import (
    kind_of,
    numbered,
    saying_its_kind,
    says_nothing,
    scopes_in,
    shared_start,
)

_LONGEST = 32
#: A small model keeps its scopes as nested modules, and so the names that its weights have without a graph.
_MOST_SCOPES = 2
_CELLS = ("lstm", "gru", "rnn")
#: These have attributes, such as `dropout`, that are common names for a layer. So none has a layer within it.
_HOLD_NOTHING = ("dropout", *_CELLS)
_PLAIN_WORDS = ("attention", "bias", "bn", "conv", "dense", "depthwise", "embedding", "norm", "output", "pointwise")


def _as_in_the_model(attribute: Attribute) -> tuple[str, ...]:
    """Its own name, unless that is only a container's or a library's."""
    own, kind = snake_case(attribute.name[-1] if attribute.name else ""), kind_of(attribute)
    if attribute.is_dropout:
        return ("dropout",)
    if not says_nothing(own):
        return attribute.name
    return ("_".join([*scopes_in(attribute)[-1:], kind]),)


def _short_names(attributes: Sequence[Attribute]) -> list[str]:
    """Each has as few of its scopes as tell it from the others."""
    named = {each: scopes_in(each) for each in attributes if not (each.is_dropout or each.is_list)}
    outer = common_scope(named.values())
    scopes = {
        each: [scope for n, scope in enumerate(own) if outer[n : n + 1] != [scope]] for each, own in named.items()
    }

    words = [own[0].split("_")[:-1] for own in scopes.values() if len(own) == 1]
    prefix = "".join(f"{word}_" for word in shared_start(words)) if len(words) > 2 else ""
    scopes = {each: [own[0].removeprefix(prefix)] if len(own) == 1 else own for each, own in scopes.items()}

    def name(attribute: Attribute, count: int) -> str:
        if attribute.is_list:
            return attribute.name[0]
        own = scopes.get(attribute, [])
        is_plain = own and (own[-1] in _PLAIN_WORDS or own[-1].isdigit())
        parts, kind = own[-count - bool(is_plain) :], kind_of(attribute)
        parts = [part for part in parts if kind != "attention" or part != "dense"]
        is_vague = not parts or (kind in _CELLS and parts[-1] in ("fw", "bw"))
        return saying_its_kind(Names(_LONGEST).stem([*parts, kind] if is_vague else parts), kind)

    counts = Counter(name(attribute, 1) for attribute in attributes)
    return numbered([name(each, 1 if counts[name(each, 1)] == 1 else 2) for each in attributes])


def _generalised(constructors: Sequence[Constructor]) -> Constructor | None:
    """One call in `n` for them all, if they are equal or grow evenly."""
    first = constructors[0]
    if first.function in (SEQUENTIAL, MODULE_LIST) or any(each.function != first.function for each in constructors):
        return None
    texts = {name: progression([each.arguments[name] for each in constructors], "n") for name in first.arguments}
    return None if None in texts.values() else first.given({name: text or "" for name, text in texts.items()})


def _items(blocks: Sequence[Attribute]) -> Iterator[str]:
    """A run of equal blocks is one generator. So is a longer one whose sizes grow evenly."""
    constructors, start = [block.constructor for block in blocks], 0
    while start < len(blocks):
        stop = start + 1
        while stop < len(blocks) and _generalised(constructors[max(start, stop - 2) : stop + 1]):
            stop += 1
        common = _generalised(constructors[start:stop])
        is_equal = common == constructors[start]
        if common and stop - start >= (2 if is_equal else 4):
            yield f"*({common} for {'_' if is_equal else 'n'} in range({stop - start}))"
            start = stop
        else:
            yield _constructor(blocks[start])
            start += 1


def _constructor(attribute: Attribute) -> str:
    if not attribute.is_list:
        return str(attribute.constructor)
    items = list(_items(list(attribute.inner.values())))
    if attribute.function == SEQUENTIAL:
        return f"{SEQUENTIAL}({listed(items)})"
    return attribute.function + (items[0][1:] if len(items) == 1 and items[0][0] == "*" else f"([{listed(items)}])")


class ModelLayout:
    def __init__(self, attributes: Sequence[Attribute]) -> None:
        """They are those that nothing else holds, in the order of their use."""
        self.attributes = attributes
        names = list(map(_as_in_the_model, attributes))
        self._place(names)
        if any(attribute.inner for attribute in attributes) or not self._keeps_scopes(names):
            self._place([(name,) for name in _short_names(attributes)])
        #: For each attribute at any depth, its name in `state_dict()` and its expression.
        self.keys: dict[Attribute, str] = {}
        self.expressions: dict[Attribute, str] = {}
        for attribute, path in self._paths.items():
            self._enter(attribute, ".".join(path), expression(path))

    def _place(self, names: Sequence[Path]) -> None:
        self._tree, self._paths = AttributeTree(), dict[Attribute, Path]()
        plain = iter(numbered([name[0] for name in names if name == ("dropout",)]))
        for attribute, name in zip(self.attributes, names, strict=True):
            name = (next(plain),) if name == ("dropout",) else name
            text = _constructor(attribute)
            if attribute.function == TENSOR:
                self._paths[attribute] = self._tree.add_tensor(name, text, attribute.trains is not None)
            else:
                holds_others = kind_of(attribute) not in _HOLD_NOTHING and not attribute.inner
                self._paths[attribute] = self._tree.add_layer(name, text, holds_others)

    def _keeps_scopes(self, names: Sequence[Path]) -> bool:
        """Not if they are many, or are no Python names. Freezing a layer would also freeze those that lie within it."""
        paths = set(self._paths.values())
        scopes = {path[:count] for path in paths for count in range(1, len(path))}
        is_frozen = any(each.trains is False or not each.switches for each in self.attributes)
        are_kept = scopes <= {name[:count] for name in names for count in range(1, len(name))}
        has_cells = any(kind_of(each) in _CELLS for each in self.attributes)  # whose weights have new names anyway
        return (
            are_kept
            and not (has_cells and scopes)
            and len(scopes - paths) <= _MOST_SCOPES
            and not (is_frozen and scopes & paths)
        )

    def _enter(self, attribute: Attribute, key: str, text: str) -> None:
        self.keys[attribute], self.expressions[attribute] = key, text
        for name, inner in attribute.inner.items():
            self._enter(inner, f"{key}.{name}", f"{text}[{name}]" if attribute.is_list else f"{text}.{name}")

    @property
    def parts(self) -> dict[str, Attribute]:
        return {self.expressions[attribute]: attribute for attribute in self.attributes}

    def name_of(self, attribute: Attribute) -> str:
        """For a variable that holds its result."""
        return "features" if attribute.is_list else re.sub(r".*\.(?=\D)", "", self.keys[attribute])

    def lines(self) -> Iterator[str]:
        yield from self._tree.lines()
        for attribute, part in itertools.chain.from_iterable(
            zip(itertools.repeat(x), x.fixed) for x in self.attributes
        ):
            yield f"{self.expressions[attribute]}.{part}.requires_grad_(False)"
