"""Small tensors, and a reconstruction that shares no code with the package."""

import numpy as np
import tensorly

from sklearn_decentral import SparseTensor


def random_dense(shape, density=1.0, seed=0):
    generator = np.random.default_rng(seed)
    return generator.normal(size=shape) * (generator.random(shape) < density)


def random_factors(shape, rank, seed=1):
    generator = np.random.default_rng(seed)
    return [generator.normal(size=(length, rank)) for length in shape]


def planted(shape, rank, noise=0.0, seed=1):
    X = tensorly.cp_to_tensor((None, random_factors(shape, rank, seed)))
    return X + noise * X.std() * random_dense(shape, seed=seed)


def planted_nonnegative(shape, rank, seed=1):
    """Return the tensor, and its factors, of which a third is zeros."""
    factors = [np.maximum(factor + 0.4, 0) for factor in random_factors(shape, rank, seed)]
    return tensorly.cp_to_tensor((None, factors)), factors


def hide(dense, share, seed=2):
    return np.where(np.random.default_rng(seed).random(dense.shape) < share, np.nan, dense)


def all_entries(model, shape):
    return model.predict_entries(np.indices(shape).reshape(len(shape), -1)).reshape(shape)


def distance(model, truth):
    return np.linalg.norm(model - truth) / np.linalg.norm(truth)


def to_sparse(dense, **keywords):
    coords = np.nonzero(dense)
    return SparseTensor(coords, dense[coords], dense.shape, **keywords)


def rebuild(model):
    factors = [factor.astype(float) for factor in model.factors_]
    return tensorly.cp_to_tensor((model.weights_.astype(float), factors))


def true_error(model, dense):
    scale = np.abs(dense).max()
    return np.linalg.norm((dense - rebuild(model)) / scale) / np.linalg.norm(dense / scale)


def assert_same_model(model, expected, tolerance=1e-8):
    assert model.n_iter_ == expected.n_iter_
    assert abs(model.relative_error_ - expected.relative_error_) < tolerance
    if hasattr(model, "core_"):
        np.testing.assert_allclose(model.core_, expected.core_, rtol=0, atol=10 * tolerance)
    elif hasattr(model, "R_"):
        np.testing.assert_allclose(model.R_, expected.R_, rtol=0, atol=tolerance)
    elif hasattr(model, "relations_"):
        np.testing.assert_allclose(model.relations_, expected.relations_, atol=10 * tolerance)
    else:
        np.testing.assert_allclose(model.weights_, expected.weights_, rtol=tolerance)
    for ours, theirs in zip(model.factors_, expected.factors_, strict=True):
        assert ours.shape == theirs.shape
        assert abs(ours - theirs).max() < tolerance


def uneven_part(length, backend):
    """Consecutive parts of growing length; with three ranks or more, rank 1's is empty."""
    weights = np.array([2, 0 if backend.size > 2 else 3, 4, 5][: backend.size])
    ends = length * np.cumsum([0, *weights]) // weights.sum()
    return slice(ends[backend.rank], ends[backend.rank + 1])
