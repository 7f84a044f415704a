"""The TF2 object graph: the tree of Python objects that a checkpoint's keys are paths through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tfckpt._graph.walks import reach
from tfckpt._storage import protobuf
from tfckpt._storage.formats.bundle import VALUE_SUFFIX as VALUE_SUFFIX
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


class Slot(NamedTuple):
    """One of an optimizer's variables, and the weight that it belongs to. Both are given by their numbers."""

    owner: int
    name: str
    variable: int


def _slot(record: protobuf.Message) -> Slot:
    return Slot(record.original_variable_node_id, record.slot_name, record.slot_variable_node_id)


class ObjectGraph:
    """Objects are numbered; 0 is the root, and an object can have several parents."""

    def __init__(self, content: bytes, file: object) -> None:
        self.message = protobuf.parse("TrackableObjectGraph", content, file, OBJECT_GRAPH_KEY)
        self.nodes = list(self.message.nodes)
        self.children = [{child.local_name: child.node_id for child in node.children} for node in self.nodes]
        self.slots = [list(map(_slot, node.slot_variables)) for node in self.nodes]
        numbers = [number for children in self.children for number in children.values()]
        numbers += [number for slots in self.slots for slot in slots for number in (slot.owner, slot.variable)]
        if not all(0 <= number < len(self.nodes) for number in numbers):
            raise CorruptError("refers to objects that it does not hold", file=file, tensor=OBJECT_GRAPH_KEY)

    @cached_property
    def keys(self) -> dict[int, str]:
        """The checkpoint key of each object that is a variable."""
        return {
            number: attribute.checkpoint_key
            for number, node in enumerate(self.nodes)
            for attribute in node.attributes
            if attribute.name == "VARIABLE_VALUE"
        }

    @cached_property
    def variable_names(self) -> dict[str, str]:
        """Key to the variable's own name, which need not be unique."""
        attributes = (attribute for node in self.nodes for attribute in node.attributes)
        return {a.checkpoint_key: a.full_name for a in attributes if a.full_name}

    @cached_property
    def copies(self) -> dict[str, str]:
        """Early Keras 3 exports each weight twice, and each loader may use another. This pairs their keys."""

        def by_name(attribute: str) -> dict[str, str]:
            keys = [self.keys[number] for number in self.items(0, attribute) if number in self.keys]
            counts = Counter(self.variable_names.get(key) for key in keys)
            return {name: key for key in keys if (name := self.variable_names.get(key)) and counts[name] == 1}

        used = by_name("_all_variables") if self.nodes else {}
        listed = by_name("variables") if used else {}
        return {key: used[name] for name, key in listed.items() if used.get(name, key) != key}

    @cached_property
    def untrained(self) -> set[str]:
        """The keys that an object lists among its variables but not among those that train, as Keras's do."""
        numbers: set[int] = set()
        for number, children in enumerate(self.children):
            if "trainable_variables" in children:
                numbers |= set(self.items(number, "variables")) - set(self.items(number, "trainable_variables"))
        # `fit` also leaves alone what Keras does not list at all.
        if self.nodes and {"keras_api", "trainable_variables"} <= self.children[0].keys():
            numbers |= self.keys.keys() - set(self.items(0, "trainable_variables"))
        keys = {self.keys[number] for number in numbers if number in self.keys}
        return keys | {self.copies[key] for key in keys if key in self.copies}

    def stems(self, keys: Iterable[str]) -> dict[str, str]:
        """For each key, the name under which an object saved it. Keys that no object claims are left out.

        The object graph records only the start of some keys. A table's `t/.ATTRIBUTES/table` is stored as
        `table-keys` and `table-values`, and an iterator's `ITERATOR` as `ITERATOR_STATE`. A registered saver
        is told the object's name, and adds what it likes.
        """
        attributes = {attribute.checkpoint_key for node in self.nodes for attribute in node.attributes}
        registered = {node.registered_saver.object_name for node in self.nodes if node.registered_saver.name}
        stems = {}
        for key in keys:
            for end in range(len(key), 0, -1):
                whole_word = not key[end : end + 1].isalnum()
                if key[:end] in attributes or (whole_word and key[:end] in registered):
                    stems[key] = key[:end]
                    break
        return stems

    def reachable(self, starts: Iterable[int], without: Iterable[int] = ()) -> set[int]:
        blocked = set(without)
        present = (number for number in starts if number < len(self.nodes))
        return reach(present, lambda number: [n for n in self.children[number].values() if n not in blocked])

    def items(self, number: int, name: str) -> list[int]:
        """The elements of an object's list attribute."""
        children = self.children[number]
        return list(self.children[children[name]].values()) if name in children else []


def same_objects(ours: ObjectGraph, theirs: ObjectGraph, start: int = 0) -> dict[str, str]:
    """The model's key to the checkpoint's. TF2 follows attribute names from the root, so the two may differ.

    `start` is the object of the checkpoint that the model's root is.
    """
    found = {0: start} if ours.nodes and theirs.nodes else {}
    queue = list(found)
    for number in queue:
        children = ours.children[found[number]]
        for name, child in theirs.children[number].items():
            if name in children and child not in found:
                found[child] = children[name]
                queue.append(child)
    for number in queue:
        saved = {(slot.owner, slot.name): slot.variable for slot in ours.slots[found[number]]}
        for slot in theirs.slots[number]:
            if (own := saved.get((found.get(slot.owner, -1), slot.name))) is not None:
                found[slot.variable] = own
    return {theirs.keys[a]: ours.keys[b] for a, b in found.items() if a in theirs.keys and b in ours.keys}


def read_object_graph(data: Mapping[str, Data], file: object) -> ObjectGraph | None:
    stored = data.get(OBJECT_GRAPH_KEY)
    if stored is None or stored.dtype.kind != "string" or stored.shape != ():
        return None
    return ObjectGraph(stored.load().item(), file)
