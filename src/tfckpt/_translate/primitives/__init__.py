"""Saying a forward pass in the primitives that every writer reads."""
