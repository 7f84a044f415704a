"""Flex operators. Each holds the TensorFlow node that it runs."""

from __future__ import annotations

import struct

from flatbuffers import flexbuffers

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.tensorflow.attributes import Attributes
from tfckpt._readers.tflite.builder import OpaqueOperatorError, OperatorBuilder, as_real, as_stored, translates
from tfckpt._storage import protobuf

FLEX = "Flex"


@translates(FLEX)
def _flex(build: OperatorBuilder, *inputs: Value) -> list[Value]:
    try:
        content = flexbuffers.GetRoot(build.operator.custom).AsVector[1].AsStringBytes
    except struct.error as error:
        raise ValueError(error) from None
    message = protobuf.parse("NodeDef", content, build.graph.file, build.scope)
    if (signature := signature_of(message.op)) is None:
        raise OpaqueOperatorError("is an op from an add-on to TensorFlow, whose code is not in the file")
    attrs = Attributes(message.attr, signature.defaults, build.graph, build.scope)
    if attrs.may_hold_functions and any(message.attr[name].HasField("func") for name in message.attr):
        raise OpaqueOperatorError("calls a TensorFlow function, which a TFLite file cannot hold")
    stored = [as_stored(build, value, build.tensor(slot)) for slot, value in enumerate(inputs)]
    node = build.add(message.op, message.op, stored, attrs, *((tensor.dtype, None) for tensor in build.results))
    if signature.stateful:
        build.reader.in_turn(node, changes=not node.outputs)
    return [as_real(build, value, tensor) for value, tensor in zip(node.outputs, build.results, strict=True)]
