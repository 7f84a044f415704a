from graph_text import read_graph
from tfckpt._graph.passes.frames import Branch, Frame, Places


def test_each_side_of_a_cond_in_a_loop():
    graph = read_graph("""
        graph(x: float32[], flag: bool[]):
          inner = Enter(x, frame_name='loop')
          test = Enter(flag, frame_name='loop', is_constant=True)
          switch = Switch(inner, test)
          yes = Neg(switch:1)
          merge = Merge(switch, yes)
          exit = Exit(merge)
    """)
    places, loop, test = Places(graph), Frame("loop"), graph.value("test")
    found = [places.of(graph.value(name)) for name in ("x", "switch", "yes", "merge", "exit")]
    assert found == [(), (loop, Branch(test, False)), (loop, Branch(test, True)), (loop,), ()]


def test_an_op_that_takes_both_sides_has_no_place():
    graph = read_graph("""
        graph(x: float32[], flag: bool[]):
          switch = Switch(x, flag)
          both = AddV2(switch, switch:1)
    """)
    assert Places(graph).of(graph.value("both")) is None
