"""A script that restores a model with TensorFlow alone. Text from the graph enters it only through `ascii`."""

from __future__ import annotations

import math
import re

from tfckpt._graph.endpoints import Input, Output
from tfckpt._graph.graph import CONTROL, PartialShape, Port, attr, port, shape_text
from tfckpt._graph.prune import needed
from tfckpt._graph.saver import strings_of
from tfckpt._run.assets import assets_of
from tfckpt._run.program import Plan, Program
from tfckpt._tensors import dtypes
from tfckpt.errors import NotFoundError, UnsupportedError

_HEAD = '''\
"""Restore a saved model and run it. Works on TensorFlow 1.15 and 2."""

import numpy as np
import tensorflow.compat.v1 as tf
{imports}
tf.disable_eager_execution()
'''
_SAVED_MODEL = """\
graph = tf.get_default_graph()
sess = tf.Session(config=tf.ConfigProto(allow_soft_placement=True))
tf.saved_model.loader.load(sess, {tags}, {directory}, clear_devices=True)
"""
_IMPORT = """\
with open({path}, "rb") as file:
    graph_def = {parse}

# Devices and recorded shapes belong to the machine and the release that wrote the graph.
for node in graph_def.node:
    node.ClearField("device")
    for stale in ("_class", "_output_shapes"):
        if stale in node.attr:
            del node.attr[stale]

# Import only what is needed. To train, add the train op here.
keep = [name.split(":")[0] for name in list(feeds) + outputs]{setup}
tf.import_graph_def(tf.graph_util.extract_sub_graph(graph_def, keep), name="")
graph = tf.get_default_graph()
sess = tf.Session(config=tf.ConfigProto(allow_soft_placement=True))
"""
_BY_KEY = """\
for name, (key, part) in variables.items():
    op = graph.get_operation_by_name(name)
    [value] = tf.raw_ops.RestoreV2(
        prefix=checkpoint, tensor_names=[key], shape_and_slices=[part], dtypes=[op.get_attr("dtype")]
    )
    if op.type == "VarHandleOp":
        sess.run(tf.raw_ops.AssignVariableOp(resource=op.outputs[0], value=value))
    else:
        sess.run(tf.raw_ops.Assign(ref=op.outputs[0], value=value, validate_shape=False).op)
"""
_TAIL = """\
results = dict(zip(outputs, sess.run(outputs, feeds)))
for name, value in results.items():
    print(name, np.shape(value), value)
"""
_FEATURES = {"float": ("float_list", "0.0"), "int": ("int64_list", "0"), "string": ("bytes_list", 'b""')}
_MESSAGES = {"meta": "tf.MetaGraphDef", "graph_def": "tf.GraphDef"}


def _likely_shape(program: Program, name: str) -> PartialShape:
    """For an input of unknown rank, a shape that its first use accepts."""
    for user in program.flow.consumers[port(name).node]:
        op, sources = program.flow.ops[user], program.flow.inputs[user]
        other = program.shapes.shape(sources[1]) if len(sources) > 1 and sources[0] == port(name) else None
        if op == "Reshape" and sources[0] == port(name):
            return program.shapes.shape(Port(user, 0)) or ()
        if op == "MatMul" and other:
            return None, other[0]
        if op == "Conv2D" and other and len(other) == 4:
            return None, 64, 64, other[2]
        if op == "ParseExample":
            return (None,)
    return ()


