"""Planted tensors, with the noise that each loss assumes."""

import numpy as np
from scipy.special import expit

from sklearn_decentral.losses import as_loss

NAMES = ["bernoulli", "gamma", "rayleigh", "negative_binomial", "huber"]
WITH_ZEROS = ["bernoulli", "negative_binomial", "huber"]


def observe(name, m, generator):
    if name == "huber":
        return m + 0.1 * generator.standard_t(1.5, m.shape) * (m != 0)
    if name == "bernoulli":
        return 1.0 * (generator.random(m.shape) < expit(m))
    if name == "negative_binomial":
        return 1.0 * generator.negative_binomial(2, 2 / (2 + m))
    if name == "poisson":
        return 1.0 * generator.poisson(m)
    if name == "gamma":
        return generator.gamma(8, m / 8)
    return generator.rayleigh(m * np.sqrt(2 / np.pi))


def dense_problem(name, shape=(20, 18, 16), seed=0):
    """Return data of rank 2, and the sum of the components behind it."""
    generator = np.random.default_rng(seed)
    draw = generator.exponential if as_loss(name).nonnegative else generator.normal
    m = np.einsum("ir,jr,kr->ijk", *(draw(1, size=(n, 2)) for n in shape))
    m = 2 * m / m.std() if name == "bernoulli" else m
    return observe(name, m, generator), m


def sparse_problem(name, shape=(110, 130, 100), seed=0):
    """Three components, with so many zeros that they are sampled."""
    generator = np.random.default_rng(seed)
    factors = [generator.uniform(1, 1.5, (n, 3)) * (generator.random((n, 3)) < 0.12) for n in shape]
    if name == "bernoulli":
        factors[0] *= 4
        for factor in factors:
            factor[:, 0] = -1.9
    m = np.einsum("ir,jr,kr->ijk", *factors, optimize=True)
    return observe(name, m, generator), m
