"""Reading a MetaGraphDef or a SavedModel: the graph, with its signatures, collections, saver and assets."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

from tfckpt import _names
from tfckpt._graph.graph import Node, split_name
from tfckpt._graph.network import Network, Saved, Saver, Signature
from tfckpt._graph.ops import Trait, ops_with
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import Slice, StoredAt
from tfckpt._readers.tensorflow.attributes import partial_shape
from tfckpt._readers.tensorflow.graph_def import GraphDefReader
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.saver import each_once, saved_shards, strings_of
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.constants import Constant
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import NotFoundError

MESSAGES = {"meta": "MetaGraphDef", "saved_model": "SavedModel", "graph_def": "GraphDef"}
INIT_SIGNATURE = "__saved_model_init_op"
#: A GraphDef has no signatures, so `freeze` lists the inputs and the outputs in these attributes of its last node.
END_MARKS = ("_tfckpt_inputs", "_tfckpt_outputs")
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")
#: Tags of graphs that are not for plain inference, the least suitable first.
_UNSUITABLE_TAGS = ("train", "eval", "tpu", "gpu")


def choose_meta_graph(root: Message, tags: Collection[str] | None, file: object) -> int:
    """The position of the meta graph with just these tags. Without tags, that of the best one for inference."""
    every = [set(meta.meta_info_def.tags) for meta in root.meta_graphs]
    if tags is None:
        ranks = [("serve" not in own, *(tag in own for tag in _UNSUITABLE_TAGS), len(own)) for own in every]
        return ranks.index(min(ranks))
    if set(tags) not in every:
        choices = _names.quoted((",".join(sorted(own)) for own in every), limit=20)
        raise NotFoundError(f"has no graph with the tags {','.join(tags)!r}; choose from {choices}", file=file)
    return every.index(set(tags))


def constant_roles(data: Mapping[str, Data]) -> dict[str, Binding]:
    """For a frozen graph. Its integers and scalars are its shapes, axes and rates."""
    learned = {name for name, t in data.items() if t.shape and (t.dtype.kind == "float" or t.dtype.itemsize == 1)}
    return {name: Binding("weight" if name in learned else "other") for name in data}


def _stand_ins(nodes: Message) -> dict[str, str]:
    """The name of each, with that of its real variable. Otherwise a TF2 graph has no initializers."""
    assignments = [node.input[:] for node in nodes if node.op == "AssignVariableOp" and len(node.input) == 2]
    if not assignments:
        return {}
    variables = {node.name for node in nodes if node.op == "VarHandleOp"}
    reads = {node.name: node.input[0] for node in nodes if node.op == "ReadVariableOp" and node.input}
    found = {own: reads.get(value, "") for own, value in assignments if value == f"{own}/Initializer/ReadVariableOp"}
    return {own: real for own, real in found.items() if own in variables and real in variables and real not in found}


def remove_stand_ins(meta: Message) -> None:
    """Give the saver the real variables. This changes the message, which has to be freshly parsed.

    `tf.saved_model.save` of a Keras 3 model gives it a stand-in for each variable, initialised from the real one.
    `tf.saved_model.load` goes by the objects, and never sees them. A loader that runs the saver, as TensorFlow Serving
    does, fills the stand-ins and leaves the model without values.
    """
    nodes = meta.graph_def.node
    real = _stand_ins(nodes) if meta.object_graph_def.nodes else {}
    for position in reversed(range(len(nodes))) if real else ():
        node = nodes[position]
        if node.name.partition("/")[0] in real:
            del nodes[position]
        else:
            node.input[:] = [real.get(name, name) for name in node.input]


def _tensors(key: str, info: Message) -> Iterator[tuple[str, Message | str]]:
    """A sparse or ragged tensor is several values of the graph."""
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}/{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
    elif info.HasField("composite_tensor"):
        for number, component in enumerate(info.composite_tensor.components):
            yield from _tensors(f"{key}/{number}", component)
    else:
        yield key, info.name


class TensorFlowNetwork(Network):
    """`root` is the file's message, with the fields that we do not know. An edit changes a copy of it."""

    def __init__(self, kind: str, root: Message, file: object, meta_index: int | None = None) -> None:
        self.root, self.meta_index = root, 0
        if kind == "saved_model":
            self.meta_index = choose_meta_graph(root, None, file) if meta_index is None else meta_index
            self.meta = root.meta_graphs[self.meta_index]
            self.all_tags = tuple(tuple(meta.meta_info_def.tags) for meta in root.meta_graphs)
        else:
            self.meta = root if kind == "meta" else protobuf.new("MetaGraphDef")
        self.graph_def = root if kind == "graph_def" else self.meta.graph_def
        about = self.meta.meta_info_def
        self.tags, self.tensorflow_version = tuple(about.tags), about.tensorflow_version or None
        self.producer, self.traced = self.graph_def.versions.producer, bool(self.meta.object_graph_def.nodes)
        if (saver := self.meta.saver_def).save_tensor_name or saver.restore_op_name:
            names = (saver.filename_tensor_name, saver.save_tensor_name, saver.restore_op_name)
            self.saver = Saver(*(split_name(name)[0] for name in names))
        self.reader = GraphDefReader(
            self.graph_def, file, about.stripped_op_list.op, self._declared_shapes, lambda: self._stored
        )
        super().__init__(kind, self.reader.graph)

    def trainable_objects(self) -> list[int]:
        """The numbers of a TensorFlow 2 SavedModel's variables that say that they train."""
        return [number for number, own in enumerate(self.meta.object_graph_def.nodes) if own.variable.trainable]

    def every_graph(self) -> list[TensorFlowNetwork]:
        """This one, and then the other graphs of its SavedModel."""
        others = (index for index in range(len(self.all_tags)) if index != self.meta_index)
        return [self, *(TensorFlowNetwork(self.kind, self.root, self.file, index) for index in others)]

    @property
    def has_variables(self) -> bool:
        variable_ops = ops_with(Trait.VARIABLE)
        return any(node.op in variable_ops for node in self.graph_def.node)

    def constants(self) -> dict[str, Constant]:
        """The values of the Const nodes at the top level. No graph is built, so a frozen graph lists quickly."""
        nodes = (node for node in self.graph_def.node if node.op == "Const" and "value" in node.attr)
        return {node.name: Constant(node.name, node.attr["value"].tensor, self.file) for node in nodes}

    def _declared_shapes(self) -> dict[str, PartialShape | None]:
        outputs = (info for signature in self.meta.signature_def.values() for info in signature.outputs.values())
        stating = (info for info in outputs if info.HasField("tensor_shape"))
        return {"{}:{}".format(*split_name(info.name)): partial_shape(info.tensor_shape) for info in stating}

    def _value_names(self, infos: Mapping[str, Message]) -> dict[str, str]:
        named = (pair for key in sorted(infos) for pair in _tensors(key, infos[key]))
        return {key: value.name for key, name in named if (value := self.reader.graph.value(name))}

    @cached_property
    def signatures(self) -> dict[str, Signature]:  # type: ignore[override]
        if self.kind == "graph_def":
            return self._marked_signature()
        defined = self.meta.signature_def
        public = (name for name in defined if not name.startswith("__"))
        names = sorted(public, key=lambda name: (name != "serving_default", name != "default", name))
        return {name: self._signature(defined[name]) for name in names}

    def _signature(self, defined: Message) -> Signature:
        return Signature(self._value_names(defined.inputs), self._value_names(defined.outputs))

    def _marked_signature(self) -> dict[str, Signature]:
        graph = self.reader.graph
        last = graph.nodes[self.graph_def.node[-1].name] if self.graph_def.node else None
        ends = []
        for mark in END_MARKS:
            names = last.attrs.get(mark) if last else None
            if type(names) is not tuple or not all(isinstance(name, str) and graph.value(name) for name in names):
                return {}
            ends.append({name: "{}:{}".format(*split_name(name)) for name in names})
        return {"serving_default": Signature(*ends)}

    @property
    def collections(self) -> Sequence[str]:
        return sorted(self.meta.collection_def)

    def collection_message(self, name: str) -> Message:
        present = name in self.meta.collection_def  # indexing a message's map would add the collection to it
        return self.meta.collection_def[name] if present else protobuf.new("CollectionDef")

    def collection_records(self, name: str) -> list[bytes]:
        """The serialized entries of a collection of variables, loops or other objects."""
        return list(self.collection_message(name).bytes_list.value)

    def _variable_records(self, collection: str) -> list[Message]:
        parsed = (protobuf.try_parse("VariableDef", item) for item in self.collection_records(collection))
        return [record for record in parsed if record is not None]

    def collection(self, name: str) -> list[str]:
        variables = (record.variable_name for record in self._variable_records(name))
        return [*self.collection_message(name).node_list.value, *variables]

    @cached_property
    def assets(self) -> dict[str, str]:  # type: ignore[override]
        packed = self.collection_message("saved_model_assets").any_list.value
        records = [*self.meta.asset_file_def, *(protobuf.try_parse("AssetFileDef", item.value) for item in packed)]
        named = ((self.reader.graph.value(r.tensor_info.name), r.filename) for r in records if r is not None)
        return {value.name: filename for value, filename in named if value}

    @cached_property
    def init_ops(self) -> list[str]:  # type: ignore[override]
        names = [name for collection in _INIT_COLLECTIONS for name in self.collection(collection)]
        if INIT_SIGNATURE in self.meta.signature_def:
            names += [info.name for info in self.meta.signature_def[INIT_SIGNATURE].outputs.values()]
        nodes = dict.fromkeys(split_name(name)[0] for name in names)
        return [name for name in nodes if name in self.reader.graph.nodes]

    @cached_property
    def shards(self) -> list[list[Saved]]:
        """What each of the saver's save ops writes."""
        return saved_shards(self.reader.graph, self.saver)

    @cached_property
    def saved(self) -> list[Saved]:  # type: ignore[override]
        return each_once(self.shards) if self.shards else self.unsaved(set())

    @cached_property
    def objects_node(self) -> Node | None:
        """The constant in which a TF2 SavedModel gives its save function the checkpoint's object graph."""
        call = self.reader.graph.nodes.get(self.saver.save) if self.traced and self.saver else None
        value = next((saved.value for saved in self.saved if saved.key == OBJECT_GRAPH_KEY), None)
        if call is None or call.callee is None or value is None:
            return None
        given = dict(zip(call.callee.arguments, call.inputs, strict=False))
        # Where the save op lies deeper, the object graph is still the call's last input.
        candidates = (given.get(value, value), *call.inputs[-1:])
        return next((found.node for found in candidates if len(strings_of(found)) == 1), None)

    @property
    def saved_objects(self) -> bytes | None:
        """The checkpoint's object graph, as a TF2 SavedModel would save it."""
        return None if self.objects_node is None else _names.encode(strings_of(self.objects_node.outputs[0])[0])

    def unsaved(self, saved: Collection[Node | None]) -> list[Saved]:
        """The variables other than the `saved` ones, under the keys that a default saver would give them."""
        variable_ops = ops_with(Trait.VARIABLE)
        nodes = [n for n in self.reader.graph.nodes.values() if n.op in variable_ops and n not in saved and n.outputs]
        pieces: dict[str, StoredAt] = {}
        for record in self._variable_records("variables") if nodes else ():
            if (info := record.save_slice_info_def).full_name:
                piece = Slice(tuple(info.full_shape), tuple(zip(info.var_offset, info.var_shape, strict=False)))
                pieces[split_name(record.variable_name)[0]] = StoredAt(info.full_name, piece)
        return [Saved(*pieces.get(node.name, StoredAt(node.name)), node, node.outputs[0], None) for node in nodes]

    @cached_property
    def _stored(self) -> dict[str, StoredAt]:
        every = [*self.saved, *self.unsaved({saved.variable for saved in self.saved})]
        return {saved.variable.name: StoredAt(saved.key, saved.slice) for saved in reversed(every) if saved.variable}
