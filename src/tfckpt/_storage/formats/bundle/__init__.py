"""V2 checkpoints, which TensorFlow calls tensor bundles."""

#: What follows a variable's object path in the key of a TF2 checkpoint.
VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
