"""Small graphs with the features that running and freezing have to get right."""

import os

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function

X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)


def _x():
    return tf.placeholder(tf.float32, [None, 4], "x")


def _dense(x, name="w", width=3):
    return tf.matmul(x, tf.get_variable(name, [int(x.shape[-1]), width]))


def control_flow(folder):
    x, ids, flag = _x(), tf.placeholder(tf.int32, [None], "ids"), tf.placeholder_with_default(True, [], "flag")
    table = tf.get_variable("table", [10, 4], partitioner=tf.fixed_size_partitioner(3))
    loop, rows = tf.get_variable("loop", [4, 4]), tf.get_variable("rows", [5, 4])
    left, right = tf.get_variable("left", [4]), tf.get_variable("right", [5, 4])

    def body(i, h):
        return i + 1, tf.tanh(tf.matmul(h, loop) + tf.gather(rows, i) + tf.gather_nd(rows, [[i]]))

    h = tf.while_loop(lambda i, _: i < 3, body, [0, x + tf.nn.embedding_lookup(table, ids)])[1]
    y = tf.identity(tf.cond(flag, lambda: h * left, lambda: h + tf.gather(right, 1)), "y")
    loss = tf.reduce_mean(tf.square(y - 1), name="loss")
    tf.train.MomentumOptimizer(0.1, 0.9).minimize(loss, tf.train.create_global_step(), name="train")
    return {"x:0": X, "ids:0": np.array([9, 2], "int32")}


def renamed(folder):
    """Each variable is saved under the other's name."""
    a, b = tf.get_variable("a", [4, 4]), tf.get_variable("b", [4, 4])
    tf.identity(tf.matmul(tf.tanh(tf.matmul(_x(), a)), b), "y")
    tf.add_to_collection("savers", tf.train.Saver({"b": a, "a": b}))
    return {"x:0": X}


def partly_saved(folder):
    y = tf.identity(_dense(_x()), "y")
    tf.add_to_collection("savers", tf.train.Saver())
    tf.add(y, tf.get_variable("extra", [3], initializer=tf.constant_initializer(5)), "z")
    tf.add(y, tf.Variable(2.0, name="local", collections=["local_variables"]), "with_local")
    return {"x:0": X}


def grown(folder):
    """An optimizer joins after the checkpoint is saved. `new.meta` is the graph that wants its slots."""
    y = tf.identity(_dense(_x()), "y")
    old = tf.train.Saver()
    tf.train.AdamOptimizer(0.1).minimize(tf.reduce_sum(y * y), name="train")
    tf.train.Saver().export_meta_graph(os.path.join(folder, "new.meta"))
    tf.add_to_collection("savers", old)
    return {"x:0": X}


def updating(folder):
    h, training = _dense(_x()), tf.placeholder_with_default(False, [], "training")
    mean, count = tf.get_variable("mean", [3], trainable=False), tf.Variable(0.0, name="count")

    def update():
        with tf.control_dependencies([tf.assign_sub(mean, 0.1 * (mean - tf.reduce_mean(h, 0)))]):
            return h - tf.reduce_mean(h, 0)

    tf.identity(tf.cond(training, update, lambda: h - mean), "y")
    with tf.control_dependencies([tf.assign_add(count, 1.0)]):
        tf.identity(count.read_value(), "calls")
    return {"x:0": X}


def queued(folder):
    names = tf.train.string_input_producer([os.path.join(folder, "absent.tfrecord")])
    values = tf.reshape(tf.decode_raw(tf.TFRecordReader().read(names)[1], tf.float32), [5])
    label, image = tf.train.batch([values[4], values[:4]], 2, name="batch")
    y = tf.identity(_dense(image), "y")
    tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(tf.square(y[:, 0] - label), name="loss"))
    return {"batch:1": X}


def dataset(folder):
    data = tf.data.Dataset.from_tensor_slices(X).map(lambda row: tf.py_func(lambda v: v, [row], tf.float32)).batch(2)
    batch = tf.data.make_one_shot_iterator(data).get_next()
    batch.set_shape([None, 4])
    tf.identity(_dense(batch), "y")
    return {"IteratorGetNext:0": X}


