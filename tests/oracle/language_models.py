"""Small BERT, ALBERT, ELECTRA and GPT-2 models, with the variable names and the arithmetic of the originals.

Each function saves `model.ckpt` in a folder, and returns the feeds and the answers by their names in transformers.
The weights are large and the embeddings small, so that a wrong GELU or epsilon shows.
"""

import math
import os

import numpy as np
import tensorflow.compat.v1 as tf

VOCABULARY, POSITIONS, LENGTH = 320, 24, 7


def variable(name, shape, deviation=0.3, mean=0.0):
    return tf.get_variable(name, shape, initializer=tf.random_normal_initializer(mean, deviation))


def tanh_gelu(x):
    return x * (0.5 * (1.0 + tf.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * tf.pow(x, 3)))))


ACTIVATIONS = {
    "tanh": tanh_gelu,
    "erf": lambda x: x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))),
    "relu": tf.nn.relu,
    "odd": lambda x: x * tf.tanh(x),
}


def width_of(x):
    return int(x.shape[-1])


def dense(x, units, name):
    with tf.variable_scope(name):
        kernel, bias = variable("kernel", [width_of(x), units]), variable("bias", [units])
        product = tf.matmul(x, kernel) if len(x.shape) == 2 else tf.tensordot(x, kernel, 1)
        return tf.nn.bias_add(product, bias)


def layer_norm(x, name="LayerNorm", epsilon=1e-12):
    with tf.variable_scope(name):
        beta, gamma = variable("beta", [width_of(x)]), variable("gamma", [width_of(x)], mean=1.0)
        mean, variance = tf.nn.moments(x, [len(x.shape) - 1], keep_dims=True)
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, epsilon)


