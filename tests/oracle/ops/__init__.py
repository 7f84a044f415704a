"""Each case takes a `Draw` and the name of an op, and gives tensors that the op computes."""