def defaulted(folder):
    iterator = tf.data.make_initializable_iterator(tf.data.Dataset.from_tensor_slices(X).batch(2))
    tf.identity(_dense(tf.placeholder_with_default(iterator.get_next(), [None, 4], "x")), "y")
    return {"x:0": X}


def bucketized(folder):
    x = tf.placeholder(tf.float32, [None], "x")
    bounds = [tf.Variable([0.0, 1.0, 2.0]), tf.constant([1.0]), tf.zeros([0])]
    tf.stack(tf.raw_ops.BoostedTreesBucketize(float_values=[x, x, x], bucket_boundaries=bounds), name="y")
    return {"x:0": np.array([-1, 0, 0.5, 1, 2, 9], "float32")}


def _vocabulary(folder):
    path = os.path.join(folder, "words.txt")
    with open(path, "w") as file:
        file.write("a\nb\nc\n")
    return path


def _table(path):
    source = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)  # whole line to line number
    return tf.lookup.StaticHashTable(source, 0)


def tables(folder):
    words = tf.placeholder(tf.string, [None], "words")
    tf.identity(tf.gather(tf.get_variable("rows", [3, 2]), _table(_vocabulary(folder)).lookup(words)), "y")
    counts = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<gone>", name="counts")
    tf.identity(counts.lookup(words), "seen")
    tf.group(counts.insert(words, tf.fill(tf.shape(words), np.int64(7))), name="remember")
    tf.add_to_collection("before_saving", counts.insert(["b"], np.array([3], "int64")))
    return {"words:0": np.array([b"c", b"b"], object)}


def unsafe(folder):
    x, mark = _x(), os.path.join(folder, "written")
    y = tf.identity(_dense(x), "y")
    with tf.control_dependencies([tf.write_file(mark, "1", name="write")]):
        tf.identity(y, "writes")
    tf.multiply(tf.py_func(lambda v: v, [y], tf.float32, name="python"), 2, "calls_python")

    @function.Defun(tf.float32)
    def inner(value):
        with tf.control_dependencies([tf.write_file(mark, "1")]):
            return tf.identity(value)

    tf.identity(function.Defun(tf.float32, func_name="outer")(lambda value: inner(value))(y), "hidden")
    with tf.control_dependencies([tf.print(y, output_stream="file://" + mark)]):
        tf.identity(y, "prints")
    # No such scheme exists, so nothing would be contacted even if a check let these through.
    tf.read_file("nowhere://file", "reads_url")
    tf.read_file(tf.string_join(["nowhere:", "//file"]), "reads_joined")
    tf.read_file(tf.placeholder(tf.string, [], "path"), "reads_fed")
    with tf.control_dependencies([tf.write_file(mark, "1", name="write_keys")]):
        keys = tf.identity(["a"])
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, [1]), 0)
    tf.identity(table.lookup(tf.constant("a")), "initializer_writes")
    return {"x:0": X}


def build(name, folder, resource=False):
    """Returns the prefix, the feeds and the value of `y`."""
    with tf.Graph().as_default(), tf.variable_scope(tf.get_variable_scope(), use_resource=resource):
        tf.set_random_seed(1)
        feeds = globals()[name](folder)
        saver = (tf.get_collection("savers") or [tf.train.Saver()])[0]
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            if name == "tables":
                session.run([tf.tables_initializer(), tf.get_collection("before_saving")])
            tf.train.write_graph(session.graph, folder, "graph.pbtxt")
            return saver.save(session, os.path.join(folder, "model")), feeds, session.run("y:0", feeds)


def export(folder, main_op_writes=False):
    """A TF1 SavedModel with an asset, a sparse input and two signatures."""
    path = tf.constant(_vocabulary(folder), name="asset")
    words, sparse = tf.placeholder(tf.string, [None], "words_in"), tf.sparse_placeholder(tf.float32, name="sp")
    ids = _table(path).lookup(words)
    rows = tf.gather(tf.get_variable("rows", [3, 2]), ids)
    predict = tf.saved_model.predict_signature_def
    signatures = {
        "serving_default": predict({"words": words}, {"rows": rows, "ids": ids}),
        "total": predict({"s": sparse}, {"sum": tf.reduce_sum(sparse.values)}),
    }
    extra = [tf.write_file(os.path.join(folder, "written"), "1", name="write")] if main_op_writes else []
    main_op, directory = tf.group(tf.tables_initializer(), *extra), os.path.join(folder, "export")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        builder = tf.saved_model.Builder(directory)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, [path], main_op=main_op)
        builder.save()
    os.remove(os.path.join(folder, "words.txt"))
    return directory


