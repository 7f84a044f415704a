"""The layers of a network: finding them, naming them, raising each to one op, and their repeated blocks."""
