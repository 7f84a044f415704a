"""What each tensor of a checkpoint is for: a weight, an optimizer's state, a moving average or something else."""
