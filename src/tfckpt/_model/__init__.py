"""A model as a whole: its tensors and its graph, opened from any kind of file and saved to any other."""
