"""The validation of one target, from its candidates to its verified result."""