class Encoder:
    def __init__(self, activation, heads=4, epsilon=1e-12, dropout=0.0, norm_first=False, sharpness=1.0):
        tf.set_random_seed(1)
        names = ("input_ids", "attention_mask", "token_type_ids")
        self.inputs = {name: tf.placeholder(tf.int32, [None, LENGTH], name) for name in names}
        self.activation, self.heads, self.epsilon = ACTIVATIONS[activation], heads, epsilon
        self.rate, self.norm_first, self.sharpness = dropout, norm_first, sharpness

    def drop(self, x):
        return tf.nn.dropout(x, rate=self.rate) if self.rate else x

    def norm(self, x, name="LayerNorm"):
        return layer_norm(x, name, self.epsilon)

    def embed(self, width):
        with tf.variable_scope("embeddings", reuse=tf.AUTO_REUSE):
            self.words = variable("word_embeddings", [VOCABULARY, width], 0.01)
            x = tf.reshape(tf.gather(self.words, tf.reshape(self.inputs["input_ids"], [-1])), [-1, LENGTH, width])
            types = tf.one_hot(tf.reshape(self.inputs["token_type_ids"], [-1]), 2)
            x += tf.reshape(tf.matmul(types, variable("token_type_embeddings", [2, width], 0.01)), [-1, LENGTH, width])
            x += tf.slice(variable("position_embeddings", [POSITIONS, width], 0.01), [0, 0], [LENGTH, -1])
            return self.drop(self.norm(x))

    def attend(self, query, key, value):
        """Each is [batch, steps, heads, size], and so is the result."""
        query, key, value = (tf.transpose(x, [0, 2, 1, 3]) for x in (query, key, value))
        scores = tf.matmul(query, key, transpose_b=True) * (self.sharpness / math.sqrt(width_of(query)))
        scores += (1.0 - tf.cast(self.inputs["attention_mask"][:, None, None], tf.float32)) * -10000.0
        return tf.transpose(tf.matmul(self.drop(tf.nn.softmax(scores)), value), [0, 2, 1, 3])

    def layers(self, x, count, heads=None):
        width, heads = width_of(x), heads or self.heads
        x = tf.reshape(x, [-1, width])
        for number in range(count):
            with tf.variable_scope(f"encoder/layer_{number}"):
                start = self.norm(x, "attention/output/LayerNorm") if self.norm_first else x
                sides = [dense(start, width, "attention/self/" + side) for side in ("query", "key", "value")]
                mixed = self.attend(*(tf.reshape(side, [-1, LENGTH, heads, width // heads]) for side in sides))
                x += self.drop(dense(tf.reshape(mixed, [-1, width]), width, "attention/output/dense"))
                x = x if self.norm_first else self.norm(x, "attention/output/LayerNorm")
                inner = self.activation(dense(x, 4 * width, "intermediate/dense"))
                x = self.norm(x + self.drop(dense(inner, width, "output/dense")), "output/LayerNorm")
        return tf.reshape(x, [-1, LENGTH, width])

    def shared_layer(self, x):
        """ALBERT's, which keeps the batch and the steps apart."""
        width, split = width_of(x), [self.heads, width_of(x) // self.heads]

        def project(equation, x, name, shape, kernel_shape, bias_shape):
            kernel, bias = variable(name + "/kernel", shape), variable(name + "/bias", shape[1:])
            return tf.einsum(equation, x, tf.reshape(kernel, kernel_shape)) + tf.reshape(bias, bias_shape)

        def plain(x, units, name):
            kernel, bias = variable(name + "/kernel", [width_of(x), units]), variable(name + "/bias", [units])
            return tf.einsum("BFH,HO->BFO", x, kernel) + bias

        square, names = [width, width], ["attention_1/self/" + side for side in ("query", "key", "value")]
        mixed = self.attend(*(project("BFH,HND->BFND", x, name, square, [width, *split], split) for name in names))
        x = self.norm(x + project("BFND,NDH->BFH", mixed, "attention_1/output/dense", square, [*split, width], [width]))
        inner = self.activation(plain(x, 3 * width, "ffn_1/intermediate/dense"))
        return self.norm(x + plain(inner, width, "ffn_1/intermediate/output/dense"), "LayerNorm_1")

    def word_logits(self, x, transform, bias):
        with tf.variable_scope(transform):
            x = self.norm(self.activation(dense(x, width_of(self.words), "dense")))
        return tf.tensordot(x, self.words, [[2], [1]]) + variable(bias, [VOCABULARY])


def outputs_layer(x, scope, labels):
    weights, bias = variable(scope + "output_weights", [labels, width_of(x)]), variable(scope + "output_bias", [labels])
    logits = tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, width_of(x)]), weights, transpose_b=True), bias)
    return logits if len(x.shape) == 2 else tf.reshape(logits, [-1, LENGTH, labels])


def repack(source, folder):
    """The checkpoint as a SavedModel, like a module of TensorFlow Hub."""
    saver, graph = tf.train.import_meta_graph(source + ".meta"), tf.get_default_graph()
    with tf.Session() as session:
        saver.restore(session, source)
        inputs = {op.name: op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"}
        tf.saved_model.simple_save(session, folder, inputs, {"pooled": graph.get_tensor_by_name("bert/Tanh:0")})


def bert_heads(model, tokens, pooled, head, sentences_name):
    answers = {"last_hidden_state": tokens, "pooler_output": pooled}
    if head in ("pretraining", "words"):
        logits = model.word_logits(tokens, "cls/predictions/transform", "cls/predictions/output_bias")
        answers["logits" if head == "words" else "prediction_logits"] = logits
    if head in ("pretraining", "sentences"):
        answers["logits" if head == "sentences" else sentences_name] = outputs_layer(pooled, "cls/seq_relationship/", 2)
    if head == "squad":
        answers["start_logits"], answers["end_logits"] = tf.unstack(outputs_layer(tokens, "cls/squad/", 2), axis=2)
    taken = {"texts": pooled, "tokens": tokens, "mean": tf.reduce_mean(tokens, 1)}
    if head in taken:
        answers["logits"] = outputs_layer(model.drop(taken[head]), "", 3)
    return answers


def pool(tokens):
    return tf.tanh(dense(tf.squeeze(tokens[:, 0:1, :], axis=1), width_of(tokens), "pooler/dense"))


def add_training(loss):
    """As BERT's own optimizer does it, with plain variables for its state."""
    weights, updates = tf.trainable_variables(), []
    for weight, gradient in zip(weights, tf.gradients(loss, weights)):
        for slot in () if gradient is None else ("adam_m", "adam_v"):
            state = tf.get_variable(weight.op.name + "/" + slot, weight.shape, trainable=False)
            moved = 0.9 * state + 0.1 * tf.convert_to_tensor(gradient)
            updates += [state.assign(moved), weight.assign(weight - 0.01 * moved)]
    step = tf.train.get_or_create_global_step()
    tf.group(step.assign(step + 1), *updates, name="train")


def save(folder, inputs, answers, trained=False):
    if trained:
        add_training(tf.reduce_sum(answers["logits"]))
    random = np.random.RandomState(0)
    feeds = {
        "input_ids": random.randint(0, VOCABULARY, (2, LENGTH)),
        "attention_mask": np.array([[1] * LENGTH, [1] * 4 + [0] * (LENGTH - 4)]),
        "token_type_ids": np.array([[0] * 3 + [1] * (LENGTH - 3)] * 2),
    }
    feeds = {name: feeds[name] for name in inputs}
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver(save_relative_paths=True).save(session, os.path.join(folder, "model.ckpt"))
        return feeds, session.run(answers, {inputs[name]: array for name, array in feeds.items()})


def bert(folder, head, activation="tanh", outer="", trained=False, **options):
    model = Encoder(activation, **options)
    with tf.variable_scope(outer + "bert"):
        tokens = model.layers(model.embed(16), 2)
        pooled = pool(tokens)
    return save(folder, model.inputs, bert_heads(model, tokens, pooled, head, "seq_relationship_logits"), trained)


def albert(folder, head, activation="tanh", embedding=8, layers=3, groups=1, members=1, trained=False):
    model = Encoder(activation)
    with tf.variable_scope("bert"):
        x = model.embed(embedding)
        x = x if embedding == 16 else dense(x, 16, "encoder/embedding_hidden_mapping_in")
        for number in range(layers):
            for member in range(members):
                scope = f"encoder/transformer/group_{int(number / layers * groups)}/inner_group_{member}"
                with tf.variable_scope(scope, reuse=tf.AUTO_REUSE):
                    x = model.shared_layer(x)
        pooled = pool(x)
    return save(folder, model.inputs, bert_heads(model, x, pooled, head, "sop_logits"), trained)


def electra(folder, head, task="mnli", width=16, heads=4, embedding=8, generator="own"):
    """The generator's answers start with `generator/`. It has its `own` layers, is `untied` too, or is `shared`."""
    model = Encoder("erf", heads)

    def network(scope, embeddings_scope, embedding, width, heads, layers):
        with tf.variable_scope(embeddings_scope):
            x = model.embed(embedding)
        with tf.variable_scope(scope):
            return model.layers(x if embedding == width else dense(x, width, "embeddings_project"), layers, heads)

    tokens = network("electra", "electra", embedding, width, heads, 2)
    answers, scope = {"last_hidden_state": tokens}, f"task_specific/{task}/"
    if head == "pretraining":
        inner = model.activation(dense(tokens, width, "discriminator_predictions/dense"))
        answers["logits"] = tf.squeeze(dense(inner, 1, "discriminator_predictions/dense_1"), -1)
        if generator != "shared":
            tokens = network("generator", "electra" if generator == "own" else "generator", embedding, 12, 1, 1)
        logits = model.word_logits(tokens, "generator_predictions", "generator_predictions/output_bias")
        answers.update({"generator/last_hidden_state": tokens, "generator/logits": logits})
        variable("temperature", [])
    elif head == "squad":
        for name, layer in (("start_logits", "dense"), ("end_logits", "dense_1")):
            answers[name] = tf.squeeze(dense(tokens, 1, scope + layer), -1)
    elif head == "tagging":
        chosen = tf.gather(tf.reshape(tokens, [-1, width]), tf.range(tf.size(model.inputs["input_ids"])))
        answers["logits"] = dense(tf.reshape(chosen, [-1, LENGTH, width]), 3, scope + "dense")
    elif head:
        answers["logits"] = dense(tokens[:, 0] if head == "texts" else tokens, 3, scope + "dense")
    return save(folder, model.inputs, answers)


def gpt2(folder, heads=4, width=16):
    tf.set_random_seed(1)

    def norm(x, name):
        centred = x - tf.reduce_mean(x, axis=-1, keepdims=True)
        scaled = centred * tf.rsqrt(tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True) + 1e-5)
        return scaled * variable(name + "/g", [width], mean=1.0) + variable(name + "/b", [width])

    def project(x, units, name):
        kernel, bias = variable(name + "/w", [1, width_of(x), units]), variable(name + "/b", [units])
        flat = tf.matmul(tf.reshape(x, [-1, width_of(x)]), tf.reshape(kernel, [-1, units])) + bias
        return tf.reshape(flat, [batch, steps, units])

    def attend(x):
        parts = tf.split(project(x, 3 * width, "attn/c_attn"), 3, axis=2)
        split = [batch, steps, heads, width // heads]
        query, key, value = (tf.transpose(tf.reshape(part, split), [0, 2, 1, 3]) for part in parts)
        seen = tf.cast(tf.range(steps)[:, None] >= tf.range(steps), tf.float32)
        scores = tf.matmul(query, key, transpose_b=True) * tf.rsqrt(float(width // heads)) * seen - 1e10 * (1 - seen)
        shares = tf.exp(scores - tf.reduce_max(scores, axis=-1, keepdims=True))
        mixed = tf.matmul(shares / tf.reduce_sum(shares, axis=-1, keepdims=True), value)
        return project(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [batch, steps, width]), width, "attn/c_proj")

    ids = tf.placeholder(tf.int32, [None, None], "context")
    batch, steps = tf.shape(ids)[0], tf.shape(ids)[1]
    with tf.variable_scope("model"):
        words = variable("wte", [VOCABULARY, width], 0.01)
        x = tf.gather(words, ids) + tf.gather(variable("wpe", [POSITIONS, width], 0.01), tf.range(steps))
        for number in range(2):
            with tf.variable_scope(f"h{number}"):
                x += attend(norm(x, "ln_1"))
                x += project(tanh_gelu(project(norm(x, "ln_2"), 4 * width, "mlp/c_fc")), width, "mlp/c_proj")
        x = norm(x, "ln_f")
    return save(folder, {"input_ids": ids}, {"last_hidden_state": x, "logits": tf.tensordot(x, words, [[2], [1]])})
