"""Keras files: HDF5 models and weights, and .keras archives."""
