"""The part of a model that an export to one of TensorFlow's own formats holds.

It takes in the files that the graph names, so that it needs no path of the machine that wrote it.
"""

from __future__ import annotations

import hashlib
import re
import warnings
from collections.abc import Collection

from tfckpt import _names
from tfckpt._analysis.named_files import path_in
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Graph, Node, Value, in_order, split_name
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._model.program.loading import with_paths
from tfckpt._model.program.opaque import hiding, opaque_among, opaque_error
from tfckpt._model.program.program import Program, RunPlan, by_name, lacking_in_tensorflow_2, why_opaque
from tfckpt._model.program.signature import Ends
from tfckpt._model.program.state import holder
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import strings
from tfckpt._translate.tables import TABLE_OPS, missing_vocabulary, read_vocabulary, reads_vocabulary
from tfckpt._writers.graph_def import unused_name
from tfckpt.errors import UsageError


def check_runnable(program: Program, plan: RunPlan, what: str) -> None:
    """`what` is the kind of file that is being written."""
    file, hazards = program.file, program.safety.hazards
    if opaque := opaque_among(program.graph, plan.nodes):
        raise opaque_error(program, opaque, "cut it off with --input or --output")
    for node in by_name(plan.nodes):
        if has(node, Trait.PIPELINE):
            raise UsageError("reads an input pipeline; cut it off with --input (inputs=)", file=file, tensor=node.name)
    for node in by_name(plan.nodes & hazards.keys())[:1]:
        warnings.warn(f"the {what} holds {node.name!r}: {hazards[node]}", stacklevel=5)
    if lacking := lacking_in_tensorflow_2(plan.nodes):
        warnings.warn(f"the {what} needs the op {_names.quoted(lacking)}, which TensorFlow 2 lacks", stacklevel=5)


def _node_name(name: str) -> str | None:
    """None for `node:1` and later outputs, which no node can be called."""
    bare, number = split_name(name)
    return None if number else bare


class Subgraph:
    """The part of a graph between the inputs and the outputs. Each is a node of its name; older names stay valid."""

    def __init__(self, program: Program, plan: RunPlan, ends: Ends) -> None:
        self.rewriter = Rewriter(program.graph)
        self.graph, self.build = self.rewriter.new, Builder(self.rewriter.new)
        named = [(_node_name(name), value) for name, value in (*ends.inputs.items(), *ends.outputs.items())]
        #: The value that has the right to each name. A node that had the name gets another.
        self.claims = {name: value for name, value in reversed(named) if name}
        self.graph.reserved = {*program.graph.nodes, *self.claims}
        inputs = {name: value for name, value in ends.inputs.items() if name not in ends.optional}
        self.fed = set(inputs.values())
        placeholders = {name: self._placeholder(name, value, plan.nodes) for name, value in inputs.items()}
        for node in dict.fromkeys(value.node for value in inputs.values() if value.node not in plan.nodes):
            self._keep_old_names(node)
        for step in plan.steps:
            for value, where in step.values.items():
                self.rewriter[value] = self.build.constant(program.state.piece(*where), name=f"{value.node.name}/saved")
        optional = {ends.inputs[name].node: name for name in ends.optional}
        for node in in_order(node for node in program.graph.nodes.values() if node in plan.nodes):
            if node in optional:
                placeholders[optional[node]] = self._with_default(optional[node], node)
            else:
                self.rewriter.copy(node, name=self._own_name(node))
        self.rewriter.close_loops()
        self.inputs = [placeholders[name] for name in ends.inputs]
        self.outputs = [self._output(name, value) for name, value in ends.outputs.items()]

    def copy_of(self, node: Node) -> Node:
        return self.rewriter.waits[node][0]

    def add_setup(self, name: str, plan: RunPlan) -> Node:
        """One op that runs all of the plan's initializers."""
        setup = self.graph.add(unused_name(name, self.graph.nodes), "NoOp", (), {}, ())
        setup.after = [self.copy_of(step.op) for step in plan.steps]
        self.graph.effects.append(setup)
        return setup

    def _own_name(self, node: Node) -> str | None:
        """A name to go by if an input or an output has taken the node's own."""
        claimed = self.claims.get(node.name)
        is_taken = claimed is not None and (claimed.node is not node or claimed.number or node.name in self.graph.nodes)
        return node.name if is_taken else None

    def _add(self, name: str | None, fallback: str, value: Value, op: str, inputs: list[Value]) -> Value:
        if value.dtype is None:
            opaque = hiding([value])
            why = f"{opaque.name!r} {why_opaque(opaque)}" if opaque else f"the op {value.node.op} is unknown"
            cause = f"has an unknown dtype, because {why}; name another tensor"
            raise UsageError(cause, file=self.graph.file, tensor=value.name)
        name = self.graph.fresh_name(name or fallback) if name is None or name in self.graph.nodes else name
        attrs = {"T": value.dtype} if inputs else {"dtype": value.dtype, "shape": ShapeAttr(value.shape)}
        return self.graph.add(name, op, inputs, attrs, [(value.dtype, value.shape)]).outputs[0]

    def _placeholder(self, name: str, value: Value, running: Collection[Node]) -> Value:
        wanted = _node_name(name)
        if wanted == value.node.name and (value.node in running or len(self._inputs_of(value.node)) > 1):
            del self.claims[wanted]  # the node's other outputs need that name
            wanted = None
        new = self.rewriter[value] = self._add(wanted, f"{value.node.name}_{value.number}", value, "Placeholder", [])
        self.rewriter.waits[value.node] = [new.node]
        return new

    def _with_default(self, name: str, node: Node) -> Value:
        value = node.outputs[0]
        new = self._add(_node_name(name), node.name, value, node.op, self.rewriter.inputs(node))
        new.node.attrs, self.rewriter[value], self.rewriter.waits[node] = node.attrs, new, [new.node]
        self.fed.add(value)
        self._keep_old_names(node)
        return new

    def _keep_old_names(self, node: Node) -> None:
        """Pass the placeholders through a node of the old name, so that `node:1` can still be fed."""
        if node.name in self.claims or node.name in self.graph.nodes:
            return
        last = max(value.number for value in self._inputs_of(node))
        sources = [
            self.rewriter.values.get(value) or self.build.constant((), name=f"{node.name}/unused")
            for value in node.outputs[: last + 1]
        ]
        types = tuple(source.dtype for source in sources)
        op, attrs = ("IdentityN", {"T": types}) if last else ("Identity", {"T": types[0]})
        twin = self.graph.add(node.name, op, sources, attrs, [(source.dtype, source.shape) for source in sources])
        self.rewriter.values.update(zip(node.outputs, twin.outputs, strict=False))

    def _inputs_of(self, node: Node) -> list[Value]:
        return [value for value in node.outputs if value in self.fed]

    def _output(self, name: str, value: Value) -> Value:
        new, wanted = self.rewriter[value], _node_name(name)
        if wanted is None or wanted == new.short_name:
            return new
        return self._add(wanted, wanted, new, "Identity", [new])


