"""Bytes: files, checksums, the sorted table and staged writes. Nothing here knows of tensors."""
