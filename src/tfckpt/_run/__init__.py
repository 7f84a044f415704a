"""Describing, running and freezing graphs. Only running imports TensorFlow."""
