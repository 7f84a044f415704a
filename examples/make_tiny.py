"""Write examples/tiny with real TensorFlow: a small classifier of 8x8 images, trained on random patterns.

python examples/make_tiny.py
"""

import os

import numpy as np
import tensorflow.compat.v1 as tf


def layer(name, shape):
    with tf.variable_scope(name):
        kernel = tf.get_variable("kernel", shape)
        return kernel, tf.get_variable("bias", shape[-1:], initializer=tf.zeros_initializer())


def dense(x, name, width):
    kernel, bias = layer(name, [int(x.shape[-1]), width])
    with tf.name_scope(name + "/"):
        return tf.nn.bias_add(tf.matmul(x, kernel), bias)


def build():
    images = tf.placeholder(tf.float32, [None, 8, 8, 1], "images")
    labels = tf.placeholder(tf.int32, [None], "labels")
    kernel, bias = layer("conv", [3, 3, 1, 4])
    with tf.name_scope("conv/"):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(images, kernel, [1, 2, 2, 1], "SAME"), bias))
    x = dense(tf.reshape(x, [-1, 64], "flatten"), "hidden", 16)
    logits = dense(tf.nn.relu(x, "hidden/Relu"), "logits", 10)
    tf.nn.softmax(logits, name="probabilities")
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits), name="loss")
    step = tf.train.AdamOptimizer(0.01).minimize(loss, tf.train.create_global_step())
    with tf.control_dependencies([step]):
        train = tf.group(tf.train.ExponentialMovingAverage(0.9).apply(tf.trainable_variables()), name="train")
    return images, labels, train


def main():
    tf.disable_v2_behavior()
    tf.set_random_seed(0)
    random = np.random.RandomState(0)
    patterns = random.rand(10, 8, 8, 1)
    images, labels, train = build()
    saver = tf.train.Saver(save_relative_paths=True)
    prefix = os.path.join(os.path.dirname(os.path.abspath(__file__)), "tiny", "model.ckpt")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for step in range(1, 201):
            classes = random.randint(10, size=32)
            session.run(train, {images: patterns[classes] + random.normal(0, 0.2, (32, 8, 8, 1)), labels: classes})
            if step % 100 == 0:
                saver.save(session, prefix, step)


if __name__ == "__main__":
    main()
