"""Small random graphs for each op, with TensorFlow's answers. The cases are in `ops/`, by family."""

import importlib
import zlib

import extremes
import numpy as np
import tensorflow.compat.v1 as tf

FLOATS = ("float32", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS + ("uint8", "int8", "int16", "float16")
ANYTHING = FLOATS + INTEGERS + ("uint8", "bool", "string", "complex64")


class ValueType(str):
    """The dtype of the values that an op works on, as opposed to that of positions and sizes."""


class Draw:
    """Draws attributes, shapes and inputs. A tensor's sizes are free at random, and it often arrives transposed.

    A `twist` is a dtype for the op's values, "empty" for axes of size 0, or "constant" for a graph with no inputs.
    """

    def __init__(self, seed, twist=None):
        self.seed, self.random, self.twist, self.feeds = seed, np.random.RandomState(seed), twist, {}
        #: The names of the inputs that hold the op's values.
        self.values = set()

    def dtype(self, *usual):
        return ValueType(self.pick(*usual or ["float32"]) if self.twist in (None, "empty", "constant") else self.twist)

    def int(self, low, high):
        return int(self.random.randint(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return bool(self.int(0, 1))

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        sizes = self.ints(self.int(least, most), 1, 5)
        if sizes and self.twist == "empty":
            sizes[self.axis(len(sizes))] = 0
        return sizes

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank):
        return [axis - rank * self.int(0, 1) for axis in range(rank) if self.flag()]

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(size, size, 1) for size in shape[self.int(0, len(shape)) :]]

    def array(self, shape, dtype=None, low=-3, high=3):
        dtype = dtype or self.dtype()
        if dtype == "string":
            return np.array([b"", b"a", b"b", b"c d"], object)[self.random.randint(0, 4, shape)]
        if dtype == "bool":
            return self.random.randint(0, 2, shape).astype(bool)
        if dtype.startswith("complex"):
            return (self.array(shape, "float32") + 1j * self.array(shape, "float32")).astype(dtype)
        if "int" in dtype:
            return self.random.randint(max(low, 0) if dtype[0] == "u" else low, high + 1, shape).astype(dtype)
        return self.random.uniform(low, high, shape).astype(dtype)

    def _placeholder(self, array, free):
        if self.twist == "constant":
            return tf.constant(array, tf.string if array.dtype == object else None)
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

    def _noted(self, dtype, make):
        before, result = set(self.feeds), make()
        if isinstance(dtype, ValueType):
            self.values.update(set(self.feeds) - before)
        return result

    def tensor(self, shape, dtype=None, low=-3, high=3, fixed=()):
        dtype = dtype or self.dtype()
        return self._noted(dtype, lambda: self.fed(self.array(shape, dtype, low, high), fixed))

    def anything(self, shape):
        return self.tensor(shape, self.dtype(*ANYTHING))

    def weight(self, shape, dtype=None, low=-1, high=1):
        """Mostly a constant."""
        dtype = dtype or self.dtype()
        return self._noted(dtype, lambda: self.given(self.array(shape, dtype, low, high), dtype, self.int(0, 3) == 0))

    def given(self, values, dtype="int32", fed=None):
        """Sizes or the like, as a constant or as an input."""
        array = np.asarray(values, dtype)
        return self._placeholder(array, ()) if (self.flag() if fed is None else fed) else tf.constant(array)


def _answers(session, outputs, feeds):
    values = session.run(outputs, feeds)
    return {x.name: np.asarray(v, object if x.dtype == tf.string else None) for x, v in zip(outputs, values)}


def _trials(session, outputs, draw, kinds):
    """For each kind of extreme input, the inputs, and TensorFlow's answers or the reason why it fails."""
    trials = {}
    for kind in kinds:
        random = np.random.RandomState(zlib.crc32(f"{draw.seed} {kind}".encode()))
        feeds = extremes.varied(random, draw.feeds, draw.values, kind)
        if any(feeds[name].tobytes() != array.tobytes() for name, array in draw.feeds.items()):
            try:
                trials[kind] = feeds, _answers(session, outputs, feeds)
            except tf.errors.OpError as error:
                trials[kind] = feeds, error.message.partition("[[")[0][-200:]
    return trials


def _sample(case, op, seed, twist=None, kinds=()):
    draw = Draw(zlib.crc32(f"{op} {seed}{twist or ''}".encode()), twist)
    with tf.Graph().as_default() as graph:
        try:
            results = tf.nest.flatten(case(draw, op))
            parts = [p for x in results for p in ([tf.real(x), tf.imag(x)] if x.dtype.is_complex else [x])]
            outputs = [tf.identity(x, f"output_{number}") for number, x in enumerate(parts)]
            with tf.Session(config=_plain()) as session:
                session.run(tf.tables_initializer())
                expected, trials = _answers(session, outputs, draw.feeds), _trials(session, outputs, draw, kinds)
        except (tf.errors.OpError, TypeError, ValueError, OverflowError) as error:
            return {"seed": seed, "refused": str(error)[-400:]}
    made = graph.as_graph_def(add_shapes=draw.flag())
    ops = {node.op for nodes in (made.node, *(f.node_def for f in made.library.function)) for node in nodes}
    ranked = all(x.shape.ndims is not None for x in outputs)
    return {
        "seed": seed,
        "graph": made.SerializeToString(),
        "ops": ops,
        "feeds": draw.feeds,
        "outputs": expected,
        "ranked": ranked,
        "trials": trials,
    }


def _plain():
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def samples(family, op, seeds, twist=None, kinds=()):
    """For each seed, a graph with the op in it, or why TensorFlow refused the draw."""
    cases = importlib.import_module(f"ops.{family}").CASES
    case = next(case for names, case in cases if op in names.split())
    return [_sample(case, op, seed, twist, kinds) for seed in seeds]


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
