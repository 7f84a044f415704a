"""Tensors as descriptions: what they are and how to read them, whatever holds the bytes."""
