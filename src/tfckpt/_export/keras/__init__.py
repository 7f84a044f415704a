"""Writing a model of an older Keras as a .keras file that Keras 3 loads, on any backend."""
