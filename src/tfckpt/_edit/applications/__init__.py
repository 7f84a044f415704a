"""`--graph keras:NAME`: the graph of a network of keras.applications, for weights that have none."""
