"""PyTorch's axis orders for a model's weights, and names for them by their scopes."""
