"""Edits. Each returns a new lazy checkpoint whose graph and object graph are still true, or refuses."""
