"""Changing a copy of a graph or an object graph in place, so that fields we do not know survive."""
