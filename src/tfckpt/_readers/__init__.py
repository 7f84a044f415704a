"""Reading each kind of model file into a `Network`."""
