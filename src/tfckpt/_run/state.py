"""Where each variable and table of a graph gets its contents: from the checkpoint, or from an initializer."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._checkpoint import Contents
from tfckpt._graph.flow import Flow
from tfckpt._graph.graph import ASSIGN_OPS, VARIABLE_OPS, Graph, Port, attr, fits, port
from tfckpt._graph.saver import (
    RESTORE_OPS,
    SAVE_OPS,
    Saved,
    Slice,
    parse_slice,
    saved_by,
    saved_tensors,
    strings_of,
    unsaved_variables,
)
from tfckpt._graph.signatures import INIT_SIGNATURE
from tfckpt._graph.walks import reach
from tfckpt._tensors.data import Converted, Cropped, Data
from tfckpt._tensors.dtypes import DType
from tfckpt._tensors.partitioned import Partitioned, region_of
from tfckpt.errors import CorruptError, NotFoundError

#: A stateful node's op, container and shared name.
Identity: TypeAlias = tuple[str, bytes, bytes]

_TABLE_INIT = re.compile(r"InitializeTable\w*|BoostedTreesCreate\w+")


class Step(NamedTuple):
    """An op to run once, with the checkpoint's values in place of its restore ops' outputs."""

    op: str
    values: dict[Port, tuple[str, Slice | None]]


class State:
    def __init__(self, contents: Contents, flow: Flow) -> None:
        self.contents, self.flow = contents, flow
        self.graph: Graph = flow.graph
        self.variables = [name for name, op in flow.ops.items() if op in VARIABLE_OPS]
        self.saved = saved_tensors(self.graph)

    def identity(self, name: str) -> Identity:
        """Nodes that share a name are the same variable or table."""
        node = self.graph.nodes[name]
        return node.op, attr(node, "container").s, attr(node, "shared_name").s or name.encode()

    @cached_property
    def stored(self) -> dict[str, Saved]:
        """The variables that the checkpoint has: as the graph's savers say, or else under their own names."""
        data = self.contents.data
        others = (saved for name, op in self.flow.ops.items() if op in SAVE_OPS for saved in saved_by(self.graph, name))
        own_names = self.contents.objects.variable_names if self.contents.objects else {}
        counts = Counter(own_names.values())
        paths = {name: key for key, name in own_names.items() if counts[name] == 1}
        by_name = [s._replace(key=paths.get(s.key, s.key)) for s in unsaved_variables(self.graph, set())]
        found: dict[object, Saved] = {}
        for group in (self.saved, others, [] if self.graph.traced else by_name):
            taken = {(saved.key, saved.slice) for saved in found.values()}
            for saved in group:
                if saved.variable and saved.key in data and (saved.key, saved.slice) not in taken:
                    found.setdefault(self.identity(saved.variable), saved)
        return {name: found[self.identity(name)] for name in self.variables if self.identity(name) in found}

    def piece(self, key: str, part: Slice | None) -> Data:
        if key not in self.contents.data:
            raise NotFoundError(
                "is saved by the graph but is not in the checkpoint", file=self.contents.origin, tensor=key
            )
        data = self.contents.data[key]
        if part is None:
            return data
        region = region_of(part.extents, part.full_shape)
        if part.full_shape != data.shape or any(
            not 0 <= a <= b <= n for (a, b), n in zip(region, data.shape, strict=True)
        ):
            raise self._mismatch(key, list(data.shape), f"the slice '{part}'")
        exact = [p.data for p in data.parts if p.extents == part.extents] if isinstance(data, Partitioned) else []
        return exact[0] if exact else Cropped(data, region)

    def data(self, variable: str) -> Data:
        """The stored values, once they are known to fit the variable."""
        saved, (dtype, shape) = self.stored[variable], self.graph.variable_type(variable)
        data = self.piece(saved.key, saved.slice)
        if data.dtype != dtype and self._is_cast(saved, data.dtype):
            data = Converted(data, dtype)
        if data.dtype != dtype:
            raise self._mismatch(saved.key, data.dtype.name, dtype.name)
        # The first variable op could not tell a scalar from an unknown shape.
        if shape is not None and (shape or self.flow.ops[variable] != "Variable") and not fits(data.shape, shape):
            raise self._mismatch(saved.key, list(data.shape), list(shape))
        return data

    def _is_cast(self, saved: Saved, stored: DType) -> bool:
        """Whether the saver converts the variable on its way to the checkpoint, as after `tfckpt cast`."""
        return (
            bool(saved.op)
            and self.flow.ops.get(saved.value.node) == "Cast"
            and stored.enum == attr(self.graph.nodes[saved.value.node], "DstT").type
        )

    def _mismatch(self, key: str, found: object, expected: object) -> CorruptError:
        cause = (
            f"is {found} in the checkpoint but {expected} in {self.graph.file}; use the graph that was saved with it"
        )
        return CorruptError(cause, file=self.contents.origin, tensor=key)

    @cached_property
    def local(self) -> set[str]:
        """The variables that no checkpoint is meant to hold, such as a metric's counts."""
        shared = set(self.graph.collection_nodes("variables"))
        if not shared and self.graph.kind != "saved_model":
            return set(self.graph.collection_nodes("local_variables"))
        return set(self.variables) - shared - {saved.variable for saved in self.saved if saved.op}

    @cached_property
    def missing(self) -> list[str]:
        """The variables that a checkpoint of this graph should hold, and that this one lacks."""
        if self.graph.traced:  # it has no initializers to fall back on
            return []
        unstored = (name for name in self.variables if name not in self.stored and name not in self.local)
        return [name for name in unstored if self.identity(name) not in self.steps]

    @cached_property
    def _restoring(self) -> set[str]:
        return reach((n for n, op in self.flow.ops.items() if op in RESTORE_OPS), self.flow.consumers.__getitem__)

    def holder(self, name: str) -> str:
        """The variable, table, queue or iterator that an op works on."""
        for _ in range(64):
            name = next(iter(self.flow.sources(name)), name)
            if self.flow.ops[name].removeprefix("Ref") not in ("Identity", "Enter", "Switch"):
                break
        return name

    def initializer(self, variable: str) -> str | None:
        """TensorFlow makes a variable's initializer before any other assignment to it."""
        users = (
            n for n in self.flow.consumers[variable] if self.flow.ops[n] in ASSIGN_OPS and n not in self._restoring
        )
        return next((name for name in users if self.flow.sources(name)[0] == variable), None)

    @cached_property
    def steps(self) -> dict[Identity, list[Step]]:
        """By identity: what fills each table, and restores state that is not a plain variable."""
        steps: dict[Identity, list[Step]] = defaultdict(list)
        for name, op in self.flow.ops.items():
            fixed = op.startswith("LookupTableImport") and self.flow.ops[self.holder(name)].startswith("HashTable")
            if (fixed or _TABLE_INIT.fullmatch(op)) and name not in self._restoring:
                steps.setdefault(self.identity(self.holder(name)), [Step(name, {})])
        for step in self.restorers:
            steps[self.identity(self.holder(step.op))].append(step)
        return dict(steps)

    @cached_property
    def holders(self) -> set[str]:
        """The nodes that need contents before they are used."""
        ops = {identity[0] for identity in self.steps}
        filled = (name for name, op in self.flow.ops.items() if op in ops and self.identity(name) in self.steps)
        return {*self.variables, *filled, *self.saved_tables}

    @cached_property
    def saved_tables(self) -> set[str]:
        behind = {self.holder(s.value.node) for s in self.saved if s.variable is None and s.value.node in self.flow.ops}
        behind = {self.holder(name) if self.flow.ops[name].startswith("LookupTableExport") else name for name in behind}
        return {name for name in behind if re.match(r"Mutable\w*HashTable", self.flow.ops[name])}

    @cached_property
    def restorers(self) -> list[Step]:
        """The ops that put saved tensors into something other than a variable of their own shape."""
        keys, flow = {saved.key for saved in self.saved if saved.variable is None}, self.flow
        restore_ops = [name for name, op in flow.ops.items() if op in RESTORE_OPS] if keys else []
        reached = self.graph.ancestors([port(self.graph.meta.saver_def.restore_op_name).node])
        found: dict[str, Step] = {}
        for name in [name for name in restore_ops if name in reached] or restore_ops:
            names, specs = (strings_of(self.graph, source) for source in [*flow.sources(name), "", "", ""][1:3])
            for number, key in enumerate(names):
                tensor = Port(name, number)
                users = [user for user in flow.consumers[name] if tensor in flow.inputs[user]] if key in keys else []
                for op in sorted(n for n in reach(users, flow.consumers.__getitem__) if not flow.consumers[n]):
                    part = parse_slice(specs[number] if number < len(specs) else "", self.graph.file, key)
                    found.setdefault(op, Step(op, {})).values[tensor] = key, part
        # A saved iterator is only a position in the training data.
        return [step for step in found.values() if flow.ops[step.op] != "DeserializeIterator"]

    @cached_property
    def main_ops(self) -> list[str]:
        """What a SavedModel runs when it is loaded, one op at a time."""
        graph, flow = self.graph, self.flow
        if graph.kind != "saved_model":
            return []
        roots = [*graph.collection_nodes("saved_model_main_op"), *graph.collection_nodes("legacy_init_op")]
        if INIT_SIGNATURE in graph.meta.signature_def:
            roots += (port(info.name).node for info in graph.meta.signature_def[INIT_SIGNATURE].outputs.values())
        grouped = reach(
            (name for name in roots if name in flow.ops),
            lambda name: [source.node for source in flow.edges[name]] if flow.ops[name] == "NoOp" else [],
        )
        return [name for name, op in flow.ops.items() if name in grouped and op != "NoOp"]
