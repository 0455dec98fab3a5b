"""The backend on TensorFlow's collectives."""
