"""A sum of Tucker terms."""
