"""Tar and zip archives, read as folders."""
