"""The PARAFAC2 model."""
