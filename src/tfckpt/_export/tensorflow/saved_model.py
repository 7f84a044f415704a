"""A SavedModel that is ready to serve. The weights stay in a checkpoint, so the model may be of any size."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tfckpt._export.tensorflow.convertible import convertible
from tfckpt._export.tensorflow.subgraph import Subgraph, as_assets, check_runnable
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Graph, Node, ancestors
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.constant_variables import constant_variables
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.passes.workarounds import modernize
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._model.files.tensorflow_writer import stage_bundle, staged_saved_model
from tfckpt._model.program.program import Program, RunPlan
from tfckpt._model.program.signature import Ends, cut_off
from tfckpt._model.program.state import holder, identity
from tfckpt._storage.io import progress
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt._writers.model_files import NewSavedModel
from tfckpt.errors import UsageError


def signature_keys(names: Iterable[str]) -> list[str]:
    keys: dict[str, str] = {}
    for name in names:
        key = re.sub(r"[^A-Za-z0-9_]", "_", name)
        if keys.setdefault(key, name) != name:
            cause = f"{keys[key]!r} and {name!r} would both have the signature key {key!r}"
            raise UsageError(f"{cause}; write one of them with :0")
    return list(keys)


def _plan(program: Program, ends: Ends) -> RunPlan:
    """Of a SavedModel's own setup, only what gives values to the variables that the outputs read is kept."""
    targets, fed = [*ends.outputs.values(), *ends.inputs.values()], cut_off(ends.inputs.values())
    nodes, state = program.plan(targets, fed).nodes, program.state
    changes = (op for op in program.graph.order if has(op, Trait.CHANGES_VARIABLE) and holder(op) in nodes)
    setup = ancestors(state.main_ops)
    return program.plan(targets, fed, main=[op for op in changes if op in setup])


def _with_resource_variables(graph: Graph, data: Mapping[str, Data]) -> Graph:
    """TensorFlow 2 has no Python object for a reference variable. One that the graph only reads can do without."""
    changed = {identity(holder(node)) for node in graph.nodes.values() if has(node, Trait.CHANGES_VARIABLE)}
    references = (graph.nodes[name] for name in data if graph.nodes[name].op != "VarHandleOp")
    names = {node.name for node in references if identity(node) not in changed}
    if not names:
        return graph

    def to_resource(rewriter: Rewriter, node: Node) -> bool:
        if node.name not in names:
            return False
        dtype, shape = data[node.name].dtype, data[node.name].shape
        attrs = {"dtype": dtype, "shape": ShapeAttr(shape), "shared_name": node.name}
        rewriter.new.reserved = graph.nodes.keys() - {node.name}
        build = Builder(rewriter.new)
        handle = build.op("VarHandleOp", name=node.name, **attrs)
        read = build.op("ReadVariableOp", handle, name=f"{node.name}/value", dtype=dtype)
        read.shape = shape
        rewriter.replace(node, [read])
        return True

    graph, _ = constant_variables(graph, {graph.nodes[name]: data[name] for name in names})
    return rewrite(graph, to_resource)


def write_saved_model(program: Program, ends: Ends, target: File, overwrite: bool) -> tuple[list[str], list[str]]:
    """Returns the signature's keys: those of the inputs, and those of the outputs."""
    input_keys, output_keys = signature_keys(ends.inputs), signature_keys(ends.outputs)
    ends = Ends(ends.inputs, ends.outputs)  # a signature's inputs are all required
    plan = _plan(program, ends)
    program.require_stored(plan.absent, "a SavedModel needs a value for every variable")
    check_runnable(program, plan, "SavedModel")
    cut = Subgraph(program, plan, ends)
    stored = plan.nodes & program.state.stored.keys()
    data = {cut.copy_of(node).name: program.state.data(node) for node in stored}
    cut.graph.results = [*cut.inputs, *cut.outputs]
    if plan.steps:
        cut.add_setup("setup", plan)
    graph = _with_resource_variables(rewrite(cut.graph, modernize), data)
    graph = convertible(prune(graph, graph.results, effects=graph.effects))
    graph, assets, files = as_assets(program, graph)

    model = NewSavedModel(graph, program.network.producer)
    inputs, outputs = graph.results[: len(input_keys)], graph.results[len(input_keys) :]
    model.set_signature(dict(zip(input_keys, inputs, strict=True)), dict(zip(output_keys, outputs, strict=True)))
    for node in graph.effects:
        model.set_main_op(node)
    for name, filename in assets.items():
        model.add_asset(graph.nodes[name], filename)
    variables = [node for node in graph.nodes.values() if node.name in data]
    trainable = {cut.copy_of(node).name for node in stored & program.state.trainable}
    keys = model.add_saver(variables, {node for node in variables if node.name in trainable}) if variables else []
    values = by_key({key: data[node.name] for key, node in zip(keys, variables, strict=True)})
    _write(program, model.content(), values, files, target, overwrite)
    return input_keys, output_keys


def _write(
    program: Program, graph: bytes, data: Mapping[str, Data], assets: Mapping[str, File], target: File, overwrite: bool
) -> None:
    size = sum(values.nbytes for values in data.values())
    staging = staged_saved_model(target, overwrite, program.contents, size + len(graph))
    with staging as stage, progress.task("Writing", size):
        for name, file in assets.items():
            stage.copy(f"assets/{name}", file)
        stage.write("saved_model.pb", graph)
        if data:
            stage_bundle(stage, "variables/variables", replace(program.contents, data=data, bundle_files=()))