def _tf_example(program: Program, name: str) -> str:
    """Source for a serialized tf.Example with the dense features that the graph parses, or for an empty string."""
    graph, features = program.graph, []
    for user in program.flow.consumers[port(name).node]:
        node, sources = graph.nodes[user], program.flow.sources(user)
        if node.op in ("ParseExample", "ParseExampleV2"):
            first = 2 + attr(node, "Nsparse").i
            holders = sources[3:4] if node.op.endswith("V2") else sources[first : first + attr(node, "Ndense").i]
            keys = [key for holder in holders for key in strings_of(graph, holder)]
            for key, enum, shape in zip(
                keys, attr(node, "Tdense").list.type, attr(node, "dense_shapes").list.shape, strict=False
            ):
                kind, zero = _FEATURES.get(dtypes.from_enum(enum).kind, _FEATURES["float"])
                count = math.prod(abs(dim.size) for dim in shape.dim)
                features.append(f'        {key!a}: {{"{kind}": {{"value": [{zero}] * {count}}}}},\n')
    listed = "".join(features)
    return f'tf.train.Example(features={{"feature": {{\n{listed}    }}}}).SerializeToString()' if features else 'b""'


def _example(program: Program, found: Input) -> str:
    """A value of the right dtype and shape, which also switches dropout and training off."""
    sizes = _likely_shape(program, found.name) if found.shape is None else found.shape
    shape = [1 if size is None else size for size in sizes]
    if found.dtype == "string":
        text = _tf_example(program, found.name)
        return f"np.full({shape}, np.array({text}, object))" if shape else text
    one = bool(re.search(r"(?i)keep|temperature|len(gth)?s?$|size$", found.name))
    if not shape:
        return (
            "False" if found.dtype == "bool" else str(float(one) if "float" in (found.dtype or "float") else int(one))
        )
    dtype = found.dtype if re.fullmatch(r"(u?int|float|complex)(8|16|32|64|128)|bool", found.dtype or "") else "float32"
    return f'np.{"ones" if one else "zeros"}({shape}, "{dtype}")'


def _endpoints(program: Program, inputs: list[Input], outputs: list[Output]) -> list[str]:
    wanted = {name for output in outputs for name in output.needs}
    lines = ["# Put your own values here.", "feeds = {"]
    for found in (found for found in inputs if found.name in wanted):
        note = f"{found.dtype} {shape_text(found.shape)}" + (f", key {found.alias!a}" if found.alias else "")
        lines.append(f"    {str(port(found.name))!a}: {_example(program, found)},  # {note}")
    lines += ["}", "outputs = ["]
    for output in outputs:
        note = f"{shape_text(output.shape)}, needs {', '.join(map(ascii, output.needs)) or 'no input'}"
        lines.append(f"    {str(port(output.name))!a},  # {f'key {output.alias!a}, ' if output.alias else ''}{note}")
    return [*lines, "]", ""]


def _plan(program: Program, outputs: list[Output]) -> Plan:
    return program.plan([port(o.name) for o in outputs], {port(name) for o in outputs for name in o.needs})


def _prefix(program: Program) -> str:
    """What TensorFlow calls the checkpoint: the shards of a V1 one go by a pattern."""
    contents = program.contents
    shard = re.fullmatch(r"(.*)-\d{5}(-of-\d{5})", contents.files[0].path) if contents.format == "v1" else None
    if contents.format == "graph":
        return str(contents.origin).removesuffix(".meta")
    inside = "/variables/variables" * (contents.format == "saved_model")
    return f"{shard[1]}-?????{shard[2]}" if shard else f"{contents.origin}{inside}"


def _own_saver_works(program: Program, plan: Plan) -> bool:
    graph, state = program.graph, program.state
    restore = port(graph.meta.saver_def.restore_op_name).node
    if restore not in graph.nodes or program.contents.format == "graph":
        return restore in graph.nodes
    nodes = needed(program.flow, [Port(restore, CONTROL)], [port(graph.meta.saver_def.filename_tensor_name)])
    readable = program.contents.format == "v1" or all(
        graph.op(name) not in ("Restore", "RestoreSlice") for name in nodes
    )
    complete = all(saved.key in program.contents.data for saved in state.saved)
    covered = {state.stored[name] for name in plan.load} <= set(state.saved)
    return readable and complete and covered and nodes.isdisjoint(program.safety.hazards)


