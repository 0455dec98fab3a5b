"""CP under any loss: the objective, its sample of zeros, a Newton solver and the model."""
