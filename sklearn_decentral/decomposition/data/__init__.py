"""A tensor on its way to a solver: pooled, split, scaled, and with its gaps known."""
