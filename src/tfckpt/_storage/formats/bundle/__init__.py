"""V2 checkpoints, which TensorFlow calls tensor bundles."""
