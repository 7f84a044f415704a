"""`export --check`: running an exported model, and comparing its answers with the original's."""
