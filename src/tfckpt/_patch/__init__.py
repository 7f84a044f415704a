"""Writing changes back to the messages that were read, so that fields we do not know survive."""
