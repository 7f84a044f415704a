"""The files that hold tensors and no graph. Each module opens with its byte layout."""
