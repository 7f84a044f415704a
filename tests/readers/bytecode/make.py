"""Records what real interpreters make of small functions. It runs under Python 2.7 and every later version.

    PYTHON make.py                        writes recorded/python-X.Y.json; do so with each version
    PYTHON make.py --store < SOURCES      prints the code that Keras would store for each source in a JSON list

A source is a lambda, or statements that define `f`. pyenv and conda-forge have the interpreters.
"""

# ruff: noqa: UP004, UP031, S102
import base64
import json
import marshal
import os
import sys

#: As on Windows, so that the tests can replace its backslash as tf.keras does there.
FILENAME = "C:\\m.py"

#: Each is called with a stand-in and each of these numbers.
NUMBERS = (0, 3, -7)
#: The name, the oldest version that takes it, and the source.
CASES = [
    ("scale", "2.7", "lambda x, n: x / 127.5 - 1."),
    ("arithmetic", "2.7", "lambda x, n: (x + n - 2 * x // 3 % x ** 2, -x, +x, ~x, x << 1 >> n, x & 1 | x ^ n, not n)"),
    ("division", "2.7", "lambda x, n: (n / 2, n / 2.0, 1 / 4 * x)"),
    ("true division", "2.7", "from __future__ import division\ndef f(x, n):\n n /= 2\n return n / 2"),
    ("numbers", "2.7", "lambda x, n: ((-2) ** 2 ** abs(n), -0.0, 1e999, -2 ** 40, 10 ** 20, 1 - 2j, -1, True, None)"),
    ("slashes in floats", "2.7", "lambda x, n: (x - [0.485, 0.456, 0.406]) * 0.114 + 0.11"),
    ("comparisons", "2.7", "lambda x, n: (x < 1, x <= 1, x == 1, x != 1, x > 1, x >= 1, n is None, n not in (3, 4))"),
    ("slices", "2.7", "lambda x, n: (x[1:], x[:n], x[:], x[1:n], x[::-1], x[:, 0, ..., 1:n:2], x[None], x[-1])"),
    ("displays", "2.7", "lambda x, n: ([1, 2, 3], [x, (n,)], (), {'a': x, 'b': n}, {n: 1}, {}, 'text', u'\\xe9')"),
    ("calls", "2.7", "lambda x, n: K.sum(K.nn.relu(x), n, axis=-1, keepdims=True).mean() + K(x)"),
    ("stars", "2.7", "lambda x, n: (K.f(x, *[n][:]), K(**dict(a=n)), K.f(x, a=1, *(n, n)[:1], **dict(b=2)))"),
    ("more stars", "3.5", "lambda x, n: ([*'ab', n], (x, *'c'), K(*'a', n, *'b', k='c', **{**dict(a=n), 'a': 1}))"),
    ("matrix product", "3.5", "def f(x, n):\n x @= x @ n\n return x"),
    ("f-string", "3.6", "lambda x, n: f'a{n}b{n!r:>{n * n}}{n:03}'"),
    ("parameters", "2.7", "def f(x, *rest, **named):\n 'A docstring, with a / in it.'\n return x, rest, named"),
    ("positional only", "3.8", "def f(x, /, n, *rest):\n return x, n, rest"),
    ("closure", "2.7", "def make(b, a):\n return lambda x, n: x * b + a\nf = make(2, 5)"),
    ("unpacking", "2.7", "def f(x, n):\n a, (b, c) = [x, (n, 2)][:]\n _, _, d = 'xyz'\n return a, b, c, d, _"),
    ("starred target", "3.4", "def f(x, n):\n a, *b, c = x, n, 1, 2\n return a, b, c"),
    ("swaps", "2.7", "def f(x, n):\n x, n = n, x\n a, b, x = n, x, n + x\n c = d = [a]\n c += [1]\n return b, d, x"),
    (
        "order",
        "2.7",
        "def f(x, n):\n s = [1, 2, 3, 4]\n s[0], a = s.pop(), s.pop()\n return s, a, s.pop() + (n if s else 9)",
    ),
    (
        "items",
        "2.7",
        "def f(x, n):\n s = [1, 2, 3, 0]\n s[s.pop()] += n\n s[1:2] = [x]\n s[:n] *= 2\n a = s[0] = [n]\n return s, a",
    ),
    (
        "imports",
        "2.7",
        "def f(x, n):\n import math, os.path, os.path as p, xml.dom.minidom as m\n from math import pi as q, e\n"
        " return math.e, os.sep == p.sep, m.__name__, q, e",
    ),
    ("ternaries", "2.7", "lambda x, n: K(x) + (x if n > 0 else -x if n else 1)"),
    ("ternary argument", "2.7", "lambda x, n: K.mean(x, axis=1 if n else -1, keepdims=True)"),
    ("and or", "2.7", "lambda x, n: (n and n - 3, n or 5, n and n - 3 or 8, (n or n + 1) and n - 3, not not n)"),
    ("and last", "2.7", "lambda x, n: abs(n) and (x if n > 0 else 1)"),
    ("chains", "2.7", "lambda x, n: (-1 < abs(n) <= 3) is True if not -9 < n * 2 < 1 else 0 <= n + 1 < 1"),
    ("if chain", "2.7", "def f(x, n):\n if -1 < n * 2 < 3:\n  return x\n return n"),
    (
        "if",
        "2.7",
        "def f(x, n):\n if n > 0 and x is not None:\n  x = x * 2\n elif n is None or not n:\n  return x\n else:\n"
        "  x -= 1\n return K(x)",
    ),
    ("raise", "2.7", "def f(x, n):\n assert n, 'zero'\n assert x is x\n if n < 0:\n  raise ValueError(n)\n return x"),
    (
        "comprehension",
        "2.7",
        "lambda x, n: K.concatenate([x[i] * j for i, k in enumerate('abc') if i for j in (n, k)])",
    ),
    ("hidden variable", "3.4", "lambda x, n: ([[n * x for n in range(n)] for x in (1, 2)], x, n)"),
    ("generators", "2.7", "lambda x, n: (sum(x[i] for i in range(n) if i != 1), tuple(i for i in (n, 1)))"),
    ("dict comprehension", "2.7", "lambda x, n: {k: x[k] for k in 'ab'}"),
    (
        "inner functions",
        "2.7",
        "def f(x, n):\n def g(a, b=n + 1):\n  return a * b + n\n n = 2\n return g(x), (lambda a, b=n: a - b - x)(1)",
    ),
    ("annotations", "3.4", "def f(x, n):\n def g(a: int, b=1, *, c=n) -> int:\n  return a, b, c\n return g(x)"),
    (
        "loops",
        "2.7",
        "def f(x, n):\n s = []\n for i in range(n):\n  if i == 1:\n   continue\n  for a, b in [(i, 1), (2, n)]:\n"
        "   x = x * a + b\n  s.append(x)\n return s, x",
    ),
    ("dead code", "2.7", "def f(x, n):\n for i in range(n):\n  x = n and x + i\n return x\n return n"),
    ("tuple parameter", "2", "lambda (a, (b, c)): a * b + c"),
]
#: These are stored and not called.
REFUSED = [
    ("has a while loop", "2.7", "def f(x):\n while x:\n  x -= 1\n return x"),
    ("has a try statement", "2.7", "def f(x):\n try:\n  return x.a\n except E:\n  return x"),
    ("has a with statement", "2.7", "def f(x):\n with K:\n  return x"),
    ("leaves a loop early", "2.7", "def f(x):\n for i in x:\n  if i:\n   break\n return i"),
    ("has a yield", "2.7", "def f(x):\n yield x"),
    ("sets an attribute", "2.7", "def f(x):\n x.a = 1"),
    ("has a function with a decorator", "2.7", "def f(x):\n @K\n def g(): pass"),
    ("assigns to 'x', a variable of the function around it", "3.4", "def f(x):\n def g():\n  nonlocal x\n  x = 1"),
    ("uses 'x' after the list comprehension", "2", "lambda x: ([1 for x in K], x)"),
]
#: Stored for the tests that name them.
OTHERS = [
    ("crop", "2.7", "lambda x: x[92:]"),
    ("factor", "2.7", "lambda x: x * 112.0"),
    ("pattern", "2.7", "lambda x: K(x, '\\\\s')"),
    ("star and keyword", "2.7", "lambda x: K(*x, k='s')"),
]


