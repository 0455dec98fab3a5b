"""What the Tucker models with a structured core share: their sweeps and their start."""
