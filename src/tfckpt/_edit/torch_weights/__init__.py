"""A model's weights as a PyTorch state dict, and back. Where the model exports, its code decides names and layouts."""
