"""Where each variable and table of a graph gets its contents: from the checkpoint, or from an initializer."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Node, Value, ancestors
from tfckpt._graph.network import Network, Saved
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.shapes import PartialShape, fits
from tfckpt._graph.storage import Slice, parse_slice
from tfckpt._graph.walks import reach
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._readers.tensorflow.saver import each_once, saved_by, saved_shards, strings_of
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Converted, Cropped, Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Partitioned, region_of
from tfckpt._storage.tensors.regions import lies_within
from tfckpt.errors import CorruptError, NotFoundError

#: A stateful node's op, container and shared name.
Identity: TypeAlias = tuple[str, str, str]


class SetupOp(NamedTuple):
    """An op to run once, with the checkpoint's values in place of its restore ops' outputs."""

    op: Node
    values: dict[Value, tuple[str, Slice | None]]


def identity(node: Node) -> Identity:
    """Nodes that share a name are the same variable or table."""
    return node.op, str(node.attrs.get("container") or ""), str(node.attrs.get("shared_name") or node.name)


def holder(op: Node) -> Node:
    """The variable, table, queue or iterator that an op works on."""
    return source_of(op.inputs[0], ops_with(Trait.ROUTES)).node if op.inputs else op


def variable_type(variable: Node) -> tuple[DType, PartialShape | None]:
    dtype, shape = variable.attrs.get("dtype"), variable.attrs.get("shape")
    dims = shape.dims if isinstance(shape, ShapeAttr) else ()
    return dtype if isinstance(dtype, DType) else dtypes.from_enum(0), dims


def objects_of(contents: Contents, network: Network) -> ObjectGraph | None:
    """A TF2 SavedModel's graph holds a copy, so it can be described even if its data file is missing."""
    if isinstance(network, TensorFlowNetwork) and (copy := network.saved_objects):
        return ObjectGraph(copy, network.file)
    try:
        return contents.objects
    except CorruptError:  # whatever reads the values will say so
        return None


def _fills_table(node: Node) -> bool:
    fixed = node.op.startswith("LookupTableImport") and holder(node).op.startswith("HashTable")
    return fixed or node.op.startswith(("InitializeTable", "BoostedTreesCreate"))


def _users_at_any_distance(nodes: Iterable[Node]) -> set[Node]:
    return reach(nodes, lambda node: node.users)


