import subprocess
import sys

from google.protobuf.descriptor import FieldDescriptor

from support import ROOT
from tfckpt._storage import protobuf


def messages(described):
    for message in described:
        yield message
        yield from messages(message.nested_types)


def test_fields_are_tensorflows(tf2):
    ours = list(messages(protobuf.new("GraphDef").DESCRIPTOR.file.message_types_by_name.values()))
    theirs = tf2("reading.fields", [message.full_name for message in ours])
    for field in (field for message in ours for field in message.fields):
        number, kind, repeated, values = theirs[field.containing_type.full_name][field.name]
        assert (field.number, field.is_repeated) == (number, repeated), field.full_name
        assert field.type == kind or (field.type, kind) == (FieldDescriptor.TYPE_BYTES, FieldDescriptor.TYPE_STRING)
        assert values is None or values == {value.name: value.number for value in field.enum_type.values}


def test_the_descriptor_set_is_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts" / "compile_schema.py", tmp_path / "schema"], check=True)
    assert (tmp_path / "schema").read_bytes() == (ROOT / "src/tfckpt/_storage/protobuf/schema.binpb").read_bytes()
