"""From a model to its forward pass, and from that to primitives. Both `run` and `export` start here."""
