"""A script that restores a model with TensorFlow alone. Text from the graph enters it only through `ascii`."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from tfckpt._analysis.inputs_and_outputs import Input, Output
from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._analysis.named_files import assets_of
from tfckpt._graph.graph import Node, Value, needed
from tfckpt._graph.shapes import shape_text
from tfckpt._lazy import Array
from tfckpt._model.files.formats import RESTORABLE
from tfckpt._model.program.modes import Modes
from tfckpt._model.program.names import resolve_value
from tfckpt._model.program.program import Program, RunPlan, by_name
from tfckpt._readers.tensorflow.saver import strings_of
from tfckpt._readers.tensorflow.source import GraphSource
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
_IN_TRAINING = """\
# WARNING: this graph was saved in training mode, and no feed switches that off. For the answers of inference,
# use `tfckpt run`, or `tfckpt freeze` it first.
"""
_FEATURES = {"float": ("float_list", "0.0"), "int": ("int64_list", "0"), "string": ("bytes_list", 'b""')}
_MESSAGES = {"meta": "tf.MetaGraphDef", "graph_def": "tf.GraphDef"}


def _dense_keys(parser: Node) -> list[str]:
    if parser.op == "ParseExampleV2":
        holders = parser.inputs[3:4]
    else:
        first = 2 + parser.attrs.get("Nsparse", 0)
        holders = parser.inputs[first : first + parser.attrs.get("Ndense", 0)]
    return [key for holder in holders for key in strings_of(holder)]


def _tf_example(value: Value) -> str:
    """Source for a serialized tf.Example with the dense features that the graph parses, or for an empty string."""
    features = []
    for parser in (user for user in value.node.users if user.op in ("ParseExample", "ParseExampleV2")):
        types, shapes = parser.attrs.get("Tdense", ()), parser.attrs.get("dense_shapes", ())
        for key, dtype, shape in zip(_dense_keys(parser), types, shapes, strict=False):
            kind, zero = _FEATURES.get(dtype.kind, _FEATURES["float"])
            count = math.prod(1 if size is None else size for size in shape.dims or ())
            features.append(f'        {key!a}: {{"{kind}": {{"value": [{zero}] * {count}}}}},\n')
    listed = "".join(features)
    return f'tf.train.Example(features={{"feature": {{\n{listed}    }}}}).SerializeToString()' if features else 'b""'


def _example(value: Value, found: Input) -> str:
    """A value of the right dtype and shape."""
    sizes = likely_shape(value) if found.shape is None else found.shape
    is_picture = found.shape is None and len(sizes) == 4
    guesses = [1, 64, 64, 1] if is_picture else [1] * len(sizes)
    shape = [guess if size is None else size for size, guess in zip(sizes, guesses, strict=True)]
    if found.dtype == "string":
        text = _tf_example(value)
        return f"np.full({shape}, np.array({text}, object))" if shape else text
    one = bool(re.search(r"(?i)keep|temperature|len(gth)?s?$|size$", found.name))
    if not shape and found.dtype == "bool":
        return "False"
    if not shape:
        return str(float(one) if "float" in (found.dtype or "float") else int(one))
    dtype = found.dtype if re.fullmatch(r"(u?int|float|complex)(8|16|32|64|128)|bool", found.dtype or "") else "float32"
    return f'np.{"ones" if one else "zeros"}({shape}, "{dtype}")'


def _for_inference(program: Program, outputs: list[Output]) -> tuple[Mapping[str, Array], list[str]]:
    """The values to feed the training switches, and a comment if those are not enough."""
    results = [resolve_value(program.graph, output.name) for output in outputs]
    try:
        form = Modes(program, None, inference=True).form_for(results, program.finder.parts.piped)
    except UnsupportedError:
        return {}, [_IN_TRAINING]
    return form.program.fixed, [_IN_TRAINING] if form.is_rewritten else []


def _endpoints(program: Program, inputs: list[Input], outputs: list[Output]) -> list[str]:
    wanted = {name for output in outputs for name in output.needs}
    settings, lines = _for_inference(program, outputs)
    lines += ["# Put your own values here.", "feeds = {"]
    for found in (found for found in inputs if found.name in wanted or found.name in settings):
        note = f"{found.dtype} {shape_text(found.shape)}" + (f", key {found.alias!a}" if found.alias else "")
        value = resolve_value(program.graph, found.name)
        if found.name in settings:
            lines.append(f"    {value.name!a}: {settings[found.name].tolist()!a},  # {note}, set for inference")
        else:
            lines.append(f"    {value.name!a}: {_example(value, found)},  # {note}")
    lines += ["}", "outputs = ["]
    for output in outputs:
        note = f"{shape_text(output.shape)}, needs {', '.join(map(ascii, output.needs)) or 'no input'}"
        name = resolve_value(program.graph, output.name).name
        lines.append(f"    {name!a},  # {f'key {output.alias!a}, ' if output.alias else ''}{note}")
    return [*lines, "]", ""]


def _plan(program: Program, outputs: list[Output]) -> RunPlan:
    fed = {resolve_value(program.graph, name) for output in outputs for name in output.needs}
    return program.plan([resolve_value(program.graph, output.name) for output in outputs], fed)


def _prefix(program: Program) -> str:
    """What TensorFlow calls the checkpoint: the shards of a V1 one go by a pattern."""
    contents = program.contents
    shard = re.fullmatch(r"(.*)-\d{5}(-of-\d{5})", contents.files[0].path) if contents.format == "v1" else None
    if contents.format == "graph":
        return str(contents.origin).removesuffix(".meta")
    inside = "/variables/variables" * (contents.format == "saved_model")
    return f"{shard[1]}-?????{shard[2]}" if shard else f"{contents.origin}{inside}"


def _run_by_loader(program: Program, ops: list[Node]) -> set[Node]:
    """The nodes that these ops need, once the saver is fed the checkpoint's path."""
    saver = program.network.saver
    filename = program.graph.value(saver.filename) if saver else None
    return needed(ops, [filename] if filename else [])


