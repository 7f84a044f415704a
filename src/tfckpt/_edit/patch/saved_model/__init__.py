"""What a TF2 SavedModel has besides its top-level graph: functions, an object graph and Keras's metadata."""
