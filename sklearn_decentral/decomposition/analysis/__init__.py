"""What is asked of any fitted decomposition, through the model contract."""
