"""A tensor with one axis laid out anew, and the values that its new entries can get.

Those of a slot or a normalisation parameter must not start from zero: Adagrad divides by the root of its accumulator,
and a zero scale or variance kills or blows up a channel.
"""

from __future__ import annotations

import math
import re
import zlib
from functools import cached_property

from tfckpt import _names
from tfckpt._analysis.weight_names import NEUTRAL_VALUES, usual_word
from tfckpt._edit.resize.axes.layout import NEW, AxisLayout
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Use
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.symbols import replaced
from tfckpt._lazy import Array, np
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.data import CHUNK_BYTES, Data, Derived
from tfckpt._storage.tensors.regions import Region, Shape, shape_of, slices, tiles
from tfckpt._storage.tensors.tensor import Binding

#: The scale of random entries in a tensor that is all zeros, and so has no scale of its own.
_FALLBACK_SCALE = 0.01
_GOLDEN = 0x9E3779B97F4A7C15

#: TensorFlow's defaults. A TF1 optimizer's second slot ends in _1, and starts at zero.
_SLOTS = {re.compile(r"(?:Adagrad|Ftrl)$|accumulator"): 0.1, re.compile(r"/RMSProp$"): 1.0}
#: By input: scale, offset, mean and variance.
_BATCH_NORM_INPUTS = {1: 1.0, 2: 0.0, 3: 0.0, 4: 1.0}


