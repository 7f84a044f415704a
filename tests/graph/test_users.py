from tfckpt._graph.graph import Graph

UNKNOWN = (None, None)


def test_a_nodes_users_come_once_each_and_follow_a_growing_graph():
    graph = Graph("", "model.pb")
    split = graph.add("split", "Split", [], {}, [UNKNOWN, UNKNOWN])
    first, second = split.outputs
    square = graph.add("square", "Mul", [second, second], {}, [UNKNOWN])
    assert (split.users, square.users) == ([square], [])

    total = graph.add("total", "AddN", [first, *square.outputs, second], {}, [UNKNOWN])
    assert (split.users, square.users, total.users) == ([square, total], [total], [])
