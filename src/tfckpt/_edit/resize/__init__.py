"""`resize`: following an axis through a model, and changing all that is tied to it."""
