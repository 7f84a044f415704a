"""Write the three reference checkpoints with real TensorFlow (1.15 or 2.x).

    python scenarios.py OUT_DIR [mobilenet] [vae] [detector]

mobilenet  MobileNet v1 1.0/224 with RMSProp slots and moving averages, pinned to GPUs (68 MB).
vae        A variational autoencoder whose outputs were never given names.
detector   A convolutional net with a [1, 1, 1024, 55] head, trained with Adam.
"""

import os
import sys

import numpy as np
import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()
rng = np.random.RandomState(0)


def batch_norm(x):
    depth = int(x.shape[-1])
    with tf.variable_scope("BatchNorm"):
        beta = tf.get_variable("beta", [depth], initializer=tf.zeros_initializer())
        gamma = tf.get_variable("gamma", [depth], initializer=tf.ones_initializer())
        mean = tf.get_variable("moving_mean", [depth], initializer=tf.zeros_initializer(), trainable=False)
        variance = tf.get_variable("moving_variance", [depth], initializer=tf.ones_initializer(), trainable=False)
        return tf.nn.fused_batch_norm(x, gamma, beta, mean, variance, is_training=False)[0]


def mobilenet():
    he = tf.variance_scaling_initializer(2.0)

    def conv(x, name, size, depth, stride):
        with tf.variable_scope(name):
            weights = tf.get_variable("weights", [size, size, int(x.shape[-1]), depth], initializer=he)
            return tf.nn.relu6(batch_norm(tf.nn.conv2d(x, weights, [1, stride, stride, 1], "SAME")))

    def depthwise(x, name, stride):
        with tf.variable_scope(name):
            weights = tf.get_variable(
                "depthwise_weights",
                [3, 3, int(x.shape[-1]), 1],
                initializer=tf.truncated_normal_initializer(stddev=0.4),
            )
            return tf.nn.relu6(batch_norm(tf.nn.depthwise_conv2d(x, weights, [1, stride, stride, 1], "SAME")))

    images = tf.placeholder(tf.float32, [None, 224, 224, 3], "input")
    labels = tf.placeholder(tf.int32, [None], "labels")
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)] + [(512, 1)] * 5 + [(1024, 2), (1024, 1)]
    with tf.device("/gpu:0"), tf.variable_scope("MobilenetV1"):
        x = conv(images, "Conv2d_0", 3, 32, 2)
        for i, (depth, stride) in enumerate(blocks, 1):
            x = conv(depthwise(x, f"Conv2d_{i}_depthwise", stride), f"Conv2d_{i}_pointwise", 1, depth, 1)
        with tf.variable_scope("Logits"):
            x = tf.nn.avg_pool(x, [1, 7, 7, 1], [1, 1, 1, 1], "VALID", name="AvgPool_1a")
            with tf.variable_scope("Conv2d_1c_1x1"):
                weights = tf.get_variable("weights", [1, 1, 1024, 1001], initializer=he)
                biases = tf.get_variable("biases", [1001], initializer=tf.zeros_initializer())
                x = tf.nn.bias_add(tf.nn.conv2d(x, weights, [1, 1, 1, 1], "SAME"), biases)
            logits = tf.squeeze(x, [1, 2], "SpatialSqueeze")
        tf.nn.softmax(logits, name="Predictions")
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    step = tf.train.RMSPropOptimizer(1e-3, momentum=0.9).minimize(loss, tf.train.create_global_step())
    with tf.control_dependencies([step]):
        train = tf.train.ExponentialMovingAverage(0.9).apply(tf.moving_average_variables() + tf.trainable_variables())
    return "mobilenet_v1_1.0_224.ckpt", None, train, {images: rng.rand(1, 224, 224, 3), labels: [7]}


