"""TensorFlowOpLayer: one op, as the JSON of its NodeDef, with the values of those inputs that are constants."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, translates
from tfckpt._readers.keras.calls import values_in
from tfckpt._readers.tensorflow.attributes import decode
from tfckpt._storage import protobuf


@translates("TensorFlowOpLayer")
def single_op(build: LayerBuilder, inputs: Any) -> Any:
    from google.protobuf import json_format

    try:
        message = json_format.ParseDict(build.options["node_def"], protobuf.new("NodeDef"), ignore_unknown_fields=True)
    except json_format.Error as error:
        raise ValueError(error) from None
    signature = signature_of(message.op)
    if signature is None or any(value.HasField("func") or value.list.func for value in message.attr.values()):
        raise NotTranslatedError(f"is the op {message.op}, whose code is not in the file")
    attrs = {name: decode(value, build.graph, message.name) for name, value in message.attr.items() if name[:1] != "_"}
    items: list[Any] = values_in(inputs)
    for position, values in sorted((int(at), values) for at, values in (build.options.get("constants") or {}).items()):
        items.insert(position, values)
    arguments = []
    for declared in signature.inputs:
        types = declared.dtypes({**signature.defaults, **attrs})
        own = [
            build.cast(item, dtype or item.dtype) if isinstance(item, Value) else build.constant(item, dtype)
            for item, dtype in zip(items[: len(types)], types, strict=True)
        ]
        arguments.append(own if declared.number or declared.mixed else own[0])
        del items[: len(types)]
    outputs = build.node(message.op, *arguments, **attrs).outputs
    if items or not outputs:
        raise ValueError(f"the op {message.op} has other inputs or outputs")
    return outputs[0] if len(outputs) == 1 else list(outputs)
