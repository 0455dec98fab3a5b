"""Planted models whose weights differ by up to 1000 to 1, and whose components are alike."""

import numpy as np


def alike(generator, length, rank, congruence):
    """Return unit columns with this cosine between any two."""
    mixing = np.linalg.cholesky(congruence + (1 - congruence) * np.eye(rank)).T
    return np.linalg.qr(generator.normal(size=(length, rank)))[0] @ mixing


def _draw(seed):
    generator = np.random.default_rng(seed)
    rank, ratio, congruence = generator.integers(3, 7), [10, 100, 1000][seed % 3], seed % 5 / 5
    return generator, rank, np.geomspace(1, 1 / ratio, rank), congruence


def _noise(generator, X, weights):
    """Its norm is a tenth of the weakest component's."""
    return 0.1 * weights[-1] / weights[0] * X.std() * generator.normal(size=X.shape)


def hard_cp(seed):
    """Return a tensor and its factors."""
    generator, rank, weights, congruence = _draw(seed)
    factors = [alike(generator, n, rank, congruence) for n in generator.integers(12, 35, 3)]
    X = np.einsum("r,ir,jr,kr->ijk", weights, *factors)
    return X + _noise(generator, X, weights), factors


def hard_counts(seed):
    """Return counts and their factors. The weakest component has 1,000 events."""
    generator, rank, weights, congruence = _draw(seed)
    factors = []
    for n in generator.integers(20, 50, 3):
        own = generator.dirichlet(np.full(n, 0.2), rank + 1).T
        share = congruence**0.5 / (congruence**0.5 + (1 - congruence) ** 0.5)
        factors.append(0.8 * share * own[:, :1] + (1 - 0.8 * share) * own[:, 1:])
    rates = np.einsum("r,ir,jr,kr->ijk", 1000 * weights / weights[-1], *factors)
    return generator.poisson(rates).astype(float), factors


def hard_slices(seed):
    """Return PARAFAC2's slices, and the factors of the slices, H and the shared mode."""
    generator, rank, weights, congruence = _draw(seed)
    C = generator.uniform(0.2, 1, (generator.integers(12, 25), rank)) * weights
    H, V = (alike(generator, n, rank, congruence) for n in (rank, generator.integers(15, 40)))
    slices = [alike(generator, generator.integers(15, 40), rank, 0) @ (H * c) @ V.T for c in C]
    return [X + _noise(generator, X, weights) for X in slices], [C, H, V]


def signed_slices(seed, low=-1, congruence=0.5, noise=0):
    """Return PARAFAC2's slices at rank 3, with weights from ``low`` to 1."""
    generator = np.random.default_rng(seed)
    C, V = generator.uniform(low, 1, (20, 3)), generator.normal(size=(12, 3))
    H = alike(generator, 3, 3, congruence)
    slices = [alike(generator, generator.integers(8, 20), 3, 0) @ (H * c) @ V.T for c in C]
    return [X + noise * X.std() * generator.normal(size=X.shape) for X in slices]


def stars(seed, shape=(600, 400), n_ratings=24_000, rank=3):
    """Return cells of very uneven rows and their ratings, and what those would be without noise."""
    generator = np.random.default_rng(seed)
    odds = [generator.lognormal(0, 1, n) for n in shape]
    cells = np.array([generator.choice(len(p), n_ratings, p=p / p.sum()) for p in odds])
    cells = generator.permutation(np.unique(cells, axis=1), axis=1)
    factors = [generator.normal(*((0, 0.5) if n > 50 else (1, 0.3)), (n, rank)) for n in shape]
    truth = 3.5 + np.prod([f[i] for f, i in zip(factors, cells, strict=True)], axis=0).sum(axis=1)
    truth += sum(generator.normal(0, 0.4, n)[i] for n, i in zip(shape, cells, strict=True))
    return cells, (truth + generator.normal(0, 0.7, len(truth))).round().clip(1, 5), truth


def degenerate(noise):
    """A tensor of rank 3 that two cancelling components can approach without end."""
    (a, x), (b, y), (c, z) = (alike(np.random.default_rng(n), n, 2, 0).T for n in (9, 8, 7))
    X = sum(np.einsum("i,j,k", *vectors) for vectors in [(x, b, c), (a, y, c), (a, b, z)])
    return X + noise * np.random.default_rng(0).normal(size=X.shape)
