"""The adapter for PyTorch. Importing any of its modules loads PyTorch."""
