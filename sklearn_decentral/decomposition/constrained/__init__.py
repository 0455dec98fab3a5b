"""Block descent under constraints, for every model that is a sum of components."""