class State:
    """`network` may have been through passes, so long as its variables and its saver kept their names."""

    def __init__(self, contents: Contents, network: Network) -> None:
        self.contents, self.network, self.graph = contents, network, network.graph
        self.variables = self._having(Trait.VARIABLE)

    def _having(self, traits: Trait) -> list[Node]:
        ops = ops_with(traits)
        return [node for node in self.graph.nodes.values() if node.op in ops]

    @cached_property
    def saved(self) -> list[Saved]:
        """All that the graph's saver writes. Without a saver, what a default one would write."""
        return each_once(saved_shards(self.graph, self.network.saver)) or self._keyed()

    def _keyed(self) -> list[Saved]:
        """The variables whose nodes say where they are stored."""
        variables = (node for node in self.variables if node.outputs)
        return [Saved(*node.stored, node, node.outputs[0], None) for node in variables if node.stored]

    @cached_property
    def by_own_name(self) -> list[Saved]:
        """Every variable, under the key that a default saver would give it."""
        if not isinstance(self.network, TensorFlowNetwork):
            return self._keyed()
        variables = [node for node in self.variables if node.outputs]
        keys = {saved.value.node.name: (saved.key, saved.slice) for saved in self.network.unsaved(())}
        return [Saved(*keys[node.name], node, node.outputs[0], None) for node in variables if node.name in keys]

    @cached_property
    def stored(self) -> dict[Node, Saved]:
        """The variables that the checkpoint has: as the graph's savers say, or else under their own names."""
        found: dict[Identity, Saved] = {}

        def take(group: Iterable[Saved]) -> None:
            taken = {(saved.key, saved.slice) for saved in found.values()}
            for saved in group:
                if saved.variable and saved.key in self.contents.data and (saved.key, saved.slice) not in taken:
                    found.setdefault(identity(saved.variable), saved)

        identities = {node: identity(node) for node in self.variables}
        take(self.saved)
        if not found.keys() >= set(identities.values()):
            take(saved for op in self._having(Trait.SAVES) for saved in saved_by(op))
            take(self._by_object_path())
        return {node: found[shared] for node, shared in identities.items() if shared in found}

    def _by_object_path(self) -> list[Saved]:
        """A TF2 checkpoint keys a variable by its place among the objects, and notes its own name beside that."""
        if self.network.traced:
            moved = self.contents.moved_keys
            return [saved._replace(key=moved[saved.key]) for saved in self.saved if saved.key in moved]
        objects = objects_of(self.contents, self.network)
        own_names = objects.variable_names if objects else {}
        counts = Counter(own_names.values())
        paths = {name: key for key, name in own_names.items() if counts[name] == 1}
        return [saved._replace(key=paths.get(saved.key, saved.key)) for saved in self.by_own_name]

    def piece(self, key: str, part: Slice | None) -> Data:
        if key not in self.contents.data:
            cause = "is saved by the graph but is not in the checkpoint"
            raise NotFoundError(cause, file=self.contents.origin, tensor=key)
        data = self.contents.data[key]
        if part is None:
            return data
        region = region_of(part.extents, part.full_shape)
        if part.full_shape != data.shape or not lies_within(region, data.shape):
            raise self._mismatch(key, list(data.shape), f"the slice '{part}'")
        exact = [p.data for p in data.parts if p.extents == part.extents] if isinstance(data, Partitioned) else []
        return exact[0] if exact else Cropped(data, region)

    def data(self, variable: Node) -> Data:
        """The stored values, once they are known to fit the variable."""
        saved, (dtype, shape) = self.stored[variable], variable_type(variable)
        data = self.piece(saved.key, saved.slice)
        if data.dtype != dtype and self._is_cast(saved, data.dtype):
            data = Converted(data, dtype)
        if data.dtype != dtype:
            raise self._mismatch(saved.key, data.dtype.name, dtype.name)
        # The first variable op could not tell a scalar from an unknown shape.
        if shape is not None and (shape or variable.op != "Variable") and not fits(data.shape, shape):
            raise self._mismatch(saved.key, list(data.shape), list(shape))
        return data

    def _is_cast(self, saved: Saved, stored: DType) -> bool:
        """Whether the values are converted on their way to the file, as after `tfckpt cast`. Keras always converts."""
        last = source_of(saved.value).node
        return self.network.kind == "keras" or (last.op == "Cast" and last.attrs.get("DstT") == stored)

    def _mismatch(self, key: str, found: object, expected: object) -> CorruptError:
        cause = (
            f"is {found} in the checkpoint but {expected} in {self.graph.file}; use the graph that was saved with it"
        )
        return CorruptError(cause, file=self.contents.origin, tensor=key)

    @cached_property
    def local(self) -> set[Node]:
        """The variables that no checkpoint is meant to hold, such as a metric's counts."""
        shared = set(self.network.collection_nodes("variables"))
        if not shared and self.network.kind != "saved_model":
            return set(self.network.collection_nodes("local_variables"))
        return set(self.variables) - shared - {saved.variable for saved in self.saved if saved.op}

    @cached_property
    def trainable(self) -> set[Node]:
        """TensorFlow 1 lists them, and later files say so of each. Else they are all floats but moving statistics."""
        if {"variables", "trainable_variables"} & set(self.network.collections):
            return set(self.network.collection_nodes("trainable_variables"))
        floats = (node for node in self.variables if variable_type(node)[0].kind == "float")
        objects = objects_of(self.contents, self.network) if self.network.traced else None
        if objects and isinstance(self.network, TensorFlowNetwork):
            keys = set(map(objects.keys.get, self.network.trainable_objects())) - objects.untrained
            return {node for node in floats if node.stored and node.stored.key in keys}
        return {node for node in floats if node.attrs.get("_trainable", "/moving_" not in node.name)}

    @cached_property
    def missing(self) -> list[Node]:
        """The variables that a checkpoint of this graph should hold, and that this one lacks."""
        if self.network.traced:  # it has no initializers to fall back on
            return []
        unstored = (node for node in self.variables if node not in self.stored and node not in self.local)
        return [node for node in unstored if identity(node) not in self.steps]

    @cached_property
    def _restoring(self) -> set[Node]:
        return _users_at_any_distance(self._having(Trait.RESTORES))

    def initializer(self, variable: Node) -> Node | None:
        """TensorFlow makes a variable's initializer before any other assignment to it."""
        assignments = (user for user in variable.users if has(user, Trait.ASSIGNS) and user not in self._restoring)
        return next((user for user in assignments if user.inputs[0].node is variable), None)

    @cached_property
    def steps(self) -> dict[Identity, list[SetupOp]]:
        """By identity: what fills each table, and restores state that is not a plain variable."""
        steps: dict[Identity, list[SetupOp]] = defaultdict(list)
        for node in self.graph.nodes.values():
            if _fills_table(node) and node not in self._restoring:
                steps.setdefault(identity(holder(node)), [SetupOp(node, {})])
        for step in self.restorers:
            steps[identity(holder(step.op))].append(step)
        return dict(steps)

    @cached_property
    def holders(self) -> set[Node]:
        """The nodes that need contents before they are used."""
        ops = {op for op, _, _ in self.steps}
        filled = (node for node in self.graph.nodes.values() if node.op in ops and identity(node) in self.steps)
        return {*self.variables, *filled, *self._saved_tables()}

    def _saved_tables(self) -> set[Node]:
        exports = {source_of(saved.value).node for saved in self.saved if saved.variable is None}
        tables = (holder(node) for node in exports if node.op.startswith("LookupTableExport"))
        return {table for table in tables if table.op.startswith("Mutable") and table.graph is self.graph}

    @cached_property
    def restorers(self) -> list[SetupOp]:
        """The ops that put saved tensors into something other than a variable of their own shape."""
        keys = {saved.key for saved in self.saved if saved.variable is None}
        found: dict[Node, SetupOp] = {}
        for restore in self._restore_ops() if keys else ():
            specs = strings_of(restore.inputs[2]) if len(restore.inputs) > 2 else []
            for value, key in zip(restore.outputs, strings_of(restore.inputs[1]), strict=False):
                if key not in keys:
                    continue
                part = parse_slice(specs[value.number] if value.number < len(specs) else "", self.graph.file, key)
                ends = (node for node in _users_at_any_distance(use.node for use in value.uses) if not node.users)
                for op in sorted(ends, key=lambda node: node.name):
                    found.setdefault(op, SetupOp(op, {})).values[value] = key, part
        # A saved iterator is only a position in the training data.
        return [step for step in found.values() if step.op.op != "DeserializeIterator"]

    def _restore_ops(self) -> list[Node]:
        """Those of the graph's own saver, or else all."""
        every = [node for node in self._having(Trait.RESTORES) if len(node.inputs) > 1]
        root = self.graph.nodes.get(self.network.saver.restore) if self.network.saver else None
        reached = ancestors([root] if root else [])
        return [node for node in every if node in reached] or every

    @cached_property
    def main_ops(self) -> list[Node]:
        """What a SavedModel runs when it is loaded, one op at a time."""
        if self.network.kind != "saved_model":
            return []
        roots = (self.graph.nodes[name] for name in self.network.init_ops if name in self.graph.nodes)
        grouped = reach(roots, lambda node: node.sources if node.op == "NoOp" else [])
        return [node for node in self.graph.nodes.values() if node in grouped and node.op != "NoOp"]
