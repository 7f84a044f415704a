"""The two sides of a restore, each as a list of what it holds or wants, and the items that still lack a partner."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tfckpt import _names
from tfckpt._analysis import expected
from tfckpt._analysis.weight_names import is_counted, kind_and_rest, stem_and_number, usual_word
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import grouped
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, InMemory, WithoutValues
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import Error

#: TF1 numbers an optimizer's slots, and Keras names them.
_SLOTS = {
    **dict.fromkeys(("adam", "adam_m"), "m"),
    **dict.fromkeys(("adam_1", "adam_v"), "v"),
    "rmsprop": "rms",
    "rmsprop_1": "momentum",
    "adagrad": "accumulator",
    "exponentialmovingaverage": "average",
}
#: A Keras 3 key, and below it an own name that only repeats the layer's class.
_NUMBERED_LAYER = re.compile(r"(?:.*/)?(\w+?)(?:_\d+)?/vars/\d+\n(?:.*/)?\1(?:_\d+)?/\w+")


@dataclass(frozen=True, eq=False)
class Item:
    key: str
    dtype: DType | None
    shape: PartialShape | None
    binding: Binding
    #: Its place in the order in which the model was built, as far as that is known.
    order: int
    #: What it is to its layer, where a graph tells. These are the words of `kind`.
    part: str | None = None
    #: PyTorch's name with slashes, which then stands in for the key.
    alias: str | None = None

    @property
    def path(self) -> str:
        return self.alias or self.key.removesuffix(VALUE_SUFFIX).removesuffix(":0")

    @property
    def scope(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def is_in_flat_list(self) -> bool:
        """Whether the key is an entry of a flat list of variables, such as `variables/3`."""
        return self.scope.endswith("variables")

    @property
    def own_name(self) -> str:
        return self.alias or (self.binding.variable or self.path).removesuffix(":0")

    @property
    def leaf(self) -> str:
        return self.own_name.rpartition("/")[2].lower()

    @cached_property
    def numbered_scopes(self) -> list[tuple[str, int]]:
        """Its own name's scopes, each as a stem and a number. With no scope, the name is the layer's too."""
        scopes = self.own_name.split("/")[:-1] or [self.own_name]
        return [] if self.binding.by_position else [stem_and_number(scope) for scope in scopes]

    @cached_property
    def counts(self) -> list[tuple[str, int]]:
        """The stems and numbers of the parts of its names that a library made by counting, as in `dense_2`."""
        parts = dict.fromkeys([*self.path.split("/"), *self.own_name.split("/")])
        return [stem_and_number(part) for part in parts if is_counted(part)]

    @cached_property
    def names(self) -> set[tuple[str, ...]]:
        """The key and the variable's own name, in parts, with one spelling for synonyms."""
        own = self.own_name
        # Keras numbers unnamed layers across a whole process, so `dense_1` here need not be `dense_1` there.
        unnamed = _NUMBERED_LAYER.fullmatch(f"{self.key}\n{own}")
        texts = {self.path} if unnamed or self.binding.by_position else {self.path, own}
        if self.is_in_flat_list and own != self.path:  # `variables/9` here need not be `_trainable_variables/9` there
            texts = {own}
        if self.alias:  # a module's name joins its scopes with underscores
            texts.add(re.sub(r"[-_](?=[A-Za-z][^/]*/)", "/", self.alias))
        return {tuple(map(usual_word, text.lower().split("/"))) for text in texts}

    @cached_property
    def uncounted_names(self) -> set[tuple[str, ...]]:
        return set(map(without_counts, self.names))

    @cached_property
    def _kind_and_rest(self) -> tuple[str | None, str]:
        found = kind_and_rest(self.path.rpartition("/")[2].lower())
        return found if found[0] else kind_and_rest(self.leaf)

    @property
    def kind(self) -> str | None:
        return self.part or self._kind_and_rest[0]

    @property
    def layer(self) -> tuple[str, str] | None:
        """Equal for a layer's kernel and its bias."""
        layer = self.scope, self._kind_and_rest[1]
        return layer if self.kind and any(layer) else None

    @property
    def is_count(self) -> bool:
        """Such as how many samples a Normalization has seen. It is a weight in some formats, and not in others."""
        return self.shape == () and self.dtype is not None and self.dtype.kind == "int"

    @property
    def family(self) -> tuple[str, bool]:
        """Nothing is paired across roles, nor a number with a string."""
        return self.binding.role, self.dtype is None or self.dtype.itemsize > 0

    @property
    def slot(self) -> str:
        leaf = self.path.rpartition("/")[2].lower()
        return _SLOTS.get(leaf, leaf)


