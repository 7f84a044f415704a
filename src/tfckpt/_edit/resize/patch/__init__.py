"""Writing new sizes back to a graph, a SavedModel or a Keras config."""
