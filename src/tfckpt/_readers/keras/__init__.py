"""Keras models, read from their configs without Keras. Each layer becomes the TensorFlow ops that it stands for."""
