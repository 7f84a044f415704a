"""TensorFlow's verdict on edited checkpoints."""

import pathlib
import tempfile

import numpy as np
import reading
import tensorflow.compat.v1 as tf


def feeds(graph):
    """The same made-up values for every placeholder of one name and shape. Integers stay below 3 or 7."""
    values = {}
    for op in graph.get_operations():
        if op.type == "Placeholder":
            tensor = op.outputs[0]
            shape = [
                5 if size is None else size for size in ([] if tensor.shape.dims is None else tensor.shape.as_list())
            ]
            random = np.random.RandomState(len(op.name))
            if tensor.dtype.is_floating:
                values[tensor] = random.rand(*shape) if shape else 1.0
            else:
                values[tensor] = random.randint(7 if op.name == "x" else 1 if op.name == "y" else 3, size=shape)
    return values


def new_session():
    """Optimising these graphs takes far longer than running them once."""
    config = tf.ConfigProto(allow_soft_placement=True, inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    return tf.Session(config=config)


def outputs(prefix, fetches, graph_from=None, fresh_saver=False):
    """Import a .meta, restore, and fetch."""
    saver = tf.train.import_meta_graph((graph_from or prefix) + ".meta", clear_devices=True)
    with new_session() as session:
        (tf.train.Saver() if fresh_saver else saver).restore(session, prefix)
        values = feeds(session.graph)
        return session.run(fetches, values)


def life_cycle(prefix, train=None, graph_from=None):
    """Restore, train, save and re-initialise. Returns the checkpoint that was saved after the step."""
    saver = tf.train.import_meta_graph((graph_from or prefix) + ".meta", clear_devices=True)
    with new_session() as session, tempfile.TemporaryDirectory() as folder:
        saver.restore(session, prefix)
        session.run(train or tf.get_collection("train_op"), feeds(session.graph))
        trained = reading.load(saver.save(session, folder + "/again"))
        session.run(tf.global_variables_initializer())
        return trained


def _without_unknown_ops(path):
    """A meta graph, less what depends on ops that public TensorFlow lacks."""
    meta = tf.MetaGraphDef.FromString(pathlib.Path(path).read_bytes())
    if all(node.op != "SSTableReaderV2" for node in meta.graph_def.node):
        return meta
    variables = [node.name for node in meta.graph_def.node if node.op == "VariableV2"]
    ends = [meta.saver_def.restore_op_name, meta.saver_def.save_tensor_name.split(":")[0], *variables]
    kept = tf.graph_util.extract_sub_graph(meta.graph_def, ends)
    return tf.MetaGraphDef(graph_def=kept, saver_def=meta.saver_def)


def restore_and_save(prefix):
    """Returns the variables that restoring left uninitialised, and what the graph's saver writes."""
    saver = tf.train.import_meta_graph(_without_unknown_ops(prefix + ".meta"), clear_devices=True)
    with new_session() as session, tempfile.TemporaryDirectory() as folder:
        saver.restore(session, prefix)
        ready = session.run({v.op.name: tf.is_variable_initialized(v) for v in tf.global_variables()})
        left = sorted(name for name in ready if not ready[name])
        saver.save(session, folder + "/again", write_meta_graph=False)
        return left, reading.list_variables(folder + "/again")


def export_saved_model(prefix, folder):
    saver = tf.train.import_meta_graph(prefix + ".meta")
    with new_session() as session:
        saver.restore(session, prefix)
        tensor = session.graph.get_tensor_by_name
        tf.saved_model.simple_save(session, folder, {"x": tensor("x:0")}, {"y": tensor("output:0")})


def serve(folder):
    """A TF1 SavedModel's output, and the shape that its signature gives for it."""
    with new_session() as session:
        info = tf.saved_model.load(session, ["serve"], folder).signature_def["serving_default"].outputs["y"]
        return session.run(info.name, feeds(session.graph)), [dim.size for dim in info.tensor_shape.dim]


def fine_tune(prefix, train):
    """Initialise everything, restore what was kept, train and save."""
    saver = tf.train.import_meta_graph(prefix + ".meta")
    with new_session() as session, tempfile.TemporaryDirectory() as folder:
        session.run(tf.global_variables_initializer())
        saver.restore(session, prefix)
        session.run(train, feeds(session.graph))
        return reading.load(saver.save(session, folder + "/again"))


def train_anew(prefix, fetch, given):
    """Add an optimizer to a .meta, as for fine-tuning. Gives the trainable variables, and those that a step changes."""
    saver = tf.train.import_meta_graph(prefix + ".meta", clear_devices=True)
    variables = {variable.op.name: variable for variable in tf.trainable_variables()}
    output = tf.get_default_graph().get_tensor_by_name(fetch)
    step = tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(tf.square(output - 0.3)))
    with new_session() as session:
        session.run(tf.global_variables_initializer())
        saver.restore(session, prefix)
        before = session.run(variables)
        session.run(step, given)
        after = session.run(variables)
    return sorted(variables), sorted(name for name in variables if (before[name] != after[name]).any())
