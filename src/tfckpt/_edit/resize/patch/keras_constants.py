"""A shape that a Keras model's author wrote out, in a Reshape layer or in the call of an op."""

from __future__ import annotations

from typing import Any

from tfckpt._edit.resize.axes.resizing import Resizing
from tfckpt._graph.graph import Node
from tfckpt._lazy import Array, np
from tfckpt._readers.keras.entries import containers


def changed_vectors(resizing: Resizing) -> list[Node]:
    """The constants that change. A number that is packed into a shape counts as that shape."""
    # A constant that is only indexed is a tensor's shape, which TensorFlow wrote out. No config holds it.
    written = (node for node in resizing.constants if any(user.op != "StridedSlice" for user in node.users))
    packed = (next((user for user in node.users if user.op == "Pack"), node) for node in written)
    return list(dict.fromkeys(packed))


def _numbers(vector: Node, resizing: Resizing | None) -> list[int | None]:
    """Without `resizing`, the old ones. None stands for a number that is computed."""
    numbers: list[int | None] = []
    for value in vector.inputs if vector.op == "Pack" else vector.outputs:
        new = resizing.constants.get(value.node) if resizing else None
        values = new.values if new else value.constant()
        numbers += [None] if values is None or values.dtype.kind != "i" else values.ravel().tolist()
    return numbers


def _spells(stored: list[Any], numbers: list[int | None]) -> bool:
    """Whether a list in the config gives these numbers. A Reshape leaves out the batch size."""
    if not stored or len(numbers) - len(stored) not in ((0, 1) if numbers[:1] == [None] else (0,)):
        return False
    pairs = zip(stored, numbers[-len(stored) :], strict=True)
    return all(isinstance(item, (list, dict)) if number is None else item == number for item, number in pairs)


def _revalue(stored: Any, old: Array, new: list[float]) -> str:
    """A number for each entry of an axis, such as a Normalization's mean of each colour."""
    lists = [item for item in containers(stored) if isinstance(item, list) and len(item) == len(old)]
    lists = [item for item in lists if all(type(number) in (int, float) for number in item)]
    lists = [item for item in lists if np.array_equal(np.array(item).astype(old.dtype), old)]
    for numbers in lists:
        numbers[:] = new
    return f"{len(old)} values -> {len(new)}" if lists else ""


def respell(stored: Any, vector: Node, resizing: Resizing) -> str:
    """Change the lists in some JSON that give the vector's numbers. Returns how, or "" if there is no such list."""
    if (values := vector.outputs[0].constant()) is not None and values.dtype.kind == "f":
        return _revalue(stored, values.ravel(), resizing.constants[vector].values.ravel().tolist())
    old, new = _numbers(vector, None), _numbers(vector, resizing)
    lists = [item for item in containers(stored) if isinstance(item, list) and _spells(item, old)]
    for numbers in lists:
        pairs = zip(list(numbers), new[-len(numbers) :], strict=True)
        numbers[:] = [item if size is None else size for item, size in pairs]
    return f"{old} -> {new}".replace("None", "?") if lists else ""
