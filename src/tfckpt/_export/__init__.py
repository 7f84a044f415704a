"""`export` and `freeze`, a writer for each framework, and the check of what was written."""
