"""Other machines: files behind a URL, uploads to a store, and work on a cluster."""
