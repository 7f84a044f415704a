"""Running a graph on TensorFlow."""
