"""What can be worked out from a graph: roles, inputs and outputs, training mode and safety."""
