"""Small graph models in the form that the converter gives them, with seeded weights."""

import base64
import json

import numpy as np

_ENUMS = {"float32": "DT_FLOAT", "int32": "DT_INT32", "int64": "DT_INT64", "bool": "DT_BOOL", "object": "DT_STRING"}
_ENUMS |= {"complex64": "DT_COMPLEX64"}
FLOAT, INT = np.dtype("float32"), np.dtype("int32")


def _shape(sizes):
    return {"dim": [{"size": str(size)} for size in sizes]}


def _attribute(item):
    if isinstance(item, dict):
        return item
    if isinstance(item, list):
        parts = [_attribute(part) for part in item]
        return {"list": {field: [part[field] for part in parts] for field in parts[0]} if parts else {}}
    if isinstance(item, np.dtype):
        return {"type": _ENUMS[item.name]}
    if isinstance(item, str):
        return {"s": base64.b64encode(item.encode()).decode()}
    return {bool: {"b": item}, int: {"i": str(item)}, float: {"f": item}}[type(item)]


def stored(name, array, quantized=None):
    """A weight's entry in the manifest, and its bytes."""
    if array.dtype == object:
        content = b"".join(len(text).to_bytes(4, "little") + text for text in array.flat)
        return {"name": name, "shape": array.shape, "dtype": "string"}, content
    array = array.astype("int32") if array.dtype == "int64" else array
    entry = {"name": name, "shape": array.shape, "dtype": array.dtype.name}
    if quantized is None:
        return entry, array.tobytes()
    entry["quantization"] = {"dtype": quantized}
    if quantized != "float16":
        low, scale = float(array.min()), float(np.ptp(array)) / np.iinfo(quantized).max
        entry["quantization"] |= {"min": low, "scale": scale}
        array = np.round((array - low) / scale)
    return entry, array.astype(quantized).tobytes()