class Resized(Derived):
    """`fill` has the new shape, and is read only where entries are new."""

    def __init__(self, source: Data, axis: int, layout: AxisLayout, fill: Data) -> None:
        super().__init__(source, replaced(source.shape, axis, layout.new))
        self.axis, self.layout, self.fill = axis, layout, fill

    def check(self, region: Region | None = None) -> None:
        self.fill.check()
        if region is None or self.layout.index is not None:
            self.source.check()
        elif (start := region[self.axis][0]) < self.layout.old:
            self.source.check(replaced(region, self.axis, (start, min(region[self.axis][1], self.layout.old))))

    def read(self, region: Region) -> Array:
        axis, (start, stop) = self.axis, region[self.axis]
        if self.layout.index is None and stop <= self.layout.old:
            return self.source.read(region)
        sources = self.layout.sources(start, stop)
        out = np.empty(shape_of(region), self.dtype.numpy)
        along = np.moveaxis(out, axis, 0)
        if len(new := np.flatnonzero(sources == NEW)):
            filling = self.fill.read(replaced(region, axis, (start + int(new[0]), start + int(new[-1]) + 1)))
            along[new] = np.moveaxis(filling, axis, 0)[new - new[0]]
        kept = np.flatnonzero(sources != NEW)
        kept = kept[np.argsort(sources[kept], kind="stable")]
        # Read entries that lie close together in one go, but never much more than was asked for.
        reach = max(len(sources), CHUNK_BYTES // max(1, out.nbytes // max(1, len(sources))))
        for group in np.split(kept, np.flatnonzero(np.diff((sources[kept] - sources[kept[:1]]) // reach)) + 1):
            if len(group):
                low, high = int(sources[group[0]]), int(sources[group[-1]]) + 1
                block = self.source.read(replaced(region, axis, (low, high)))
                along[group] = np.moveaxis(block, axis, 0)[sources[group] - low]
        return out


class Uniform(Derived):
    def __init__(self, like: Data, shape: Shape, value: float) -> None:
        super().__init__(like, shape)
        self.value = value

    def check(self, region: Region | None = None) -> None:
        """No stored value is used."""

    def read(self, region: Region) -> Array:
        return np.full(shape_of(region), b"" if self.dtype.kind == "string" else self.value, self.dtype.numpy)


class Mean(Derived):
    """The mean of the old entries along the axis."""

    def __init__(self, source: Data, shape: Shape, axis: int) -> None:
        super().__init__(source, shape)
        self.axis = axis
        self._last: tuple[Region, Array] | None = None  # new rows in many chunks all have the same mean

    def check(self, region: Region | None = None) -> None:
        self.source.check()

    def read(self, region: Region) -> Array:
        axis, count, last = self.axis, self.source.shape[self.axis], self._last
        across = replaced(region, axis, (0, 1))
        if last is None or last[0] != across:
            total = np.zeros(shape_of(across), np.complex128 if self.dtype.kind == "complex" else np.float64)
            step = max(1, self.chunk_elements // max(1, total.size))
            for start in range(0, count, step):
                block = self.source.read(replaced(region, axis, (start, min(start + step, count))))
                total += block.astype(total.dtype).sum(axis, keepdims=True)
            self._last = last = across, (total / max(count, 1)).astype(self.dtype.numpy)
        return np.broadcast_to(last[1], shape_of(region)).copy()


class Normal(Derived):
    """Zero-mean noise with the root mean square of the old values.

    Each entry is a hash of the key and its position, so it does not depend on how the tensor is read.
    """

    def __init__(self, source: Data, shape: Shape, key: str) -> None:
        super().__init__(source, shape)
        self.seed = zlib.crc32(_names.encode(key))

    def check(self, region: Region | None = None) -> None:
        """Finding the scale verifies the old values."""

    @cached_property
    def scale(self) -> float:
        squares = sum(float(np.square(chunk.astype(np.float64)).sum()) for chunk in self.source.chunks())
        return math.sqrt(squares / self.source.size) if 0 < squares < math.inf else _FALLBACK_SCALE

    def read(self, region: Region) -> Array:
        out = np.empty(shape_of(region), self.dtype.numpy)
        for tile in tiles(out.shape, self.chunk_elements):
            state = np.array([self.seed], np.uint64)
            for (base, _), (start, stop) in zip(region, tile, strict=True):
                positions = np.arange(base + start, base + stop, dtype=np.uint64)
                state = _mixed(state[..., None] + positions * np.uint64(_GOLDEN))
            radius, turn = (((bits[0] >> np.uint64(11)) + 0.5) / 2.0**53 for bits in (state, _mixed(state)))
            out[slices(tile)] = self.scale * np.sqrt(-2 * np.log(radius)) * np.cos(2 * np.pi * turn)  # Box-Muller
        return out


def _mixed(state: Array) -> Array:
    """The SplitMix64 step."""
    state = state + np.uint64(_GOLDEN)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    mixed: Array = state ^ (state >> np.uint64(31))
    return mixed


def _initializer(variable: Node) -> float | None:
    assign = variable.graph.nodes.get(f"{variable.name}/Assign")
    return Evaluator().filling(assign.inputs[1]) if assign and len(assign.inputs) == 2 else None


def readers(variable: Node) -> list[Use]:
    """The uses that a variable's value reaches through reads, control flow and calls."""
    found, queue, seen = [], list(variable.outputs), set(variable.outputs)
    for value in queue:
        for use in value.uses:
            if use.node.callee is not None:
                onward = use.node.callee.arguments[use.slot :][:1]
            elif has(use.node, Trait.PASSES | Trait.READS | Trait.ROUTES):
                onward = list(use.node.outputs)
            else:
                onward = []
                found.append(use)
            queue += [later for later in onward if later not in seen]
            seen.update(onward)
    return found


def initial_value(key: str, binding: Binding, rank: int, variable: Node | None) -> float | None:
    """None for an ordinary weight, whose new entries are the user's choice."""
    stated = _initializer(variable) if variable else None
    stated = binding.initial if stated is None else stated
    names = [key.removesuffix(VALUE_SUFFIX), binding.variable or ""]
    if binding.role == "optimizer":
        usual = (value for pattern, value in _SLOTS.items() if any(map(pattern.search, names)))
        return next(usual, 0.0) if stated is None else stated
    if rank != 1:
        return None
    leaves = (usual_word(name.rpartition("/")[2]) for name in names)
    values = [NEUTRAL_VALUES[leaf] for leaf in leaves if leaf in NEUTRAL_VALUES]
    for node, slot in readers(variable) if variable else ():
        if node.op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3") and slot:
            values.append(_BATCH_NORM_INPUTS.get(slot, 0.0))
    if values:
        return values[0] if stated is None else stated
    if re.search(r"(?:[Vv]ariance|moments/Squeeze_1)(?:/|$)", key):
        return 1.0
    return stated if stated == 1 else None  # a scale under any other name
