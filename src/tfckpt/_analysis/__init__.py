"""What can be worked out from a graph: axes, shapes, roles, layers, inputs and outputs."""
