"""TensorFlow's messages, in a private pool so that an imported TensorFlow is undisturbed.

Messages do not pickle: keep bytes in anything that has to.
"""

from __future__ import annotations

import os
from collections.abc import Callable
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


@cache
def parser(name: str) -> Callable[[bytes, object, str | None], Message]:
    """`parse` for one kind of message, with its look-ups done once: an index has an entry per tensor."""
    from google.protobuf.message import DecodeError

    from_string = message_class(name).FromString

    def parse_one(content: bytes, file: object, tensor: str | None) -> Message:
        try:
            return from_string(content)
        except (DecodeError, UnicodeDecodeError, RecursionError):
            raise CorruptError(f"has a damaged {name} record; copy it again", file=file, tensor=tensor) from None

    return parse_one


def parse(name: str, content: Bytes, file: object, tensor: str | None = None) -> Message:
    return parser(name)(bytes(content), file, tensor)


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