class StandIn(object):
    """Takes any operation, and gives a stand-in that spells it out."""

    def __init__(self, text):
        self.text = text

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return StandIn(self.text + "." + name)

    def __call__(self, *arguments, **keywords):
        return StandIn(self.text + shown(arguments) + (shown(keywords) if keywords else ""))


def _operator(name):
    return lambda *operands: StandIn(name.replace("truediv", "div") + shown(operands))


for _name in "add sub mul div truediv floordiv mod pow lshift rshift and or xor matmul".split():
    for _form in (_name, "r" + _name, "i" + _name):
        setattr(StandIn, "__%s__" % _form, _operator(_form))
for _name in "neg pos invert lt le eq ne gt ge getitem".split():
    setattr(StandIn, "__%s__" % _name, _operator(_name))


def shown(value):
    """Like `repr`, but the same in every version."""
    if isinstance(value, StandIn):
        return value.text
    if isinstance(value, (tuple, list)):
        return ("(%s)" if isinstance(value, tuple) else "[%s]") % ",".join(map(shown, value))
    if isinstance(value, dict):
        return "{%s}" % ",".join(sorted(shown(item) for item in value.items()))
    if isinstance(value, slice):
        return ":".join(map(shown, (value.start, value.stop, value.step)))
    return json.dumps(value) if hasattr(value, "encode") else repr(value).rstrip("L")


def results(function):
    found = []
    for number in NUMBERS:
        try:
            packed = function.__code__.co_argcount == 1 and not function.__code__.co_flags & 4
            found.append(shown(function((StandIn("x"), (number, 1))) if packed else function(StandIn("x"), number)))
        except (AssertionError, ValueError) as error:
            found.append(type(error).__name__ + shown(error.args))
    return found


def defined(source, filename=FILENAME):
    namespace = {"K": StandIn("K")}
    exec(compile("f = " + source if source.startswith("lambda") else source, filename, "exec", 0, True), namespace)
    return namespace["f"]


def stored(function):
    return base64.b64encode(marshal.dumps(function.__code__)).decode("ascii")


def applies(oldest):
    if oldest == "2":
        return sys.version_info < (3,)
    return sys.version_info >= tuple(map(int, oldest.split(".")))


def record():
    entries = {}
    for case in CASES + REFUSED + OTHERS:
        name, oldest, source = case
        if applies(oldest):
            function = defined(source)
            entries[name] = {"code": stored(function)}
            if case in CASES:
                entries[name]["results"] = results(function)
            if function.__closure__:
                entries[name]["closure"] = [cell.cell_contents for cell in function.__closure__]
    lines = ["%s: %s" % (json.dumps(name), json.dumps(entries[name], sort_keys=True)) for name in sorted(entries)]
    folder = os.path.dirname(os.path.abspath(__file__))
    with open(os.path.join(folder, "recorded", "python-%d.%d.json" % sys.version_info[:2]), "w") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["--store"]:
        print(json.dumps([stored(defined(source, "/model.py")) for source in json.load(sys.stdin)]))
    else:
        record()
