"""Joining weights with a graph that was saved apart from them, under other keys."""