def vae():
    def dense(x, name, width):
        w = tf.get_variable("w" + name, [int(x.shape[-1]), width])
        b = tf.get_variable("b" + name, [width], initializer=tf.zeros_initializer())
        return tf.matmul(x, w) + b

    def decode(z):
        with tf.variable_scope("decoder", reuse=tf.AUTO_REUSE):
            hidden = tf.nn.dropout(tf.nn.tanh(dense(z, "0", 64)), keep_prob=keep_prob)
            return tf.sigmoid(dense(hidden, "o", 784))

    noisy = tf.placeholder(tf.float32, [None, 784], "input_img")
    target = tf.placeholder(tf.float32, [None, 784], "target_img")
    keep_prob = tf.placeholder(tf.float32, name="keep_prob")
    latent = tf.placeholder(tf.float32, [None, 2], "latent_variable")
    with tf.variable_scope("encoder"):
        moments = dense(tf.nn.dropout(tf.nn.elu(dense(noisy, "0", 64)), keep_prob=keep_prob), "o", 4)
        mu, sigma = moments[:, :2], 1e-6 + tf.nn.softplus(moments[:, 2:])
    y = tf.clip_by_value(decode(mu + sigma * tf.random_normal(tf.shape(mu))), 1e-6, 1 - 1e-6)
    likelihood = tf.reduce_mean(tf.reduce_sum(target * tf.log(y) + (1 - target) * tf.log(1 - y), 1))
    divergence = tf.reduce_mean(0.5 * tf.reduce_sum(mu**2 + sigma**2 - tf.log(1e-8 + sigma**2) - 1, 1))
    train = tf.train.AdamOptimizer(1e-3).minimize(divergence - likelihood)
    decode(latent)
    batch = rng.rand(8, 784)
    return "my-model", 10000, train, {noisy: batch, target: batch, keep_prob: 0.9}


def detector():
    def conv(x, name, shape):
        with tf.variable_scope(name):
            kernel = tf.get_variable("kernel", shape, initializer=tf.truncated_normal_initializer(stddev=0.05))
            biases = tf.get_variable("biases", shape[-1:], initializer=tf.constant_initializer(0.1))
            return tf.nn.bias_add(tf.nn.conv2d(x, kernel, [1, 1, 1, 1], "SAME"), biases)

    images = tf.placeholder(tf.float32, [None, 13, 13, 3], "input")
    target = tf.placeholder(tf.float32, [None, 13, 13, 55], "target")
    x = tf.nn.leaky_relu(conv(images, "0-convolutional", [3, 3, 3, 55]))
    x = tf.nn.leaky_relu(conv(x, "20-convolutional", [1, 1, 55, 1024]))
    output = tf.identity(conv(x, "22-convolutional", [1, 1, 1024, 55]), "output")
    decay = tf.add_n([tf.reduce_sum(tf.square(v)) for v in tf.trainable_variables()])
    loss = tf.add(tf.reduce_mean(tf.square(output - target)), 1e-4 * decay, "loss")
    train = tf.train.AdamOptimizer(1e-3).minimize(loss, name="train")
    return "detector", 250, train, {images: rng.rand(2, 13, 13, 3), target: rng.rand(2, 13, 13, 55)}


def write(scenario, out_dir):
    build = {build.__name__: build for build in (mobilenet, vae, detector)}[scenario]
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # it takes longer than the three steps
    rng.seed(0)
    with tf.Graph().as_default():
        tf.set_random_seed(0)
        name, step, train, feeds = build()
        init, saver = tf.global_variables_initializer(), tf.train.Saver()
        with tf.Session(config=config) as session:
            session.run(init)
            for _ in range(3):
                session.run(train, feeds)
            directory = os.path.join(out_dir, scenario)
            os.makedirs(directory, exist_ok=True)
            print(saver.save(session, os.path.join(directory, name), step))


if __name__ == "__main__":
    for scenario in sys.argv[2:] or ("mobilenet", "vae", "detector"):
        write(scenario, os.path.abspath(sys.argv[1]))
