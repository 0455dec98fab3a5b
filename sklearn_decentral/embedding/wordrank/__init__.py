"""The WordRank estimator and its solver."""
