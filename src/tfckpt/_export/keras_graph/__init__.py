"""Any forward pass as a Functional model of Keras 3: ordinary layers, with operations of `keras.ops` between them.

The forward pass is lowered to the shared primitives, with the channels kept last. Each primitive then has a rule.
"""