def write(folder, root, weights, shard_bytes=1 << 22):
    """`weights` are from `stored`. Gives the path of the JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    content = b"".join(own for _, own in weights)
    pieces = [content[start : start + shard_bytes] for start in range(0, len(content), shard_bytes)]
    names = [f"group1-shard{number + 1}of{len(pieces)}.bin" for number in range(len(pieces))]
    for name, piece in zip(names, pieces, strict=True):
        (folder / name).write_bytes(piece)
    manifest = [{"paths": names, "weights": [entry for entry, _ in weights]}]
    (folder / "model.json").write_text(json.dumps({**root, "weightsManifest": manifest}))
    return folder / "model.json"


class Model:
    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.feeds, self.functions = [], [], [], []
        self.root = {"modelTopology": {"node": self.nodes, "library": {"function": self.functions}, "versions": {}}}

    def op(self, op, *inputs, name=None, **attrs):
        name = name or f"{op.strip('_')}_{len(self.nodes)}"
        self.nodes.append(
            {"name": name, "op": op, "input": inputs, "attr": {k: _attribute(v) for k, v in attrs.items()}}
        )
        return name

    def constant(self, values, quantized=None, name=None):
        array, name = np.asarray(values), name or f"layer_{len(self.weights)}/ReadVariableOp"
        self.weights.append(stored(name, array, quantized))
        empty = {"tensor": {"dtype": _ENUMS[array.dtype.name], "tensorShape": _shape(array.shape)}}
        return self.op("Const", name=name, dtype=array.dtype, value=empty)

    def weight(self, *shape, quantized=None):
        return self.constant(self.random.uniform(-1, 1, shape).astype(FLOAT), quantized)

    def fed(self, name, values):
        self.feeds.append(values)
        return self.op("Placeholder", name=name, dtype=values.dtype, shape={"shape": _shape([-1, *values.shape[1:]])})

    def floats(self, name, *shape):
        return self.fed(name, self.random.uniform(-4, 4, shape).astype(FLOAT))

    def function(self, name, arguments, build):
        """`build` adds its nodes, and gives each result with its dtype."""
        outer, self.nodes = self.nodes, []
        results = {f"result{number}": pair for number, pair in enumerate(build(*arguments))}
        signature = {
            "name": name,
            "inputArg": [{"name": own, **_attribute(dtype)} for own, dtype in arguments.items()],
            "outputArg": [{"name": own, **_attribute(dtype)} for own, (_, dtype) in results.items()],
        }
        returned = {own: value for own, (value, _) in results.items()}
        self.functions.append({"signature": signature, "nodeDef": self.nodes, "ret": returned})
        self.nodes = outer
        return {"func": {"name": name}}

    def write(self, folder, shard_bytes=101):
        return write(folder, self.root, self.weights, shard_bytes)


def tensors(**names):
    return {key: {"name": f"{name}:0"} for key, name in names.items()}


def fused(m):
    """Every fused op and activation. The signature has another order than the nodes, and keys that are numbers."""
    image, row = m.floats("image", 2, 5, 5, 2), m.floats("row", 2, 4)
    window = {
        "strides": [1, 2, 2, 1],
        "padding": {"s": list(b"SAME")},
        "data_format": "NHWC",
        "dilations": [1, 1, 1, 1],
    }
    products = {
        "_FusedConv2D": (image, (3, 3, 2, 4), "uint8", window),
        "FusedDepthwiseConv2dNative": (image, (3, 3, 2, 2), "uint16", window),
        "_FusedMatMul": (row, (4, 4), "float16", {"transpose_a": False, "transpose_b": True}),
    }
    outputs = [m.op("Prelu", image, m.weight(5, 5, 2)), m.op("BiasAdd", image, m.weight(1, 1, 1, 2), T=FLOAT)]
    for op, (x, shape, quantized, attrs) in products.items():
        for activation in ([], ["Relu"], ["Relu6"], ["Elu"], ["Sigmoid"], ["LeakyRelu"], ["Prelu"]):
            if activation == ["LeakyRelu"] and "Depthwise" in op:  # TensorFlow.js gives NaN
                continue
            more = [m.weight(4) for _ in range(1 + (activation == ["Prelu"]))]
            steps = {"fused_ops": ["BiasAdd", *activation], "num_args": len(more), "leakyrelu_alpha": 0.3}
            outputs.append(m.op(op, x, m.weight(*shape, quantized=quantized), *more, T=FLOAT, **steps, **attrs))
    no_bias = {"fused_ops": ["NoOp", "Relu6"], "num_args": 0, **window}
    outputs.append(m.op("FusedDepthwiseConv2dNative", image, m.weight(3, 3, 2, 1), T=FLOAT, **no_bias))
    keys = [f"y{number}" if number % 5 else str(100 - number) for number in range(len(outputs))]
    m.feeds.reverse()
    signature = {"inputs": tensors(b=row, a=image), "outputs": tensors(**dict(zip(keys, outputs[::-1], strict=True)))}
    m.root["userDefinedMetadata"] = {"signature": signature}


def control(m):
    """A loop and a branch whose functions hold weights, and constants of the other dtypes. It has no signature."""
    x, carried = m.floats("x", 2, 3), {"turn": INT, "state": FLOAT}

    def goes_on(turn, _):
        limit = m.constant(np.int32(3), name="goes_on/limit")
        return [(m.op("Less", turn, f"{limit}:output:0", T=INT) + ":z:0", np.dtype(bool))]

    def step(turn, state):
        weights = [f"{m.weight(*shape)}:output:0" for shape in ((3, 3), (3,))]
        y = m.op("_FusedMatMul", state, *weights, T=FLOAT, fused_ops=["BiasAdd", "Elu"], num_args=1)
        following = m.op("AddV2", turn, m.constant(np.int32(1), name="step/one") + ":output:0", T=INT)
        return [(f"{following}:z:0", INT), (f"{y}:product:0", FLOAT)]

    loop = {"cond": m.function("goes_on", carried, goes_on), "body": m.function("step", carried, step)}
    y = m.op("StatelessWhile", m.constant(np.int32(0)), x, T=[INT, FLOAT], **loop) + ":1"
    branches = {
        f"{side}_branch": m.function(side, {"a": FLOAT}, lambda a, op=op: [(m.op(op, a, T=FLOAT) + ":y:0", FLOAT)])
        for side, op in (("then", "Tanh"), ("else", "Neg"))
    }
    total = m.op("Sum", x, m.constant(np.int32([0, 1])), T=FLOAT, Tidx=INT)
    test = m.op("Greater", total, m.constant(np.float32(0)), T=FLOAT)
    m.op("StatelessIf", test, y, Tcond=np.dtype(bool), Tin=[FLOAT], Tout=[FLOAT], **branches)
    wide = {"Tparams": FLOAT, "Tindices": np.dtype("int64"), "Taxis": INT}
    m.op("GatherV2", x, m.constant(np.int64([2, 0])), m.constant(np.int32(1)), **wide)
    m.op("SelectV2", m.constant([True, False, True]), x, m.weight(3), T=FLOAT)
    coarse = m.op("Cast", m.constant(np.int32([-700, 3, 1000]), "uint8"), SrcT=INT, DstT=FLOAT)
    m.op("Mul", x, coarse, T=FLOAT)
    imaginary = m.op("Imag", m.constant(np.complex64([1 + 2j, -3j, 4])), T=np.dtype("complex64"), Tout=FLOAT)
    m.op("AddV2", x, imaginary, T=FLOAT)


def _tables(m, table_in_model):
    text, wide = np.dtype(object), np.dtype("int64")
    kinds = {"key_dtype": text, "value_dtype": wide}
    words = m.fed("words", np.array([b"pear", b"no such word", "äpfel".encode(), b""], object))
    words_table = table_in_model(kinds)
    ids = m.op("LookupTableFindV2", words_table, words, m.constant(np.int64(0)), Tin=text, Tout=wide)
    m.op("GatherV2", m.weight(4, 2), ids, m.constant(np.int32(0)), name="out", Tparams=FLOAT, Tindices=wide, Taxis=INT)
    m.nodes = []
    table = m.op("HashTableV2", name="table", **kinds)
    entries = m.constant(np.array(["äpfel".encode(), b"", b"pear"], object)), m.constant(np.int64([3, 1, 2]))
    entries = m.op("Identity", entries[0], "^" + m.op("NoOp", f"^{table}"), T=text), entries[1]
    m.op("LookupTableImportV2", table, *entries, name="out", Tin=text, Tout=wide)
    m.root["modelInitializer"] = {"node": m.nodes}
    return words, words_table, table


def shared_table(m):
    """As from TensorFlow 1."""
    _tables(m, lambda kinds: m.op("HashTableV2", name="table", **kinds))


def numbered_table(m):
    """As from TensorFlow 2."""
    words, fed, made = _tables(m, lambda _: m.op("Placeholder", name="unknown", dtype={"type": "DT_RESOURCE"}))
    handle = m.op("Identity", made, "^out", T={"type": "DT_RESOURCE"})
    inputs = {**tensors(words=words), "unknown:0": {"name": f"{fed}:0", "resourceId": 5}}
    m.root["signature"] = {"inputs": inputs, "outputs": tensors(vectors="out")}
    m.root["initializerSignature"] = {"outputs": {f"{handle}:0": {"name": f"{handle}:0", "resourceId": 5}}}


GRAPHS = {build.__name__: build for build in (fused, control, shared_table, numbered_table)}


def built(name, seed=0):
    model = Model(seed)
    GRAPHS[name](model)
    return model
