"""A rank's dense or sparse part of a tensor, with its kernels."""
