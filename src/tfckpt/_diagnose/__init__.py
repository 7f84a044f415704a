"""Saying what is wrong with a checkpoint, how two differ, and mending what can be mended."""
