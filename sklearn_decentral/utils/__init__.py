"""Users' parameters, labels, masks and files, read in one way for every layer."""
