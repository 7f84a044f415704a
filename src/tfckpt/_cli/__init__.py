"""The command line: one module per family of verbs, built on the public API alone."""
