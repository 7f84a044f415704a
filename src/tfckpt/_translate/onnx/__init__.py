"""What ONNX alone needs: expansions of the primitives that it lacks, and its encoding."""
