"""The Tucker model."""
