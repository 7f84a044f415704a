"""Models that take pictures, with TensorFlow's answers. Graph mode."""

import numpy as np
import tensorflow.compat.v1 as tf

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def _as_vgg(x):
    red, green, blue = tf.split(x, 3, 3)
    return tf.concat([blue - 103.9, green - 116.8, red - 123.7], 3)


PREPARATIONS = {
    "divided": lambda x: x / 255,
    "multiplied": lambda x: (1 / 255) * x,
    "signed": lambda x: x / 127.5 - 1,
    "shifted first": lambda x: (x - 128) / 128,
    "resized": lambda x: tf.image.resize_bilinear(x, (6, 6)) / 255 - 0.5,
    "padded": lambda x: tf.pad(x / 255, [[0, 0], [1, 1], [1, 1], [0, 0]]),
    "dropout": lambda x: tf.nn.dropout(x / 255, rate=0.5),
    "clipped": lambda x: tf.clip_by_value(x / 255, 0, 1),
    "inverted": lambda x: 1 - x / 255,
    "converted": lambda x: tf.image.convert_image_dtype(tf.cast(x, tf.uint8), tf.float32),
    "caffe": lambda x: tf.nn.bias_add(x[..., ::-1], -255 * MEAN[::-1]),
    "vgg": _as_vgg,
    "imagenet in bytes": lambda x: (x - 255 * MEAN) / (255 * DEVIATION),
    "each picture": lambda x: tf.map_fn(tf.image.per_image_standardization, x),
    "imagenet": lambda x: (x - MEAN) / DEVIATION,
    "imagenet mean": lambda x: x - MEAN,
    "mnist": lambda x: (x - 0.1307) / 0.3081,
    "doubled": lambda x: (x - 0.5) * 2,
    "vgg from one": lambda x: _as_vgg(x * 255),
    "halved": lambda x: (x + 1) / 2,
    "nothing": lambda x: tf.reverse(x, [3]),
    "sixteenths": lambda x: x / 16,
    "gain": lambda x: x * 2,
    "logarithm": lambda x: tf.log(tf.abs(x) + 1),
}


def _freeze(session, path, outputs):
    graph = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), outputs)
    with open(path, "wb") as file:
        file.write(graph.SerializeToString())


def prepared(path, name, fed):
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, (None, *fed.shape[1:]), "x")
        kernel = np.random.RandomState(0).randn(3, 3, 3, 2).astype("float32")
        y = tf.reduce_mean(tf.nn.conv2d(PREPARATIONS[name](x), kernel, 1, "SAME"), (1, 2), name="y")
        _freeze(session, path, ["y"])
        return session.run(y, {x: fed})


def _batch_norm(x, training, fused, momentum):
    count = int(x.shape[-1])
    scale, offset = tf.Variable(tf.ones(count), name="a"), tf.Variable(tf.zeros(count), name="b")
    moving = [tf.Variable(start(count), False, name=name) for name, start in (("c", tf.zeros), ("d", tf.ones))]
    if fused:
        y, *own = tf.nn.fused_batch_norm(x, scale, offset, *(() if training else moving), is_training=training)
    else:
        own = tf.nn.moments(x, (0, 1, 2)) if training else moving
        y = tf.nn.batch_normalization(x, *own, offset, scale, 1e-3)
    return y, [tf.assign_sub(old, (old - new) * (1 - momentum)) for old, new in zip(moving, own)]


def _classifier(shape, stem, training, fused, momentum):
    tf.set_random_seed(0)
    x = tf.placeholder(tf.float32, (None, *shape), "x")
    hidden = x / 255 if stem == "divided" else x
    if stem == "depthwise":
        hidden = tf.nn.depthwise_conv2d(x, tf.get_variable("kernel", (3, 3, shape[-1], 4)), [1] * 4, "SAME")
    elif stem != "none":
        hidden = tf.nn.conv2d(hidden, tf.get_variable("kernel", (3, 3, shape[-1], 16)), 2, "SAME")
        hidden += tf.get_variable("bias", (16,), initializer=tf.random_normal_initializer())
    hidden, updates = _batch_norm(tf.nn.relu(hidden) if stem == "activated" else hidden, training, fused, momentum)
    pooled = tf.reduce_mean(tf.nn.relu(hidden), (1, 2))
    return x, tf.matmul(pooled, tf.get_variable("head", (int(pooled.shape[1]), 2)), name="y"), updates


def trained(prefix, pictures, stem="convolution", fused=True, steps=60, momentum=0.8):
    """Trained to tell whether a picture's top is brighter than its bottom. Saved for training, and frozen."""
    labels = (pictures[:, 0].mean((1, 2)) > pictures[:, -1].mean((1, 2))).astype("int64")
    with tf.Graph().as_default(), tf.Session() as session:
        x, y, updates = _classifier(pictures.shape[1:], stem, True, fused, momentum)
        train = tf.train.AdamOptimizer().minimize(tf.losses.sparse_softmax_cross_entropy(labels, y))
        session.run(tf.global_variables_initializer())
        for _ in range(steps):
            session.run([train, updates], {x: pictures})
        tf.train.Saver().save(session, prefix)
    with tf.Graph().as_default(), tf.Session() as session:
        x, y, _ = _classifier(pictures.shape[1:], stem, False, fused, momentum)
        tf.train.Saver().restore(session, prefix)
        _freeze(session, prefix + "-frozen.pb", ["y"])
        return session.run(y, {x: pictures[:1]})


def awkward_outputs(path, batch, pictures):
    """Outputs whose first axis has the size of a batch, and is none. Returns what each picture gives by itself."""
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, (batch, *pictures.shape[1:]), "x")
        steps = tf.transpose(x[..., 0], (2, 0, 1))
        outputs = {
            "time_major": steps,
            "merged": tf.reshape(steps, (-1, pictures.shape[1])),
            "folded": tf.reshape(steps, (pictures.shape[2], -1)),
            "last": tf.reduce_mean(steps, 2),
            "largest": tf.reduce_max(steps, (1, 2)),
            "running": tf.cumsum(tf.reduce_mean(x, (1, 2, 3))),
            "found": tf.boolean_mask(x[:, 0, :2, 0], x[:, 0, :2, 0] > 127),
        }
        _freeze(session, path, [tf.identity(output, name).op.name for name, output in outputs.items()])
        alone = [session.run(outputs, {x: np.stack([picture] * (batch or 1))}) for picture in pictures]
        return {name: [results[name] for results in alone] for name in outputs}
