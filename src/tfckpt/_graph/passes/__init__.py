"""Functions from a graph to a new graph. None changes the graph that it is given."""
