"""PyTorch's names and axis orders for a model's weights. `convert` goes that way, and `assign` comes back."""
