"""Weights from one file, and a Keras config from another."""