def _restoring(program: Program, plan: Plan) -> list[str]:
    graph, source = program.graph, program.contents.graph_source
    assert source is not None
    message = _MESSAGES[graph.kind]
    parse = f"text_format.Parse(file.read(), {message}())" if source.is_text else f"{message}.FromString(file.read())"
    steps = [step.op for step in plan.steps if not step.values]
    saver, lines, setup = graph.meta.saver_def, [], list(steps)
    if _own_saver_works(program, plan):
        setup.append(saver.restore_op_name)
        lines.append(f"sess.run({saver.restore_op_name!a}, {{{saver.filename_tensor_name!a}: checkpoint}})")
    elif any(step.values for step in plan.steps):
        raise UnsupportedError("has saved tables and no saver that fits; use tfckpt.restore", file=graph.file)
    elif plan.load:
        stored = {name: program.state.stored[name] for name in plan.load}
        rows = [f"    {name!a}: ({saved.key!a}, {str(saved.slice or '')!a})," for name, saved in stored.items()]
        lines += [
            "# Each variable's node, with its key and slice in the checkpoint.",
            "variables = {",
            *rows,
            "}",
            _BY_KEY,
        ]
    lines += [f"sess.run(graph.get_operation_by_name({name!a}))" for name in steps]
    importing = _IMPORT.format(
        path=ascii(str(graph.file)),
        parse=parse + ".graph_def" * (graph.kind == "meta"),
        setup=f" + {setup!a}" * bool(setup),
    )
    located = [] if program.contents.format == "frozen_graph" else [f"checkpoint = {_prefix(program)!a}"]
    return [*located, importing, *lines, ""]


def _warnings(program: Program, nodes: set[str]) -> list[str]:
    hazards = program.safety.hazards
    found = [f"#   {name!a} is {hazards[name]!a}" for name in sorted(nodes & hazards.keys())]
    return [
        "# WARNING: this runs ops that `tfckpt run` refuses. Go on only if you trust the graph.",
        *found,
        "",
    ] * bool(found)


def script(program: Program, inputs: list[Input], outputs: list[Output]) -> str:
    graph, contents = program.graph, program.contents
    if contents.changes or contents.format not in ("v1", "bundle", "object", "saved_model", "frozen_graph", "graph"):
        raise UnsupportedError(
            "is not in files that TensorFlow reads; save it as a checkpoint first", file=contents.origin
        )
    if program.signatures:
        signature = next(iter(program.signatures.values()))
        outputs = [program.finder.output(tensor, key) for key, tensor in signature.outputs.items()]
    elif contents.format != "graph":
        plans = [(output, _plan(program, [output])) for output in outputs]
        whole = [(output, plan) for output, plan in plans if not plan.absent]
        outputs = [o for o, plan in whole if plan.nodes.isdisjoint(program.safety.hazards)] or [o for o, _ in whole]
    if not outputs:
        raise NotFoundError("has no output that this checkpoint can compute, so there is no script", file=graph.file)
    plan, source = _plan(program, outputs), contents.graph_source
    assert source is not None
    if graph.kind == "saved_model":
        if contents.origin not in (source.file, source.file.parent, source.file.parent.child("variables/variables")):
            cause = "has a SavedModel's graph but not its variables; use tfckpt.restore, or `tfckpt assign --from`"
            raise UnsupportedError(cause, file=contents.origin)
        assets_of(graph)  # TensorFlow would follow a name out of the directory
        tags = list(graph.meta.meta_info_def.tags)
        loading = [_SAVED_MODEL.format(tags=ascii(tags), directory=ascii(source.file.parent.path))]
        plan.nodes |= graph.ancestors([*program.state.main_ops, port(graph.meta.saver_def.restore_op_name).node])
    else:
        loading = _restoring(program, plan)
    imports = "from google.protobuf import text_format\n" * (source.is_text and graph.kind != "saved_model")
    head = _HEAD.format(imports=imports)
    head += "\n# Download the model, and put its local paths in place of the URLs below.\n" * source.file.remote
    return "\n".join([head, *_warnings(program, plan.nodes), *_endpoints(program, inputs, outputs), *loading, _TAIL])