def _named_in(program: Program, graph: Graph) -> dict[Node, File]:
    """The constants that hold the path of one of the model's files."""
    own, found = program.files, {}
    for node in graph.nodes.values() if own.supplied else ():
        if own.folder and (file := own.supplied.get(path_in(node) or "")):
            own.folder.require(file)
            found[node] = file
    return found


def _with_plain_table_names(graph: Graph) -> Graph:
    """TensorFlow names a table after its file's whole path. Tables of one name are one table, in any graph."""

    def rename(rewriter: Rewriter, node: Node) -> bool:
        if node in named:
            digest = hashlib.sha256(_names.encode(node.attrs["shared_name"])).hexdigest()
            rewriter.copy(node, attrs={**node.attrs, "shared_name": f"hash_table_{digest[:16]}"})
        return node in named

    tables = (holder(node) for node in graph.nodes.values() if reads_vocabulary(node))
    names = {table.attrs.get("shared_name") for table in tables} - {None, ""}
    named = {node for node in graph.nodes.values() if node.op in TABLE_OPS and node.attrs.get("shared_name") in names}
    return rewrite(graph, rename) if named else graph


def _new_names(files: list[File]) -> dict[File, str]:
    names: dict[File, str] = {}
    for file in sorted(set(files), key=lambda file: file.path):
        names[file] = unused_name(re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", file.name) or "asset", names.values())
    return names


def as_assets(program: Program, graph: Graph) -> tuple[Graph, dict[str, str], dict[str, File]]:
    """For a SavedModel. Also gives the asset's name that each node now holds, and the file to copy under each name."""
    graph = _with_plain_table_names(graph)
    files = _named_in(program, graph)
    for reader in filter(reads_vocabulary, graph.nodes.values()):
        source = source_of(reader.inputs[1], ["PlaceholderWithDefault"]).node
        path = path_in(source)
        if path is not None and source not in files:
            if (file := program.files.file_at(path, trusted=False)) is None:
                raise missing_vocabulary(program, path, holder(reader))
            files[source] = file
    names = _new_names(list(files.values()))
    held = {node.name: names[file] for node, file in files.items()}
    copies = {name: file for file, name in names.items()}
    return with_paths(graph, held), held, copies


def as_constants(program: Program, graph: Graph) -> Graph:
    """For a frozen graph, which is one file."""
    graph = _with_plain_table_names(graph)
    files = _named_in(program, graph)
    if not files:
        return graph

    def embed(rewriter: Rewriter, node: Node) -> bool:
        build = Builder(rewriter.new, node.name)
        if reads_vocabulary(node) and (file := files.get(source_of(node.inputs[1]).node)):
            keys, values = map(build.constant, read_vocabulary(file, node, holder(node)))
            inputs, attrs = [rewriter[node.inputs[0]], keys, values], {"Tkey": keys.dtype, "Tval": values.dtype}
            rewriter.copy(node, op=node.op.replace("FromTextFile", ""), inputs=inputs, attrs=attrs)
            return True
        if node.op == "ReadFile" and (file := files.get(source_of(node.inputs[0]).node)):
            content = build.constant(strings([file.read_all(limits.MESSAGE_BYTES)], ()))
            rewriter.copy(node, op="Identity", inputs=[content], attrs={"T": content.dtype})
            return True
        return False

    graph = rewrite(graph, embed)
    graph = prune(graph, graph.results, effects=graph.effects)
    files = _named_in(program, graph)
    names = _new_names(list(files.values()))
    if files:
        listed = _names.quoted(f"{file} as {name}" for file, name in names.items())
        warnings.warn(f"the frozen graph opens files in the folder where it runs. Copy there {listed}", stacklevel=5)
    return with_paths(graph, {node.name: names[file] for node, file in files.items()})
