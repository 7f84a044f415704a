"""The Python functions in a Keras model: a Lambda layer's, an activation's, and those that the user supplies.

A function is read as a syntax tree, and is never run. `tracer` goes through the tree and adds an op for each step that
takes a tensor. Only the names in `names` mean anything to it.
"""
