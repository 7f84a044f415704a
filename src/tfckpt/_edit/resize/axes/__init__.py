"""Following an axis through a graph, to find all that must change when it is resized.

1. tracer.py runs every op's axis rule, and so gives each value a shape of symbols. A rule says which symbols are equal,
   and relates others by a sum, a product or a formula (relations.py). The elements of small integer tensors are symbols
   too, so a shape constant is tied to the axis that it describes. Two axes that merely have the same size are not tied.
2. solver.py starts from the sizes that were asked for, and mends the relations that they break. An axis that reaches an
   op with no rule is pinned, and changing it is refused.
3. resizing.py holds the result, which `patch` writes into a copy of the model. cautions.py finds what still runs, but
   no longer computes what it did.

For an input's batch or length, idioms.py adds the ties that no shape shows, and guesses.py finds where the graph does
not say what its code meant. Where a size is left open, open_sizes.py and recipes.py say how the graph measures it.
"""
