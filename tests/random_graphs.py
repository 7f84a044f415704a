"""Seeded random graphs with repeated blocks, and ONNX Runtime's answers for them."""

import random

import numpy as np

from support import needed
from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.prune import without_unused
from tfckpt._storage.tensors import dtypes
from tfckpt._translate.onnx.expansions.table import EXPANSIONS
from tfckpt._translate.onnx.files import in_memory
from tfckpt._translate.primitives.translate import translate

FLOAT = dtypes.BY_NAME["float32"]
ACTIVATIONS = ["Relu", "Tanh", "Sigmoid", "Elu", "LeakyRelu"]
X, MASK = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")


class Model:
    """A graph in the making. Its inputs are `x` and a `mask`, both [?, 4]."""

    def __init__(self, seed, variables=False):
        self.chance, self.numbers, self.variables = random.Random(seed), np.random.default_rng(seed), variables
        self.graph = Graph()
        self.x, self.mask = (self.graph.add_argument(name, FLOAT, (None, 4)) for name in ("x", "mask"))
        self.build, self.weights = Builder(self.graph), {}

    def weight(self, key, *shape):
        """The same for the same key and shape. None gives a new one."""
        if key is None or (key, shape) not in self.weights:
            outside, values = Builder(self.graph), (self.numbers.normal(size=shape) / 2).astype("float32")
            made = outside.variable("w", "w", FLOAT, shape) if self.variables else outside.constant(values)
            self.weights[key, shape] = made
        return self.weights[key, shape]

    def dense(self, x, units, key=None):
        product = self.build.op("MatMul", x, self.weight(key, x.shape[1], units))
        return self.build.op("BiasAdd", product, self.weight(key, units))

    def convolution(self, x, channels, window, stride=1):
        kernel = self.weight(None, window, window, x.shape[3], channels)
        y = self.build.op("Conv2D", x, kernel, strides=[1, stride, stride, 1], padding="SAME")
        if self.chance.random() < 0.1:
            return self.build.op("BiasAdd", y, self.weight(None, channels))
        scale, offset, mean, spread = (self.weight(None, channels) for _ in range(4))
        variance = Builder(self.graph).constant(np.abs(spread.constant()) + 4)
        return self.build.op("FusedBatchNormV3", y, scale, offset, mean, variance, is_training=False)

    def activation(self, op, x):
        return self.build.op(op, x, **({"alpha": self.chance.choice([0.1, 0.2])} if op == "LeakyRelu" else {}))

    def finish(self, *results):
        self.graph.results = list(results)
        return without_unused(self.graph)


def planted(seed, count=None, variables=False):
    """A graph with one random residual block between a stem and a head. The scope of use n is `n`."""
    model = Model(seed, variables)
    chance = model.chance
    layers = [(chance.choice(ACTIVATIONS), chance.random() < 0.3) for _ in range(chance.randint(1, 3))]
    last, is_masked, is_shared = chance.choice([None, "Relu", "Tanh"]), chance.random() < 0.4, chance.random() < 0.25
    count = count or chance.randint(2, 9)
    # Some uses have a projection, but never two in a row. The last two have none.
    projected = {n for n in range(0, count - 2, 2) if chance.random() < 0.3 and not is_shared}
    x = model.build.op("Softsign", model.dense(model.x, 4))
    for number in range(count):
        build = model.build = Builder(model.graph, str(number))
        y, units = x, 3 if is_shared else chance.randint(2, 5)
        for depth, (activation, is_gated) in enumerate(layers):
            before, y = y, model.activation(activation, model.dense(y, units, (depth,) if is_shared else None))
            if is_gated:
                y = build.op("Mul", y, build.op("Sigmoid", model.dense(before, units, "gate" if is_shared else None)))
        y = build.op("Mul", model.dense(y, 4, "last" if is_shared else None), chance.choice([0.5, 0.25]))
        y = build.op("Mul", y, model.mask) if is_masked else y
        x = build.op("AddV2", model.dense(x, 4) if number in projected else x, y)
        x = build.op(last, x) if last else x
    model.build = Builder(model.graph)
    return model.finish(model.build.op("Softmax", model.dense(x, 3))), count, projected