def _own_saver_works(program: Program, plan: RunPlan) -> bool:
    saver, state, contents = program.network.saver, program.state, program.contents
    restore = program.graph.nodes.get(saver.restore) if saver else None
    if saver is None or restore is None or contents.format == "graph":
        return restore is not None
    nodes = _run_by_loader(program, [restore])
    readable = contents.format == "v1" or all(node.op not in ("Restore", "RestoreSlice") for node in nodes)
    complete = all(saved.key in contents.data for saved in state.saved)
    covered = {state.stored[node] for node in plan.load} <= set(state.saved)
    return readable and complete and covered and nodes.isdisjoint(program.safety.hazards)


def _restoring(program: Program, source: GraphSource, plan: RunPlan) -> list[str]:
    network, saver = program.network, program.network.saver
    message = _MESSAGES[network.kind]
    parse = f"text_format.Parse(file.read(), {message}())" if source.is_text else f"{message}.FromString(file.read())"
    steps = [step.op.name for step in plan.steps if not step.values]
    lines, setup = [], list(steps)
    if saver and _own_saver_works(program, plan):
        setup.append(saver.restore)
        lines.append(f"sess.run({saver.restore!a}, {{{saver.filename + ':0'!a}: checkpoint}})")
    elif any(step.values for step in plan.steps):
        raise UnsupportedError("has saved tables and no saver that fits; use tfckpt.restore", file=program.file)
    elif plan.load:
        stored = {node.name: program.state.stored[node] for node in plan.load}
        rows = [f"    {name!a}: ({saved.key!a}, {str(saved.slice or '')!a})," for name, saved in stored.items()]
        heading = "# Each variable's node, with its key and slice in the checkpoint."
        lines += [heading, "variables = {", *rows, "}", _BY_KEY]
    lines += [f"sess.run(graph.get_operation_by_name({name!a}))" for name in steps]
    importing = _IMPORT.format(
        path=ascii(str(program.file)),
        parse=f"{parse}.graph_def" if network.kind == "meta" else parse,
        setup=f" + {setup!a}" if setup else "",
    )
    located = [] if program.contents.format == "frozen_graph" else [f"checkpoint = {_prefix(program)!a}"]
    return [*located, importing, *lines, ""]


def _loading_saved_model(program: Program, source: GraphSource, plan: RunPlan) -> list[str]:
    network, origin, folder = program.network, program.contents.origin, source.file.parent
    if origin not in (source.file, folder, folder.child("variables/variables")):
        cause = "has a SavedModel's graph but not its variables; use tfckpt.restore, or `tfckpt assign --from`"
        raise UnsupportedError(cause, file=origin)
    assets_of(network)  # TensorFlow would follow a name out of the directory
    restore = program.graph.nodes.get(network.saver.restore) if network.saver else None
    plan.nodes |= _run_by_loader(program, [*program.state.main_ops, *([restore] if restore else [])])
    return [_SAVED_MODEL.format(tags=ascii(list(network.tags)), directory=ascii(folder.path))]


def _warnings(program: Program, nodes: set[Node]) -> list[str]:
    hazards = program.safety.hazards
    found = [f"#   {node.name!a} is {hazards[node]!a}" for node in by_name(nodes & hazards.keys())]
    heading = "# WARNING: this runs ops that `tfckpt run` refuses. Go on only if you trust the graph."
    return [heading, *found, ""] if found else []


def _computable(program: Program, outputs: list[Output]) -> list[Output]:
    """The default signature's outputs. Without one, those that the checkpoint has the weights for."""
    if signature := next(iter(program.network.signatures), None):
        return [program.finder.output(value, key) for key, value in program.keys(signature).outputs.items()]
    if program.contents.format == "graph":
        return outputs
    plans = [(output, _plan(program, [output])) for output in outputs]
    whole = [(output, plan) for output, plan in plans if not plan.absent]
    safe = [output for output, plan in whole if plan.nodes.isdisjoint(program.safety.hazards)]
    return safe or [output for output, _ in whole]


def script(program: Program) -> str:
    contents, source = program.contents, program.contents.source_as(GraphSource)
    if source is None:
        cause = "is no TensorFlow graph, so its own framework loads it; or use `tfckpt run` or `tfckpt export`"
        raise UnsupportedError(cause, file=contents.origin)
    if contents.changes or contents.format not in (*RESTORABLE, "frozen_graph", "graph"):
        cause = "is not in files that TensorFlow reads; save it as a checkpoint first"
        raise UnsupportedError(cause, file=contents.origin)
    if program.network is not source.network:  # the script can only use the names that the file has
        program = Program(contents, source.network)
    found, is_saved_model = program.finder.endpoints(), program.network.kind == "saved_model"
    outputs = _computable(program, found.outputs)
    if not outputs:
        raise NotFoundError("has no output that this checkpoint can compute, so there is no script", file=program.file)
    plan = _plan(program, outputs)
    loading = (_loading_saved_model if is_saved_model else _restoring)(program, source, plan)
    imports = "from google.protobuf import text_format\n" if source.is_text and not is_saved_model else ""
    head = _HEAD.format(imports=imports)
    if source.file.container is not source.file:
        head += "\n# Unpack the archive, and put the unpacked files' paths in place of those below.\n"
    elif source.file.remote:
        head += "\n# Download the model, and put its local paths in place of the URLs below.\n"
    endpoints = _endpoints(program, found.inputs, outputs)
    return "\n".join([head, *_warnings(program, plan.nodes), *endpoints, *loading, _TAIL])
