"""Exports to TensorFlow's own formats: a frozen graph or a SavedModel."""
