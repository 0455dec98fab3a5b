"""Seeded benchmark problems. Sparse coordinates come in random order and may repeat."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

SPARSE = {
    "G1": ((1000, 1000, 1000), 1_000_000),
    "G2": ((2000, 2000, 2000), 8_000_000),
    "Enron-shaped": ((197, 69157, 357), 1_770_000),
    "Order 4": ((500, 400, 300, 200), 1_000_000),
    "Order 5": ((300, 250, 200, 150, 100), 1_000_000),
    "Short": ((4000, 365, 100), 300_000),
    "Graph": ((14000, 240, 14000), 270_000),
    "Long": ((365, 300_000, 60_000), 10_000_000),
}
_SKEWED = "Enron-shaped", "Short", "Graph", "Long"


def sparse_problem(name):
    """Return coordinates, values and shape."""
    shape, nnz = SPARSE[name]
    generator = np.random.default_rng(0)

    def draw(length):
        if name not in _SKEWED:
            return generator.integers(length, size=nnz)
        odds = 1 / np.arange(1, length + 1)
        return generator.permutation(length)[generator.choice(length, nnz, p=odds / odds.sum())]

    return np.array([draw(length) for length in shape]), generator.random(nnz), shape


def dense_problem(shape=(200, 200, 200), rank=16):
    """Return a tensor of the given rank plus 10% noise."""
    generator = np.random.default_rng(0)
    first, *others = (generator.standard_normal((length, rank)) for length in shape)
    for factor in others:
        first = first[..., None, :] * factor
    X = first.sum(axis=-1)
    return X + 0.1 * X.std() * generator.standard_normal(shape)


def real_dense_problems():
    """Return real tensors with their ranks."""
    import tensorly
    from sklearn.datasets import load_digits

    problems = {
        "COVID-19": (tensorly.datasets.load_covid19_serology().tensor, 6),
        "Digits": (load_digits().images, 10),
        "Indian Pines": (tensorly.datasets.load_indian_pines().tensor, 8),
    }
    if "SKLEARN_DECENTRAL_DATA" in os.environ:
        (amino_acids, *_) = np.load(_real("amino_acids.npz")).values()
        problems["Amino acids"] = (amino_acids, 3)
    return {name: (np.ascontiguousarray(X, float), rank) for name, (X, rank) in problems.items()}


def _real(name):
    return Path(os.environ["SKLEARN_DECENTRAL_DATA"], "tensors", name)


def real_events(name):
    """Return coordinates, values and shape of a table's first three columns: log(1 + count)."""
    table = pd.read_csv(_real(name))
    counts = table.groupby(list(table)[:3]).size()
    return np.array(counts.index.codes), np.log1p(counts.to_numpy()), counts.index.levshape


def bike_slices():
    """Return each city's trips, by station and hour."""
    return [X.astype(float) for X in np.load(_real("bike_sharing.npz")).values()]


SLICES = {"T2": ((4000, 2000), 80_000), "T3": ((400, 200, 300), 30_000)}


def sparse_slices(name):
    """Return coordinates, values and shape for each of ten slices."""
    (shape, nnz), generator = SLICES[name], np.random.default_rng(0)
    return [
        (np.array([generator.integers(n, size=nnz) for n in shape]), generator.random(nnz), shape)
        for _ in range(10)
    ]


def ragged_slices(n_slices=100, heights=(100, 500), width=200, rank=10):
    """Return dense slices of the given rank plus 10% noise."""
    generator = np.random.default_rng(0)
    shared, slices = generator.standard_normal((width, rank)), []
    for height in generator.integers(*heights, size=n_slices):
        rows = np.linalg.qr(generator.standard_normal((height, rank)))[0]
        X = rows * generator.uniform(0.5, 2, rank) @ shared.T
        slices.append(X + 0.1 * X.std() * generator.standard_normal(X.shape))
    return slices


def planted_counts(shape, rank, n_events):
    """Return coordinates, values and shape of events drawn from a nonnegative model."""
    generator = np.random.default_rng(0)
    sizes = generator.multinomial(n_events, generator.dirichlet(np.full(rank, 3)))
    coords = [
        np.concatenate(
            [generator.choice(n, size, p=generator.dirichlet([0.1] * n)) for size in sizes]
        )
        for n in shape
    ]
    return np.array(coords), np.ones(n_events), shape


def zipf_documents(n_documents, n_words, length=50):
    """Return lists of tokens. Each document favours the words of one of 20 topics."""
    generator = np.random.default_rng(0)
    ranks = (n_words ** generator.random((n_documents, length))).astype(int)
    topics = generator.integers(20, size=(n_documents, 1))
    ranks = np.where(
        (ranks > 20) & (generator.random(ranks.shape) < 0.5), ranks // 20 * 20 + topics, ranks
    )
    return np.char.add("w", ranks.astype(str)).tolist()
