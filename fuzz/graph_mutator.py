"""Changes that leave a graph parseable. Most changes to its bytes never get past protobuf."""

import random

from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.source import parse_graph

_OPS = "Const Identity Cast Placeholder PlaceholderWithDefault VariableV2 Variable VarHandleOp Assign AssignSub Sub Mul"
_OPS += " SaveV2 SaveSlices Save RestoreV2 ApplyAdam ResourceApplyMomentum Switch Merge NoOp PartitionedCall"
_OPS += " Enter Exit NextIteration LoopCond While If Case TensorArrayV3 TensorListStack Reshape Fill Conv2D MatMul"
_SIZES = (-2, -1, 0, 1, 3, 1 << 31, 1 << 62)
_SPECS = (b"", b"4 0,2", b"4 2 -:-", b"-1 0,9", b"9" * 30 + b" 0,1", b"\xff", b"4 0,2,3")


def _change(chance, nodes):
    node, other = chance.choice(nodes), chance.choice(nodes)
    value = node.attr[chance.choice(sorted({*node.attr, *other.attr}) or ["value"])]
    slot = chance.randint(0, len(node.input))
    match chance.randrange(12):
        case 0:
            node.op = chance.choice(_OPS.split())
        case 1:
            node.name = other.name
        case 2:
            node.input[slot : slot + 1] = [chance.choice(("{}", "^{}", "{}:1", "{}:x:0")).format(other.name)]
        case 3:
            del node.input[slot:]
        case 4:
            node.input[:] = [f"^{text}" for text in node.input]
        case 5:
            value.Clear()
        case 6:
            chance.choice((lambda: value.shape, lambda: value.tensor.tensor_shape))().dim.add(
                size=chance.choice(_SIZES)
            )
        case 7:
            value.tensor.dtype = chance.randrange(40)
        case 8:
            value.tensor.string_val[slot : slot + 1] = [chance.choice(_SPECS)]
        case 9:
            value.tensor.tensor_content = chance.randbytes(chance.randrange(9))
        case 10:
            value.i = chance.choice(_SIZES)
        case 11:
            value.func.name = chance.choice(
                [a.func.name for n in nodes for a in n.attr.values() if a.func.name] or ["f"]
            )


def mutated(content, seed):
    """The changed graph, or None to have the bytes changed instead."""
    chance = random.Random(seed)
    parsed = parse_graph(content) if chance.random() < 0.7 else None
    if parsed is None:
        return None
    graph = TensorFlowNetwork(*parsed, None)
    nodes = [*graph.graph_def.node, *(node for f in graph.graph_def.library.function for node in f.node_def)]
    for _ in range(chance.randint(1, 4)):
        _change(chance, nodes)
    return graph.root.SerializeToString()
