"""Writing an edit back to a Keras model's config."""
