"""The layers that slicing, arithmetic and plain functions leave in a config."""
