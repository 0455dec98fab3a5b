"""The adapter for Keras. Importing any of its modules loads TensorFlow."""
