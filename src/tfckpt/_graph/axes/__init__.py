"""Following a variable's axis through a graph, to find all that must change when it is resized.

1. tracer.py infers every tensor's shape as symbols (dims.py). An op's rule (rules_*.py) says which symbols
   are equal, and relates others by a sum, a product or a formula (relations.py). The elements of small
   integer tensors are symbols too, so a shape constant is tied to the axis that it describes. Two axes
   that merely have the same size are never tied.
2. solver.py starts from the sizes that were asked for and repairs the relations that they break. An axis
   that reaches an op with no rule is pinned, and changing it is refused.
3. patch.py writes the new sizes into a copy of the graph.
"""
