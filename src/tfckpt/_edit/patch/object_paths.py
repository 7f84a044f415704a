"""Keeping a TF2 object graph true when keys are renamed or dropped.

Restoring follows the edges' names and only then reads a key. So a new key needs new edges, and it is best
to move whole objects: they carry slots, tables and the other paths that lead to their variables.
"""

from __future__ import annotations

import operator
import re
from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import keep
from tfckpt.errors import EditError

Path: TypeAlias = tuple[str, ...]
#: For each new path: the object that it must lead to, and that object's old key.
Holders: TypeAlias = dict[Path, tuple[int, str]]

ATTRIBUTES = "/.ATTRIBUTES/"
_EDGE = "TrackableObjectGraph.TrackableObject.ObjectReference"
_SLOT = "/.OPTIMIZER_SLOT/"
#: tf.train.Checkpoint keeps this on the root, whatever it wraps.
_COUNTER = ("save_counter",)


class Move(NamedTuple):
    old: Path
    new: Path
    #: The numbers of the object that moves, and of the one that held it.
    parent: int
    moved: int


def path_of(key: str) -> Path:
    head = key.partition(ATTRIBUTES)[0]
    return tuple(re.sub(r"\.([.S])", lambda m: "." if m[1] == "." else "/", name) for name in head.split("/") if head)


def _child(node: Message, name: str) -> int | None:
    return next((child.node_id for child in node.children if child.local_name == name), None)


def _walk(message: Message, path: Path) -> int | None:
    number: int | None = 0
    for name in path:
        number = None if number is None else _child(message.nodes[number], name)
    return number


def _detach(node: Message, name: str) -> None:
    keep(node.children, lambda child: child.local_name != name)


def detach_objects(message: Message, gone: set[int]) -> None:
    """Remove every edge to these objects. The message may also be a SavedModel's own object graph."""

    def stays(slot: Message) -> bool:
        return gone.isdisjoint((slot.original_variable_node_id, slot.slot_variable_node_id))

    for node in message.nodes:
        keep(node.children, lambda child: child.node_id not in gone)
        keep(node.slot_variables, stays)


def _link(node: Message, name: str, number: int) -> None:
    _detach(node, name)
    # First, because where two paths lead to one object TensorFlow binds it by the earlier.
    node.children.insert(0, protobuf.new(_EDGE, node_id=number, local_name=name))


def _attach(message: Message, path: Path, number: int) -> None:
    """Make the path lead to the object, through new objects where it has to."""
    node = message.nodes[0]
    for name in path[:-1]:
        if (child := _child(node, name)) is None:
            child, holder = len(message.nodes), message.nodes.add()
            if hasattr(holder, "has_checkpoint_values"):  # only the checkpoint's graph records that
                holder.has_checkpoint_values.value = True
            _link(node, name, child)
        node = message.nodes[child]
    _link(node, path[-1], number)


class _Index:
    """Paths in sorted order, to find those below one of them."""

    def __init__(self, pairs: Mapping[Path, Path]) -> None:
        self.pairs, self.sorted = pairs, sorted(pairs)

    def moves_whole(self, prefix: Path, to: Path) -> bool:
        for position in range(bisect_left(self.sorted, prefix), len(self.sorted)):
            path = self.sorted[position]
            if path[: len(prefix)] != prefix:
                break
            if self.pairs[path] != to + path[len(prefix) :] and _COUNTER not in (path, self.pairs[path]):
                return False
        return True


def _moves(paths: Mapping[Path, Path]) -> Iterator[tuple[Path, Path]]:
    """The highest objects that move with everything in them, and take their new place alone."""
    forward, backward = _Index(paths), _Index({new: old for old, new in paths.items()})
    verdicts: dict[tuple[Path, Path], bool] = {}
    for old, new in paths.items():
        if old == new:
            continue
        alike = map(operator.eq, reversed(old), reversed(new))
        for cut in range(sum(takewhile(bool, alike)), -1, -1):  # the last names that the two have in common
            move = old[: len(old) - cut], new[: len(new) - cut]
            if move not in verdicts:
                verdicts[move] = not cut or (forward.moves_whole(*move) and backward.moves_whole(*move[::-1]))
                if verdicts[move]:
                    yield move
            if verdicts[move]:
                break


def _edge_moves(message: Message, paths: Mapping[Path, Path]) -> dict[Path, Path]:
    """The root cannot move or be replaced, so there its children do."""
    moves: dict[Path, Path] = {}
    for old, new in _moves(paths):
        if old and new:
            moves[old] = new
        else:
            names = [child.local_name for child in message.nodes[_walk(message, old) or 0].children]
            moves |= {(*old, n): (*new, n) for n in names if paths.get((*old, n), (*new, n)) == (*new, n)}
    return moves


