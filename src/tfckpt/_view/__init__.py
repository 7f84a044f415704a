"""Looking at a checkpoint: a page of its own, or event files for TensorBoard."""
