"""Changes that leave the text of a function valid Python."""

import ast
import copy
import random

from tfckpt._readers.keras.functions.signatures import signatures
from tfckpt._readers.keras.functions.table import FUNCTIONS

SEEDS = [
    "x / 127.5 - 1",
    "tf.reshape(x[:, 1:, ::2], (-1, x.shape[1] * 2, 3))",
    "K.mean(x, axis=[1, 2], keepdims=True) * np.array([1.0, 2, 3])",
    "a, *b = tf.split(x, 3, -1); K.concatenate([a] + [t ** 2 for t in b if t is not None], 1)",
    "n = {'a': [0, 1]}; n['a'] += [2]; keras.ops.clip(x, *n['a'][1:]) if len(n) < 2 else ~(x > 0)",
    "def f(x, n=2):\n    for i in range(n):\n        x = tf.image.resize(x, (i + 2, 5), 'nearest')\n    return x",
]
_PARTS = [
    *["x", "x", "x[0]", "x[..., 0]", "x > 0", "x.shape", "x.shape[1]", "tf.shape(x)", "K.cast(x, 'int32')", "[x, x]"],
    *["0", "1", "-1", "2", "3", "70", "2 ** 20", "2 ** 31", "10 ** 19", "0.5", "1e300", "None", "True", "...", "1j"],
    *[
        "''",
        "'SAME'",
        "'int64'",
        "b'a'",
        "()",
        "(1, 1)",
        "[[0, 1]] * 4",
        "{}",
        "range(3)",
        "np.ones((3, 3))",
        "tf",
        "len",
    ],
]


def _function_names():
    yield from (name.replace("tf2", "tf").replace("tf1", "tf.compat.v1") for name in signatures())
    yield from (name.removeprefix("builtins.") for name in list(FUNCTIONS) * 4)


_NAMES = list(_function_names())


def _new_part(chance, parts):
    match chance.randrange(5):
        case 0:
            return copy.deepcopy(chance.choice(parts))
        case 1:
            operator = chance.choice([ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult])
            return ast.BinOp(_new_part(chance, parts), operator(), _new_part(chance, parts))
        case 2:
            arguments = ["x" if chance.random() < 0.7 else chance.choice(_PARTS)]
            arguments += chance.choices(_PARTS, k=chance.randrange(4))
            return ast.parse(f"{chance.choice(_NAMES)}({', '.join(arguments)})", mode="eval").body
    return ast.parse(chance.choice(_PARTS), mode="eval").body


class _Replacer(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def mutated(content, seed):
    """None if the text is no Python."""
    chance = random.Random(seed)
    try:
        tree = ast.parse(content)
        parts = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
        return ast.unparse(_Replacer(chance.choice(parts), _new_part(chance, parts)).visit(tree)).encode()
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return None
