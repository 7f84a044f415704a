"""Only the readers, the writers and the patches touch a graph's protobuf messages. Everything else works on `Graph`."""

import ast
from collections import Counter

import pytest

from support import ROOT

SOURCE = ROOT / "src" / "tfckpt"
ALLOWED = ("_storage/protobuf", "_readers", "_writers", "_edit/patch", "_edit/resize/patch")
MESSAGES = {"SavedModel", "MetaGraphDef", "GraphDef", "NodeDef", "AttrValue", "FunctionDef", "VariableDef", "OpDef"}
#: The fields that lead into those messages. No class of ours has an attribute of such a name, but to hold a message.
FIELDS = {
    *"meta_graphs meta_info_def graph_def saver_def collection_def signature_def asset_file_def".split(),
    *"object_graph_def node_def input_arg output_arg arg_attr control_ret bound_inputs slot_variables".split(),
}
#: An exporter's node has another node of ours as its origin.
NODE_FIELDS = {"name", "op", "attrs"}


def is_way_in(item):
    if isinstance(item, ast.Attribute):
        of_origin = ast.unparse(item.value).endswith(("node.origin", "graph.origin"))
        return item.attr in FIELDS or (of_origin and item.attr not in NODE_FIELDS)
    if isinstance(item, ast.Subscript):
        return isinstance(item.value, ast.Attribute) and item.value.attr == "attr"
    if isinstance(item, ast.Call) and ast.unparse(item.func).startswith("protobuf."):
        return any(isinstance(argument, ast.Constant) and argument.value in MESSAGES for argument in item.args)
    return False


def touches(tree):
    return filter(is_way_in, ast.walk(tree))


@pytest.mark.parametrize(
    "code", ["network.graph_def.node", "value.node.origin.input", "message.attr['T']", "protobuf.new('NodeDef')"]
)
def test_each_way_into_a_message_is_noticed(code):
    assert list(touches(ast.parse(code)))


def test_no_other_module_touches_a_graphs_messages():
    paths = [path for path in SOURCE.rglob("*.py") if not path.relative_to(SOURCE).as_posix().startswith(ALLOWED)]
    found = [
        f"{path.relative_to(SOURCE)}:{item.lineno}: {ast.unparse(item)}"
        for path in paths
        for item in touches(ast.parse(path.read_text(encoding="utf-8")))
    ]
    assert len(paths) > 100
    assert found == []


def test_no_two_classes_share_a_name():
    """`compat` has TensorFlow's names, whatever ours are."""
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py") if "compat" not in path.parts)
    names = Counter(item.name for tree in trees for item in tree.body if isinstance(item, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