def export_traced(folder):
    """A TF2 SavedModel with an asset, a saved table and two variables of one name. Needs eager mode."""
    import tensorflow as tf2

    module = tf2.Module()
    module.a, module.b = tf2.Variable([1.0, 2.0, 3.0]), tf2.Variable([10.0, 20.0, 30.0])
    module.words = tf2.lookup.StaticHashTable(
        tf2.lookup.TextFileInitializer(_vocabulary(folder), tf.string, -2, tf.int64, -1), 0
    )
    module.counts = tf2.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    module.counts.insert(["b"], [500.0])
    spec = [tf2.TensorSpec([None], tf.string, "words")]

    @tf2.function(input_signature=spec)
    def score(words):
        return {"score": tf.gather(module.a - module.b, module.words.lookup(words)) + module.counts.lookup(words)}

    @tf2.function(input_signature=spec)
    def learn(words):
        module.counts.insert(words, tf.ones_like(words, tf.float32))
        return {"a": module.a.assign_add([1.0, 1.0, 1.0])}

    @tf2.function(input_signature=spec)
    def log(words):
        tf.write_file(os.path.join(folder, "written"), words[0])
        return {"words": words}

    directory = os.path.join(folder, "export")
    tf2.saved_model.save(module, directory, {"serving_default": score, "learn": learn, "log": log})
    os.remove(os.path.join(folder, "words.txt"))
    return directory


def train_classifier(prefix, pictures, labels):
    """A small CNN, trained on the pictures and saved with its loss and its optimizer."""
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        image, label = (
            tf.placeholder(tf.float32, (None, *pictures.shape[1:]), "image"),
            tf.placeholder(tf.int64, [None]),
        )
        hidden = tf.nn.relu(tf.nn.conv2d(image, tf.get_variable("kernel", (3, 3, 3, 4)), 2, "SAME"))
        count = hidden.shape[1:].num_elements()
        logits = tf.matmul(tf.reshape(hidden, (-1, count)), tf.get_variable("weights", (count, labels.max() + 1)))
        tf.nn.softmax(logits, name="probabilities")
        train = tf.train.AdamOptimizer(0.01).minimize(tf.losses.sparse_softmax_cross_entropy(label, logits))
        session.run(tf.global_variables_initializer())
        for _ in range(60):
            session.run(train, {image: pictures, label: labels})
        return tf.train.Saver().save(session, prefix)


def export_unsigned(folder):
    """A TF2 SavedModel with no signature. Its function uses a constant, a table and a loop. Needs eager mode."""
    import tensorflow as tf2

    class Scorer(tf2.Module):
        def __init__(self):
            self.rows, self.offset = tf2.Variable([1.0, 2.0, 3.0]), tf2.constant([100.0] * 200)
            self.words = tf2.lookup.StaticHashTable(tf2.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)

        @tf2.function
        def __call__(self, words, training):
            total = tf.gather(self.rows, self.words.lookup(words), name="picked")
            for _ in tf.range(2):
                total = tf.add(total, self.rows[1], name="step")
            return {"total": total + self.offset[0] + 1000.0 * training}

    module = Scorer()
    for training in (True, False):
        module(tf.constant(["b", "x"]), training)
    tf2.saved_model.save(module, os.path.join(folder, "export"), signatures={})
    return os.path.join(folder, "export")


def export_tagged(folder):
    """As TF-Hub saves a module: the training graph first, and no `serve` tag. `y` is `x * w`, plus 1 in training."""
    builder = tf.saved_model.Builder(os.path.join(folder, "export"))
    for tags in (["train"], []):
        with tf.Graph().as_default(), tf.Session() as session:
            x = tf.placeholder(tf.float32, [None], "x")
            y = x * tf.get_variable("w", initializer=2.0) + float(len(tags))
            signatures = {"default": tf.saved_model.predict_signature_def({"x": x}, {"y": y})}
            session.run(tf.global_variables_initializer())
            if tags:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    return os.path.join(folder, "export")