def _new_stems(objects: ObjectGraph, keys: Mapping[str, str]) -> dict[str, str]:
    """The new name for each name that an object was saved under. The keys of one name must move together."""
    stems = objects.stems(keys)
    savers = [node.registered_saver.name for node in objects.nodes if node.registered_saver.name]
    renamed: dict[str, str] = {}
    for old, new in keys.items():
        stem = stems.get(old)
        if stem is None:
            if savers and new != old:
                cause = f"must keep its name, because the code of the registered saver {savers[0]!r} chose it"
                raise EditError(cause, tensor=old)
            continue
        ending = old[old.index(ATTRIBUTES) :] if ATTRIBUTES in stem else old[len(stem) :]
        if not new.endswith(ending):
            raise EditError(f"would become {new!r}, but TensorFlow needs the ending {ending!r}", tensor=old)
        new_stem = new.removesuffix(old[len(stem) :])
        if renamed.setdefault(stem, new_stem) != new_stem:
            cause = "is one of several keys of an object, such as a table's -keys and -values; rename them alike"
            raise EditError(cause, tensor=old)
    return renamed


def _rename_stems(node: Message, renamed: Mapping[str, str]) -> list[tuple[str, str]]:
    """Give one object its new names. Returns each old name with the new one."""
    pairs = []
    for attribute in node.attributes:
        old = attribute.checkpoint_key
        attribute.checkpoint_key = renamed.get(old, old)
        pairs.append((old, attribute.checkpoint_key))
    if (old := node.registered_saver.object_name) in renamed:
        node.registered_saver.object_name = renamed[old]
        pairs.append((old, renamed[old]))
    # An attribute without a tensor, such as an old OBJECT_CONFIG_JSON, has no say in where the object goes.
    return [(old, new) for old, new in pairs if old in renamed]


def renamed_objects(objects: ObjectGraph, keys: Mapping[str, str]) -> tuple[Message, list[Move], Holders]:
    """A copy that has the new keys but the old edges, the moves that its edges need, and where those must lead."""
    message, renamed = protobuf.copy(objects.message), _new_stems(objects, keys)
    paths: dict[Path, Path] = {}
    holders: Holders = {}
    for number, node in enumerate(message.nodes):
        for old, new in _rename_stems(node, renamed):
            if _SLOT in old or _walk(objects.message, path_of(old)) != number:
                continue
            if paths.setdefault(path_of(old), path_of(new)) != path_of(new):
                raise EditError("is one of several keys of an object; rename them alike", tensor=old)
            holders[path_of(new)] = number, old
    moves = [
        Move(old, new, _walk(message, old[:-1]) or 0, _walk(message, old) or 0)
        for old, new in _edge_moves(message, paths).items()
    ]
    return message, moves, holders


def move_edges(message: Message, moves: list[Move], staying: Container[int] = ()) -> None:
    """The objects in `staying` keep their edges to what moves away."""
    for move in moves:
        if move.parent not in staying:
            _detach(message.nodes[move.parent], move.old[-1])
    for move in sorted(moves, key=lambda move: len(move.new)):
        _attach(message, move.new, move.moved)


def check_paths(message: Message, holders: Holders) -> None:
    for path, (number, key) in holders.items():
        if _walk(message, path) != number:
            raise EditError(f"cannot move to {'/'.join(path)!r}, which leads to another object", tensor=key)


def with_renamed(objects: ObjectGraph, keys: Mapping[str, str]) -> bytes:
    """`keys` maps every key to its new name, or to itself."""
    message, moves, holders = renamed_objects(objects, keys)
    move_edges(message, moves)
    check_paths(message, holders)
    return protobuf.serialize(message)


def without(objects: ObjectGraph, keys: set[str]) -> bytes:
    """Objects keep their numbers; those that lost their values can no longer be reached."""
    message, emptied = protobuf.copy(objects.message), set()
    stems = set(objects.stems(keys).values())
    for number, node in enumerate(message.nodes):
        lost = any(attribute.checkpoint_key in stems for attribute in node.attributes)
        keep(node.attributes, lambda attribute: attribute.checkpoint_key not in stems)
        lost_saver = node.registered_saver.object_name in stems
        if lost_saver:
            node.ClearField("registered_saver")
        if (lost or lost_saver) and not node.attributes and not node.children:
            emptied.add(number)
    detach_objects(message, emptied)
    return protobuf.serialize(message)
