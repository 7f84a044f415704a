"""Which tensor of a checkpoint is which of a model."""
