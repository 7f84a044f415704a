"""Write src/tfckpt/_readers/keras/functions/signatures.tsv from the installed TensorFlow and Keras 3.

Usage: .venv/bin/python scripts/list_functions.py

src/tfckpt/_readers/keras/functions/signatures.py reads it, and says what the columns are.
"""

import inspect
import json
import re
from collections import defaultdict
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.python.util import tf_export, tf_inspect

TABLE = Path(__file__).resolve().parent.parent / "src/tfckpt/_readers/keras/functions/signatures.tsv"
MODULES = ["", "math", "nn", "image", "linalg", "random", "signal", "dtypes", "manip", "spectral"]
#: Nothing that a layer computes has such a name.
UNWANTED = re.compile(r"assert|decode|encode|string|variable|initializ|collection|session|^gradients|_dequeue")


def spelled(default):
    """None stands for a default that JSON cannot hold."""
    try:
        return json.dumps(default.name if isinstance(default, tf.DType) else default, separators=",:", allow_nan=False)
    except (TypeError, ValueError):
        return "null"


def parameters(function):
    spec = tf_inspect.getfullargspec(function)
    defaults = dict(zip(reversed(spec.args), reversed(spec.defaults or ()), strict=False))
    words = [f"{name}={spelled(defaults[name])}" if name in defaults else name for name in spec.args]
    return " ".join(words + [f"*{spec.varargs}"] * bool(spec.varargs))


def functions_in(root, prefix, modules):
    for path in modules:
        module = getattr(root, path, None) if path else root
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_sparse = "sparse" in name and prefix != "keras.ops"
            if not name.startswith("_") and not UNWANTED.search(name) and not is_sparse:
                yield function, ".".join(filter(None, [prefix, path, name]))


def operation_of(function):
    found = re.search(r"return ([A-Z]\w+)\(", inspect.getsource(function))
    return found[1] if found else function.__name__.title().replace("_", "")


def main():
    names = defaultdict(list)
    for function, name in [*functions_in(tf, "tf2", MODULES), *functions_in(tf.compat.v1, "tf1", MODULES)]:
        saved = tf_export.get_canonical_name_for_symbol(function, add_prefix_to_v1_names=True)
        origin = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        names[saved, origin, parameters(function)].append(name)
    for function, name in functions_in(keras.ops, "keras.ops", ["", "image", "linalg"]):
        names[operation_of(function), "", parameters(function)].append(name)
    rows = sorted([*key, " ".join(own)] for key, own in names.items() if key[0])
    TABLE.write_text("".join("\t".join(row) + "\n" for row in rows))


main()
