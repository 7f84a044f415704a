"""Graphs and object graphs: reading them, and what they say about a checkpoint's tensors."""
