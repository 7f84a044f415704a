"""`load_into`: filling a Keras or PyTorch model that is in memory. Both sides are paired in Keras's terms."""
