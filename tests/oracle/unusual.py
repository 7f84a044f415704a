"""A small TF1 model, for the tests of unusual paths and mixed-up files."""

import os

import tensorflow.compat.v1 as tf


def write(prefix, width):
    """Its step sorts last, so it lies at the end of the data file whatever the width."""
    for number in range(4):
        tf.get_variable(f"layer{number}/kernel", [width, width], initializer=tf.random_normal_initializer(seed=number))
        tf.get_variable(f"layer{number}/bias", [width], initializer=tf.zeros_initializer())
    tf.Variable(0, name="step", dtype=tf.int64)
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)


def train_until_it_diverges(folder):
    """Saves steps 0 to 120. `frozen` is not trained, and from step 81 the gradients of `head` are NaN."""
    x = tf.constant([[1.0, 2.0], [3.0, -1.0], [0.5, 0.0]])
    step = tf.train.get_or_create_global_step()
    rates = {"frozen": 0.0, "slow": 1e-4, "fast": 1e-1, "head": 1e-3}
    updates = []
    for seed, (name, rate) in enumerate(rates.items()):
        kernel = tf.get_variable(name + "/kernel", [2, 2], initializer=tf.random_normal_initializer(seed=seed))
        bias = tf.get_variable(name + "/bias", [2], initializer=tf.ones_initializer())
        loss = tf.reduce_sum(tf.square(tf.matmul(x, kernel) + bias))
        if name == "head":
            loss *= tf.sqrt(tf.cast(80 - step, tf.float32))
        if rate:
            updates.append(tf.train.AdamOptimizer(rate).minimize(loss, var_list=[kernel] + [bias] * (name != "slow")))
    advance, saver = tf.assign_add(step, 1), tf.train.Saver(max_to_keep=None)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for number in range(121):
            if number % 20 == 0:
                saver.save(session, folder + "/model.ckpt", number)
            session.run(updates)
            session.run(advance)
