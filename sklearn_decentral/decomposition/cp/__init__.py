"""The CP model."""
