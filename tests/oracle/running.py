"""What TensorFlow itself computes from a checkpoint, a frozen graph or a script."""

import runpy

import tensorflow.compat.v1 as tf

CONFIG = tf.ConfigProto(allow_soft_placement=True)


def _tensor(name):
    return name if ":" in name else name + ":0"


def _run(session, fetches, feeds):
    values = session.run([_tensor(name) for name in fetches], {_tensor(name): v for name, v in feeds.items()})
    return dict(zip(fetches, values))


def restored(meta, prefix, fetches, feeds, train=()):
    """The usual way: import_meta_graph and the graph's own saver. `train` ops run first."""
    with tf.Graph().as_default(), tf.Session(config=CONFIG) as session:
        tf.train.import_meta_graph(meta, clear_devices=True).restore(session, prefix)
        session.run(tf.tables_initializer())
        for op in train:
            session.run(op, {_tensor(name): value for name, value in feeds.items()})
        return _run(session, fetches, feeds)


def restored_part(meta_path, prefix, fetches, feeds):
    """The same for a graph that does not import whole."""
    with open(meta_path, "rb") as file:
        meta = tf.MetaGraphDef.FromString(file.read())
    for node in meta.graph_def.node:
        node.ClearField("device")
        for key in ("_class", "_output_shapes"):
            node.attr.pop(key, None)
    keep = [name.split(":")[0] for name in [*fetches, *feeds, meta.saver_def.restore_op_name]]
    part = tf.graph_util.extract_sub_graph(meta.graph_def, keep)
    part.ClearField("library")
    with tf.Graph().as_default(), tf.Session(config=CONFIG) as session:
        tf.import_graph_def(part, name="", producer_op_list=meta.meta_info_def.stripped_op_list)
        session.run(meta.saver_def.restore_op_name, {meta.saver_def.filename_tensor_name: prefix})
        return _run(session, fetches, feeds)


def frozen(path, fetches, feeds, first=()):
    with open(path, "rb") as file:
        graph_def = tf.GraphDef.FromString(file.read())
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph_def, name="")
        session.run(list(first))
        return _run(session, fetches, feeds)


def script(path, fetches=(), feeds=None):
    """Run a generated script. Returns its own results, or these fetches from the session that it leaves."""
    names = runpy.run_path(path, run_name="__main__")
    with names["sess"] as session:
        return _run(session, fetches, feeds) if fetches else names["results"]


def signature(directory, name, feeds):
    with tf.Graph().as_default(), tf.Session(config=CONFIG) as session:
        found = tf.saved_model.loader.load(session, ["serve"], directory, clear_devices=True).signature_def[name]
        fetches = {key: info.name for key, info in found.outputs.items()}
        return session.run(fetches, {found.inputs[key].name: value for key, value in feeds.items()})


def example(features):
    """A serialized tf.Example of float features."""
    floats = {key: tf.train.Feature(float_list=tf.train.FloatList(value=values)) for key, values in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=floats)).SerializeToString()


def registered_ops():
    from tensorflow.core.framework import op_def_pb2

    if tf.__version__.startswith("1."):
        from tensorflow.python import pywrap_tensorflow as api
    else:
        from tensorflow.python.client import pywrap_tf_session as api
    return [op.name for op in op_def_pb2.OpList.FromString(api.TF_GetBuffer(api.TF_GetAllOpList())).op]
