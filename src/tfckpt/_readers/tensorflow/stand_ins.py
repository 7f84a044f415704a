"""`tf.saved_model.save` of a Keras 3 model gives the saver a stand-in for each variable, initialised from the real one.

`tf.saved_model.load` goes by the objects, and never sees them. A loader that runs the saver, as TensorFlow Serving
does, fills the stand-ins and leaves the model without values. Here the saver gets the real variables.
"""

from __future__ import annotations

from tfckpt._storage.protobuf import Message


def _stand_ins(nodes: Message) -> dict[str, str]:
    """The name of each, with that of its real variable. Otherwise a TF2 graph has no initializers."""
    assignments = [node.input[:] for node in nodes if node.op == "AssignVariableOp" and len(node.input) == 2]
    if not assignments:
        return {}
    variables = {node.name for node in nodes if node.op == "VarHandleOp"}
    reads = {node.name: node.input[0] for node in nodes if node.op == "ReadVariableOp" and node.input}
    found = {own: reads.get(value, "") for own, value in assignments if value == f"{own}/Initializer/ReadVariableOp"}
    return {own: real for own, real in found.items() if own in variables and real in variables and real not in found}


def remove_stand_ins(meta: Message) -> None:
    """Changes the message, which has to be freshly parsed."""
    nodes = meta.graph_def.node
    real = _stand_ins(nodes) if meta.object_graph_def.nodes else {}
    for position in reversed(range(len(nodes))) if real else ():
        node = nodes[position]
        if node.name.partition("/")[0] in real:
            del nodes[position]
        else:
            node.input[:] = [real.get(name, name) for name in node.input]
