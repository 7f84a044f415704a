"""TensorFlow's messages, in a private pool so that an imported TensorFlow is undisturbed.

Messages do not pickle: keep bytes in anything that has to.
"""

from __future__ import annotations

import os
from functools import cache
from typing import Any, TypeAlias

from tfckpt._storage.io.wire import Bytes, delimited_fields
from tfckpt.errors import CorruptError

#: The classes are made at run time, so the type checker knows nothing of their fields.
Message: TypeAlias = Any


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pool

    with open(os.path.join(os.path.dirname(__file__), "schema.binpb"), "rb") as file:
        descriptors = file.read()
    pool = descriptor_pool.DescriptorPool()
    for _, start, end in delimited_fields(descriptors, 0, len(descriptors)):
        pool.AddSerializedFile(descriptors[start:end])
    return pool


@cache
def message_class(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"tensorflow.{name}"))


def new(message_name: str, /, **fields: Any) -> Message:
    return message_class(message_name)(**fields)


def copy(message: Message) -> Message:
    twin = type(message)()
    twin.CopyFrom(message)
    return twin


def parse_errors() -> tuple[type[Exception], ...]:
    """What protobuf raises for bytes that are no such message. An `except` clause asks only after a failure."""
    from google.protobuf.message import DecodeError

    return DecodeError, UnicodeDecodeError, RecursionError


def parse(name: str, content: Bytes, file: object, tensor: str | None = None) -> Message:
    try:
        return message_class(name).FromString(bytes(content))
    except parse_errors():
        raise CorruptError(f"has a damaged {name} record; copy it again", file=file, tensor=tensor) from None


def try_parse(name: str, content: Bytes) -> Message | None:
    try:
        return parse(name, content, None)
    except CorruptError:
        return None


def try_parse_text(name: str, text: str, skip_unknown: bool = False) -> Message | None:
    from google.protobuf import text_format

    try:
        return text_format.Merge(text, new(name), descriptor_pool=_pool(), allow_unknown_field=skip_unknown)
    except (text_format.Error, ValueError, TypeError, OverflowError, RecursionError):
        return None


def to_text(message: Message) -> str:
    from google.protobuf import text_format

    return text_format.MessageToString(message, descriptor_pool=_pool())


def serialize(message: Message) -> bytes:
    content: bytes = message.SerializeToString(deterministic=True)
    return content
