"""Write src/tfckpt/_graph/ops/signatures.tsv from the op registries of TensorFlow 2 and 1.15.

Usage: .venv/bin/python scripts/list_ops.py .oracles/tf1/bin/python

Each line is an op's name, a tab, and its signature as JSON. src/tfckpt/_graph/ops/signatures.py reads it.
This file also runs under TensorFlow 1.15's Python 3.7, to list the ops there.
"""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2

TABLE = Path(__file__).resolve().parent.parent / "src" / "tfckpt" / "_graph" / "ops" / "signatures.tsv"
#: Importing one of these registers its ops.
CONTRIB = "factorization image layers nearest_neighbor resampler rnn.python.ops.gru_ops seq2seq tensor_forest text"


def registered_ops():
    if tf.__version__.startswith("1."):
        from tensorflow.python import pywrap_tensorflow as api

        for module in CONTRIB.split():
            importlib.import_module("tensorflow.contrib." + module)
    else:
        from tensorflow.python.client import pywrap_tf_session as api
    return op_def_pb2.OpList.FromString(api.TF_GetBuffer(api.TF_GetAllOpList())).op


def argument(arg):
    if arg.type_list_attr:
        return f"{arg.name}:[{arg.type_list_attr}]"
    count = f"{arg.number_attr}*" if arg.number_attr else ""
    return f"{arg.name}:{count}{arg.type_attr or arg.type}"


def item(kind, value):
    if kind == "s":
        return value.decode()
    if kind == "type":
        return {"type": value}
    if kind == "shape":
        return {"shape": None if value.unknown_rank else [dim.size for dim in value.dim]}
    return value


def defaults(op):
    found = {}
    for attr in op.attr:
        value = attr.default_value
        kind = value.WhichOneof("value")
        if kind == "list" and not value.list.tensor:
            found[attr.name] = [item(field.name, one) for field, many in value.list.ListFields() for one in many]
        elif kind not in (None, "func", "tensor", "list"):
            found[attr.name] = item(kind, getattr(value, kind))
    return found


def signatures():
    return {
        op.name: {
            "inputs": " ".join(map(argument, op.input_arg)),
            "outputs": " ".join(map(argument, op.output_arg)),
            "defaults": defaults(op),
            "stateful": op.is_stateful,
        }
        for op in registered_ops()
    }


if __name__ == "__main__":
    if sys.argv[1] == "--print":
        print(json.dumps(signatures()))
    else:
        printed = subprocess.run([sys.argv[1], __file__, "--print"], check=True, stdout=subprocess.PIPE).stdout
        old = {name: {**op, "tf1_only": True} for name, op in json.loads(printed.splitlines()[-1]).items()}
        with TABLE.open("w", encoding="ascii") as table:
            for name, op in sorted({**old, **signatures()}.items()):
                stated = {key: value for key, value in op.items() if value}
                table.write(f"{name}\t{json.dumps(stated, separators=(',', ':'))}\n")
