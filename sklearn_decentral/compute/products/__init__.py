"""Matrix products whose shapes BLAS is slow at."""
