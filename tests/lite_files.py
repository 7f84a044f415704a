"""TFLite files: writing small ones operator by operator, and what LiteRT and tfckpt make of one."""

import numpy as np

import tfckpt
from exported import torch_answers, torch_model
from support import assert_agrees, needed


def interpreter_for(path, *, plain=False, **options):
    """`plain` leaves XNNPACK out, which refuses some sound models."""
    module = needed("ai_edge_litert.interpreter")
    resolver = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if plain else module.OpResolverType.AUTO
    return module.Interpreter(str(path), num_threads=1, experimental_op_resolver_type=resolver, **options)


def litert(path, inputs, **options):
    """The outputs of a first call. Both sides are in LiteRT's order."""
    interpreter = interpreter_for(path, **options)
    places = [detail["index"] for detail in interpreter.get_input_details()]
    for place, array in zip(places, inputs, strict=True):
        interpreter.resize_tensor_input(place, array.shape)
    interpreter.allocate_tensors()
    for place, array in zip(places, inputs, strict=True):
        interpreter.set_tensor(place, array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def by_run(path, inputs, signature="serving_default", engine="onnx"):
    ends = tfckpt.open(path)._contents.network.signatures[signature]
    with tfckpt.restore(path, engine=engine) as model:
        return model.run(list(ends.outputs), dict(zip(ends.inputs, inputs, strict=True)), signature=signature)


def by_onnx(path, inputs, folder, **options):
    session = needed("onnxruntime").InferenceSession(tfckpt.export(path, folder / "model.onnx", **options).path)
    return session.run(None, {end.name: array for end, array in zip(session.get_inputs(), inputs, strict=True)})


def by_torch(path, inputs, folder, **options):
    tfckpt.export(path, folder / "torch", to="torch", **options)
    return torch_answers(torch_model(folder / "torch"), *inputs)


def by_keras(path, inputs, folder, keras, **options):
    """`keras` is an oracle."""
    return keras("keras_written.answers", tfckpt.export(path, folder / "model.keras", **options).path, inputs, False)


def assert_all_agree(actual, expected, *, quantized=False):
    """Engines round differently, so a quantized answer agrees within 6% of its largest value, or of 255 in 8 bits."""
    assert [(y.dtype, y.shape) for y in actual] == [(y.dtype, y.shape) for y in expected]
    for ours, theirs in zip(actual, expected, strict=True):
        if not quantized or theirs.dtype.kind not in "fiu":
            assert_agrees(ours, theirs)
            continue
        largest = 255 if theirs.dtype.itemsize == 1 else np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=0.06 * largest)


class LiteFile:
    """A model that is put together with LiteRT's own schema. Each method that adds a tensor gives its number.

    file = LiteFile()
    y = file.op("ADD", [file.input([2]), file.constant(np.float32([1, 2]))], file.tensor([2]), AddOptions={})
    file.write(path, [y])
    """

    def __init__(self):
        self.schema = schema = needed("ai_edge_litert.schema_py_generated")
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.start_subgraph()

    def start_subgraph(self):
        """What is added from now on goes into a new subgraph."""
        self.subgraph = self.schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.subgraph)

    def tensor(self, shape, dtype="float32", *, scale=None, zero_point=0, axis=0, content=None, name=None, **fields):
        schema, tensors = self.schema, self.subgraph.tensors
        kind, name = getattr(schema.TensorType, dtype.upper()), f"t{len(tensors)}" if name is None else name
        tensors.append(schema.TensorT(shape=list(shape), type=kind, name=name, **fields))
        if scale is not None:
            scales = np.float32(scale).reshape(-1)
            points = np.broadcast_to(np.int64(zero_point), scales.shape).copy()
            tensors[-1].quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=points, quantizedDimension=axis
            )
        if content is not None:
            tensors[-1].buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(tensors) - 1

    def input(self, *arguments, **options):
        self.subgraph.inputs.append(self.tensor(*arguments, **options))
        return self.subgraph.inputs[-1]

    def constant(self, array, **options):
        return self.tensor(array.shape, array.dtype.name, content=array.tobytes(), **options)

    def op(self, kind, inputs, outputs, custom=None, **options):
        """Gives `outputs`, one number or a list. `options` has the name of one table of options, with its fields."""
        schema, codes = self.schema, self.model.operatorCodes
        number = getattr(schema.BuiltinOperator, kind if custom is None else "CUSTOM")
        name = None if custom is None else kind
        codes.append(schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), customCode=name, builtinCode=number))
        codes[-1].version = 2 if kind == "BROADCAST_TO" else 1  # it never had a first
        operator = schema.OperatorT(len(codes) - 1, list(inputs), np.atleast_1d(outputs).tolist())
        operator.customOptions = custom and list(custom)
        for table, fields in options.items():
            number = "" if hasattr(schema.BuiltinOptions, table) else "2"
            setattr(operator, f"builtinOptions{number}Type", getattr(getattr(schema, f"BuiltinOptions{number}"), table))
            setattr(operator, f"builtinOptions{number}", getattr(schema, f"{table}T")(**fields))
        self.subgraph.operators.append(operator)
        return outputs

    def content(self):
        builder = needed("flatbuffers").Builder(0)
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def write(self, path, outputs=None):
        """`outputs` are those of the latest subgraph, if it has none yet."""
        self.subgraph.outputs = self.subgraph.outputs if outputs is None else list(outputs)
        path.write_bytes(self.content())
        return path


def by_saved_model(path, inputs, folder, tf2, **options):
    exported = tfckpt.export(path, folder / "saved", to="saved_model", **options)
    feeds = {end.name: array for end, array in zip(exported.inputs, inputs, strict=True)}
    outputs = tf2("saved_models.call", exported.path, feeds)
    return [np.asarray(outputs[end.name]) for end in exported.outputs]
