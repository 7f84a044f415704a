"""From a model to its forward pass, and from that to ONNX's ops. Both `run` and `export` start here."""
