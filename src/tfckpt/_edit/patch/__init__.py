"""Writing an edit back to the messages or the config that were read."""
