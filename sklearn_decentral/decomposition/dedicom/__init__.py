"""The DEDICOM model."""
