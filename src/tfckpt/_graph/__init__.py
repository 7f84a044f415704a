"""The one graph that every kind of model is read into."""
