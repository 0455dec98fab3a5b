"""CP under constraints, and the models that are no more than that."""
