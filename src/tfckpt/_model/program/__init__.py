"""A graph together with its checkpoint: what a name means, where each variable gets its values, what a fetch needs."""