def tangled(seed, size=120):
    """Motifs of a few ops, each repeated a few times. Now and then an op takes a value from far back instead."""
    model = Model(seed)
    chance, values = model.chance, [model.mask, model.x]
    while len(values) < size:
        ops = ["dense", "dense", "Tanh", "Sigmoid", "AddV2", "Sub", "Mul", "scale"]
        motif = [(chance.choice(ops), chance.randint(1, 2), chance.randint(1, 4)) for _ in range(chance.randint(2, 7))]
        for op, *backs in motif * chance.randint(1, 5):
            x, y = (chance.choice(values) if chance.random() < 0.04 else values[-back:][0] for back in backs)
            if op == "dense":
                values.append(model.build.op("Tanh", model.dense(x, 4, chance.choice([None, "shared"]))))
            elif op == "scale":
                values.append(model.build.op("Mul", x, chance.choice([0.5, -0.5, 1.0])))
            else:
                values.append(model.build.op(op, *((x,) if op in ACTIVATIONS else (x, y))))
    return model.finish(values[-1], *chance.sample(values[2:], 3))


def pyramid(seed):
    """Convolutional blocks that differ in many ways. Some results are needed again, on a way back or as outputs."""
    model = Model(seed)
    chance, op = model.chance, model.build.op
    x = op("Reshape", model.dense(op("Mul", model.x, model.mask), 2 * 11 * 11), [-1, 11, 11, 2])
    depth, kept = chance.randint(1, 3), []
    for _ in range(chance.randint(3, 10)):
        channels, stride = chance.choice([x.shape[3], 2, 4]), chance.choice([1, 1, 2])
        y = op("Relu", model.convolution(x, 2 * x.shape[3], 1)) if chance.random() < 0.7 else x
        for layer in range(depth):
            y = op("Tanh", model.convolution(y, channels, chance.choice([3, 3, 2]), 1 if layer else stride))
        y = op("Mul", y, op("Sigmoid", model.convolution(y, channels, 1))) if chance.random() < 0.15 else y
        if chance.random() < 0.85:
            y = op(
                "AddV2",
                y,
                x if y.shape == x.shape and chance.random() < 0.8 else model.convolution(x, channels, 1, stride),
            )
        x = y
        kept += [x] if chance.random() < 0.3 else []
    for skip in reversed(kept) if chance.random() < 0.5 else ():
        larger = op("ResizeNearestNeighbor", x, list(skip.shape[1:3]))
        x = op("Relu", model.convolution(op("Relu", model.convolution(op("ConcatV2", [larger, skip], 3), 3, 3)), 2, 1))
    return model.finish(op("Softmax", x), *kept[: chance.randint(0, 3)])


def unrolled(seed):
    """The steps of a made-up cell or two. A step may know its number, and may take the last step's best guess."""
    model = Model(seed)
    chance, op = model.chance, model.build.op
    count, is_fed_back, is_counted = chance.randint(2, 9), chance.random() < 0.4, chance.random() < 0.4
    sequence = op("Reshape", model.dense(model.x, 4 * count), [-1, count, 4])
    steps = model.build.node("Unpack", sequence, axis=1, num=count).outputs if chance.random() < 0.5 else None
    states, outputs = [(model.mask, model.mask)] * chance.randint(1, 2), []
    for step in range(count):
        x = steps[step] if steps else model.build.slice(sequence, slice(None), count - 1 - step)
        x = op("AddV2", x, outputs[-1]) if is_fed_back and outputs else x
        for layer, (hidden, memory) in enumerate(states):
            new = op("Tanh", model.dense(op("ConcatV2", [x, hidden], 1), 4, ("new", layer)))
            kept = op("Mul", memory, op("Softsign", model.dense(new, 4, ("kept", layer))))
            x = op("Sub", op("Mul", new, step + 2.0) if is_counted else new, memory)
            states = [*states[:layer], (x, op("AddV2", kept, hidden)), *states[layer + 1 :]]
        outputs.append(op("Elu", model.dense(x, 4, "head")))
    chosen = chance.choice([[op("Pack", outputs, axis=1)], outputs[-1:], outputs, outputs[::2]])
    return model.finish(*chosen, *states[0][: chance.randint(0, 2)])


def answers(graph):
    outputs = [f"y{number}" for number in range(len(graph.results))]
    content, _ = in_memory(translate(graph, ["x", "mask"], outputs, "ONNX", EXPANSIONS))
    return needed("onnxruntime").InferenceSession(content).run(None, {"x": X, "mask": MASK})
