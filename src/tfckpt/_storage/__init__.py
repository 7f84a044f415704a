"""Bytes, messages, lazy tensors, and the files that hold tensors."""
