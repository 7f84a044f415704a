"""`describe`: what to feed a model and what to fetch from it."""
