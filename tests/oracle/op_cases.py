"""Small random graphs for each op, with TensorFlow's answers. The cases are in `ops/`, by family."""

import importlib
import zlib

import numpy as np
import tensorflow.compat.v1 as tf

FLOATS = ("float32", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS + ("uint8", "int8", "int16", "float16")
ANYTHING = FLOATS + INTEGERS + ("uint8", "bool", "string", "complex64")


class Draw:
    """Draws attributes, shapes and inputs. A tensor's sizes are free at random, and it often arrives transposed."""

    def __init__(self, seed):
        self.random, self.feeds = np.random.RandomState(seed), {}

    def int(self, low, high):
        return int(self.random.randint(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        return [axis - rank * self.int(0, 1) for axis in range(rank) if self.flag()]

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def array(self, shape, dtype="float32", low=-3, high=3):
        if dtype == "string":
            return np.array([b"", b"a", b"b", b"c d"], object)[self.random.randint(0, 4, shape)]
        if dtype == "bool":
            return self.random.randint(0, 2, shape).astype(bool)
        if dtype.startswith("complex"):
            return (self.array(shape) + 1j * self.array(shape)).astype(dtype)
        if "int" in dtype:
            return self.random.randint(max(low, 0) if dtype[0] == "u" else low, high + 1, shape).astype(dtype)
        return self.random.uniform(low, high, shape).astype(dtype)

    def _placeholder(self, array, free):
        shape = [None if axis in free and self.flag() else size for axis, size in enumerate(array.shape)]
        placeholder = tf.placeholder(tf.string if array.dtype == object else array.dtype, shape)
        self.feeds[placeholder.name] = array
        return placeholder

    def fed(self, array, fixed=()):
        """`fixed` lists the axes whose size is never free."""
        array = np.asarray(array, object if isinstance(array, bytes) else None)
        if array.dtype.kind == "c":
            return tf.complex(self.fed(array.real, fixed), self.fed(array.imag, fixed))
        free = [axis for axis in range(array.ndim) if axis not in fixed and axis - array.ndim not in fixed]
        if array.ndim < 2 or self.flag():
            return self._placeholder(array, free)
        order = list(self.random.permutation(array.ndim))
        turned = self._placeholder(array.transpose(order).copy(), [order.index(axis) for axis in free])
        return tf.transpose(turned, np.argsort(order))

    def tensor(self, shape, dtype="float32", low=-3, high=3, fixed=()):
        return self.fed(self.array(shape, dtype, low, high), fixed)

    def anything(self, shape):
        return self.tensor(shape, self.pick(*ANYTHING))

    def weight(self, shape, dtype="float32", low=-1, high=1):
        """Mostly a constant."""
        return self.given(self.array(shape, dtype, low, high), dtype, self.int(0, 3) == 0)

    def given(self, values, dtype="int32", fed=None):
        """Sizes or the like, as a constant or as an input."""
        array = np.asarray(values, dtype)
        return self._placeholder(array, ()) if (self.flag() if fed is None else fed) else tf.constant(array)


def _sample(case, op, seed):
    draw = Draw(zlib.crc32(f"{op} {seed}".encode()))
    with tf.Graph().as_default() as graph:
        try:
            results = tf.nest.flatten(case(draw, op))
            parts = [p for x in results for p in ([tf.real(x), tf.imag(x)] if x.dtype.is_complex else [x])]
            outputs = [tf.identity(x, f"output_{number}") for number, x in enumerate(parts)]
            with tf.Session(config=_plain()) as session:
                session.run(tf.tables_initializer())
                values = session.run(outputs, draw.feeds)
        except (tf.errors.OpError, TypeError, ValueError) as error:
            return {"seed": seed, "refused": str(error)[-400:]}
    made = graph.as_graph_def(add_shapes=draw.flag())
    ops = {node.op for nodes in (made.node, *(f.node_def for f in made.library.function)) for node in nodes}
    expected = {x.name: np.asarray(v, object if x.dtype == tf.string else None) for x, v in zip(outputs, values)}
    ranked = all(x.shape.ndims is not None for x in outputs)
    return {
        "seed": seed,
        "graph": made.SerializeToString(),
        "ops": ops,
        "feeds": draw.feeds,
        "outputs": expected,
        "ranked": ranked,
    }


def _plain():
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def samples(family, op, seeds):
    """For each seed, a graph with the op in it, or why TensorFlow refused the draw."""
    cases = importlib.import_module(f"ops.{family}").CASES
    case = next(case for names, case in cases if op in names.split())
    return [_sample(case, op, seed) for seed in seeds]


def listed(families):
    return {f: [op for names, _ in importlib.import_module(f"ops.{f}").CASES for op in names.split()] for f in families}


def raw(op, *inputs, **attrs):
    """The op itself, with its inputs by position."""
    function = getattr(tf.raw_ops, op)
    names = function.__wrapped__.__code__.co_varnames
    return function(**dict(zip(names, inputs)), **attrs)


class Cases(list):
    def __call__(self, names):
        return lambda case: self.append((names, case))
