"""Models whose graphs name files."""

import os

import tensorflow

tf = tensorflow.compat.v1
WORDS = ["a", "b", "c", "", "1", "a b"]


def _table(path):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1), -1)


def two_tables(folder, kind, paths):
    """Write `folder/model`, or the checkpoint `folder/model/m`. Returns what each table gives for WORDS."""
    if kind == "tf2":
        module = tensorflow.Module()
        module.tables = [_table(path) for path in paths]
        spec = tensorflow.TensorSpec([None], tf.string, "x")
        look_up = tensorflow.function(lambda x: {f"y{n}": t.lookup(x) for n, t in enumerate(module.tables)})
        tensorflow.saved_model.save(module, folder + "/model", look_up.get_concrete_function(spec))
        return [value.numpy() for value in look_up(tf.constant(WORDS)).values()]
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.string, [None], "x")
        ys = {f"y{n}": tf.identity(_table(path).lookup(x), f"y{n}") for n, path in enumerate(paths)}
        session.run([tf.tables_initializer(), tf.Variable(1.0).initializer])
        if kind == "tf1":
            tf.saved_model.simple_save(session, folder + "/model", {"x": x}, ys, tf.tables_initializer())
        else:
            tf.train.Saver().save(session, folder + "/model/m")
        return session.run(list(ys.values()), {x: WORDS})


def run_frozen(path, outputs):
    with tf.Graph().as_default(), tf.Session() as session, open(path, "rb") as file:
        tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
        session.run("init_all_tables")
        return session.run([name + ":0" for name in outputs], {"x:0": WORDS})


def text_table(folder, key_dtype, value_dtype, queries, **attrs):
    """Write a graph that looks `x` up in `folder/v.txt`. Returns its answer, or None if TensorFlow refuses the file."""
    key_dtype, value_dtype = tf.as_dtype(key_dtype), tf.as_dtype(value_dtype)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        table = tf.raw_ops.HashTableV2(key_dtype=key_dtype, value_dtype=value_dtype)
        fill = tf.raw_ops.InitializeTableFromTextFileV2(table_handle=table, filename=folder + "/v.txt", **attrs)
        x, default = tf.placeholder(key_dtype, [None], "x"), tf.zeros([], value_dtype)
        y = tf.raw_ops.LookupTableFindV2(table_handle=table, keys=x, default_value=default, name="y")
        tf.io.write_graph(graph, folder, "g.pb", as_text=False)
        try:
            session.run(fill)
        except tf.errors.OpError:
            return None
        return session.run(y, {x: queries})


def readers(folder, paths):
    """Write the checkpoint `folder/m`. For each `name: path`, the scope `name` reads the path in every way."""
    with tf.Graph().as_default(), tf.Session() as session:
        for name, path in paths.items():
            with tf.name_scope(name):
                _read_in_every_way(path)
        variable = tf.Variable("harmless", name="stored_path")
        tf.read_file(variable, name="stored")
        session.run(variable.assign(os.path.join(folder, "own.txt")))
        tf.train.Saver([variable]).save(session, folder + "/m")


def _read_in_every_way(path):
    tf.read_file(path, name="constant")
    tf.read_file(tf.placeholder_with_default(path, [], "path"), name="default")
    tf.read_file(tf.constant(["", path])[1], name="picked")
    tf.read_file(tf.Variable(path, collections=[tf.GraphKeys.LOCAL_VARIABLES]), name="assigned")
    tf.identity(tensorflow.function(lambda: tf.read_file(path))(), "function")
    tf.identity(tf.data.experimental.get_single_element(tf.data.TextLineDataset([path])), "dataset")
    tf.identity(tf.matching_files(path), "matching")
    tf.identity(_table(path).lookup(tf.constant("text")), "table")
    tf.raw_ops.ImmutableConst(dtype=tf.uint8, shape=[4], memory_region_name=path, name="mapped")
    tf.identity(tf.raw_ops.RestoreV2(prefix=path, tensor_names=["a"], shape_and_slices=[""], dtypes=[1])[0], "restore")
