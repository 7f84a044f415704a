"""Non-maximum suppression, written out with one turn for each box that it may keep."""

from __future__ import annotations

from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.control import MOST_UNROLLED
from tfckpt._export.keras_graph.rules.indexing import true_positions
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable

#: The score of a box that has been kept or suppressed.
_GONE = float(np.finfo(np.float32).min)
_OPERATIONS_PER_TURN = 16


class _Boxes:
    """Several sets of equally many boxes."""

    def __init__(self, walk: GraphWalk, corners: Item) -> None:
        self.walk, (sets, count, _) = walk, corners.shape
        pairs = [arrays.indexed(walk, corners, {2: half}) for half in (slice(2), slice(2, None))]
        low, high = elementwise(walk, "Minimum", *pairs), elementwise(walk, "Maximum", *pairs)
        #: With the low corner negated, one minimum gives both corners of what two boxes share.
        self.bounds = arrays.stacked(walk, [high, elementwise(walk, "Negative", low)], 2)
        self.areas = self._areas(self.bounds)
        self._all_bounds = arrays.reshaped(walk, self.bounds, [sets * count, 2, 2])
        self._all_areas = arrays.reshaped(walk, self.areas, [sets * count])
        ones = walk.cast(walk.op("OnesLike", self._all_areas), "int32")
        #: Each box's place among those of all sets.
        self.numbers = arrays.reshaped(
            walk, elementwise(walk, "Subtract", walk.op("Cumsum", ones, axis=0), 1), [sets, count]
        )

    def _areas(self, bounds: Item) -> Item:
        sides = elementwise(self.walk, "Maximum", arrays.reduced(self.walk, "Sum", bounds, [2]), 0)
        return arrays.reduced(self.walk, "Prod", sides, [2])

    def overlaps(self, numbers: Item) -> Item:
        """The intersection over union of each box with one box of its set."""
        walk = self.walk
        shared = self._areas(elementwise(walk, "Minimum", self.bounds, arrays.taken(walk, self._all_bounds, numbers)))
        both = elementwise(walk, "Add", self.areas, arrays.taken(walk, self._all_areas, numbers))
        return elementwise(walk, "Divide", shared, elementwise(walk, "Subtract", both, shared))


@writes("NonMaxSuppression")
def _suppress(
    walk: GraphWalk, node: Node, corners: Item, scores: Item, most: Item, overlap: Item, lowest: Item
) -> Item:
    """Gives a row of set, 0 and box for each box that is kept."""
    turns, count = int(np.ravel(walk.fixed(most, "number of boxes"))[0]), corners.shape[1]
    turns = min(turns, count) if isinstance(count, int) else turns
    if turns <= 0:
        return np.zeros((0, 3), np.int64)
    walk.unrolled += turns * _OPERATIONS_PER_TURN
    if walk.unrolled > MOST_UNROLLED:
        raise Untranslatable(f"that would take over {MOST_UNROLLED:,} operations")
    boxes, left = _Boxes(walk, walk.tensor(corners)), arrays.squeezed(walk, walk.tensor(scores), [1])
    firsts = arrays.indexed(walk, boxes.numbers, {1: slice(1)})
    places, their_scores = list[Item](), list[Item]()
    for _ in range(turns):
        best = walk.op("Argmax", left, shape=left.shape[:1], dtype="int32", axis=1)
        places.append(arrays.unsqueezed(walk, best, [1]))
        their_scores.append(arrays.reduced(walk, "Max", left, [1]))
        number = places[-1] if left.shape[0] == 1 else elementwise(walk, "Add", places[-1], firsts)
        is_close = elementwise(walk, "Greater", boxes.overlaps(number), overlap)
        is_done = elementwise(walk, "LogicalOr", is_close, elementwise(walk, "Equal", boxes.numbers, number))
        left = elementwise(walk, "Where", is_done, _GONE, left)
    flat = [left.shape[0] * turns]
    is_kept = elementwise(
        walk, "Greater", arrays.stacked(walk, their_scores, 1), elementwise(walk, "Maximum", lowest, _GONE)
    )
    kept = true_positions(walk, arrays.reshaped(walk, is_kept, flat))
    chosen = arrays.taken(walk, arrays.reshaped(walk, arrays.joined(walk, places, 1), flat), kept)
    return arrays.stacked(walk, [elementwise(walk, "FloorDivide", kept, turns), walk.op("ZerosLike", kept), chosen], 1)
