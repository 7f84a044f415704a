"""Exports that change names and layouts for another framework."""