Marks = Callable[[Item], Iterable[Hashable]]


def without_counts(name: Iterable[str]) -> tuple[str, ...]:
    """The parts of a name, with `dense` for `dense_2`."""
    return tuple(stem_and_number(part)[0] if is_counted(part) else part for part in name)


def _without_values(item: expected.Expected) -> Data:
    return WithoutValues(item.dtype or dtypes.BY_NAME["float32"], tuple(size or 0 for size in item.shape or ()))


def _creation_order(contents: Contents) -> Iterator[str]:
    try:
        if (network := contents.network) is not None:
            key_of = {saved.variable: saved.key for saved in network.saved}
            yield from (key_of[node] for node in network.graph.nodes.values() if node in key_of)
    except Error:
        pass  # the roles have warned of the graph, and names give an order too
    yield from sorted(contents.data, key=_names.natural)


def items_of(contents: Contents) -> dict[str, Item]:
    order = {key: number for number, key in enumerate(dict.fromkeys(_creation_order(contents)))}
    return {
        key: Item(key, data.dtype, data.shape, contents.binding(key), order[key])
        for key, data in contents.data.items()
        if key != OBJECT_GRAPH_KEY
    }


def wanted_by(contents: Contents) -> tuple[Contents, dict[str, Item]]:
    """The graph as a checkpoint without values, and its items."""
    network = contents.network
    assert isinstance(network, TensorFlowNetwork)
    wanted = expected.by_key(network)
    data: dict[str, Data] = {key: _without_values(item) for key, item in wanted.items()}
    if objects := network.saved_objects:
        data[OBJECT_GRAPH_KEY] = InMemory(objects)
    contents = replace(contents, data=data, bundle_files=())
    items = items_of(contents)
    return contents, {key: replace(items[key], dtype=wanted[key].dtype, shape=wanted[key].shape) for key in items}


class Unpaired:
    """A pair is made only where neither side has a rival."""

    def __init__(self, extra: Mapping[str, Item], missing: Mapping[str, Item]) -> None:
        #: The checkpoint's, and the model's.
        self.extra, self.missing = dict(extra), dict(missing)
        #: The checkpoint's item, the model's, and the reason.
        self.paired: list[tuple[Item, Item, str]] = []

    def items(self) -> list[Item]:
        return [*self.extra.values(), *self.missing.values()]

    @property
    def sources(self) -> dict[str, str]:
        """The model's key to the checkpoint's."""
        return {target.key: source.key for source, target, _ in self.paired}

    def take(self, source: str, target: str, reason: str) -> None:
        if source in self.extra and target in self.missing:
            self.paired.append((self.extra.pop(source), self.missing.pop(target), reason))

    def pair(self, reason: str, marks: Marks, model_marks: Marks | None = None) -> bool:
        """Pair the items that alone share a mark. Says whether there were any."""
        ours, theirs = grouped(self.extra.values(), marks), grouped(self.missing.values(), model_marks or marks)
        sources: dict[str, set[str]] = {}
        targets: dict[str, set[str]] = {}
        for mark in ours.keys() & theirs.keys():
            # Two keys on each side are enough to show that there is a rival.
            for source in ours[mark]:
                targets.setdefault(source.key, set()).update(item.key for item in theirs[mark][:2])
            for target in theirs[mark]:
                sources.setdefault(target.key, set()).update(item.key for item in ours[mark][:2])
        sure = [(min(keys), key) for key, keys in sources.items() if len(keys) == 1 and targets[min(keys)] == {key}]
        for source_key, target_key in sure:
            self.take(source_key, target_key, reason)
        return bool(sure)
