"""The default model of listed cells: an offset, biases, and a penalty that the data chooses."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorly
from numpy.testing import assert_allclose

from sklearn_decentral import CPDecomposition, SparseTensor

from ...tensors import random_factors
from ..hard_problems import stars


def recommender(rank=5, **settings):
    return CPDecomposition(rank, unlisted="missing", random_state=0, **settings)


def rmse(predicted, values):
    return np.sqrt(np.mean((predicted - values) ** 2))


def biased_als(cells, values, shape, rank, ridge):
    """Textbook biased matrix factorization. Returns the whole matrix."""
    rows = [0.1 * np.random.default_rng(n).normal(size=(n, rank + 1)) for n in shape]
    for mode in [0, 1] * 10:
        other = rows[1 - mode][cells[1 - mode]]
        design, target = (
            np.column_stack([other[:, :-1], np.ones(len(other))]),
            values - values.mean() - other[:, -1],
        )
        grams = np.tile(np.diag([ridge] * rank + [3.0]), (shape[mode], 1, 1))
        products = np.zeros((shape[mode], rank + 1, 1))
        np.add.at(grams, cells[mode], design[:, :, None] * design[:, None])
        np.add.at(products, cells[mode], (design * target[:, None])[..., None])
        rows[mode] = np.linalg.solve(grams, products)[..., 0]
    return rows[0][:, :-1] @ rows[1][:, :-1].T + rows[0][:, -1:] + rows[1][:, -1] + values.mean()


@pytest.mark.parametrize(("rank", "dtype"), [(3, float), (8, np.float32), (50, float)])
def test_as_good_as_a_tuned_biased_factorization(rank, dtype):
    cells, values, _ = stars(rank)
    (test, train), (held, seen) = np.hsplit(cells, [4000]), np.split(values, [4000])
    model = recommender(rank).fit(SparseTensor(train, seen.astype(dtype), (600, 400)))
    tuned = min(
        rmse(biased_als(train, seen, (600, 400), 3, ridge)[*test], held) for ridge in (2, 4, 8, 16)
    )
    assert rmse(model.predict_entries(test), held) < 1.003 * tuned
    assert model.factors_[0].shape == (600, rank)
    assert model.predict_entries(test).dtype == dtype


@pytest.mark.parametrize("settings", [{}, {"nonnegative": True}])
def test_ratings_in_contexts(settings):
    cells, values, truth = stars(0, (300, 200, 6), 40_000)
    model = recommender(**settings).fit(SparseTensor(cells[:, 4000:], values[4000:], (300, 200, 6)))
    means = model.offset_ + sum(b[i] for b, i in zip(model.biases_, cells[:, :4000], strict=True))
    assert rmse(model.predict_entries(cells[:, :4000]), truth[:4000]) < 0.85 * rmse(
        means, truth[:4000]
    )
    assert all(f.min() >= 0 for f in model.factors_) == bool(settings)


@pytest.mark.parametrize("scale", [1, 1e150, 1e-150])
def test_all_views_of_the_model_agree(scale):
    cells, values, _ = stars(1, (80, 60), 2500, 2)
    X = SparseTensor(cells, values * scale, (80, 60))
    model = pickle.loads(pickle.dumps(recommender(3).fit(X)))
    predicted, loadings = model.predict_entries(X) / scale, model.transform(X)
    whole = tensorly.cp_to_tensor(model.to_tensorly()) / scale
    assert_allclose(predicted, whole[*X.coords])
    assert model.relative_error_ == pytest.approx(
        rmse(predicted, X.values / scale) / rmse(values, 0)
    )
    assert model.score(X) == pytest.approx(1 - model.relative_error_**2, abs=1e-3)
    rebuilt = model.inverse_transform(loadings) + model.biases_[0][:, None]
    assert_allclose(rebuilt / scale, whole, atol=0.1)
    assert_allclose(
        model.transform(np.where(X.toarray(), X.toarray(), np.nan)), loadings, atol=1e-9 * scale
    )


def test_users_and_items_without_ratings():
    (users, items), values, _ = stars(2, (80, 60), 2500)
    table = pd.DataFrame({"user": users.astype(str), "item": items.astype(str), "stars": values})
    model = recommender().fit(SparseTensor.from_dataframe(table, ["user", "item"], "stars"))
    user, item = (labels[0] for labels in model.labels_)
    found = model.predict_entries({"user": ["new", user, "new"], "item": [item, "new", "new"]})
    assert_allclose(found - model.offset_, [model.biases_[1][0], model.biases_[0][0], 0])
    model.fit(SparseTensor([users, items], values, (81, 60)))
    assert_allclose(model.predict_entries([[80], [0]]), model.offset_ + model.biases_[1][0])


@pytest.mark.parametrize("shape", [(60, 50), (25, 20, 15)])
@pytest.mark.parametrize("shift", [0, 2])
def test_completion_without_noise_is_exact(shape, shift):
    X = tensorly.cp_to_tensor((None, [f + shift for f in random_factors(shape, 3)]))
    cells = np.nonzero(np.random.default_rng(0).random(shape) < 0.35)
    model = recommender(3).fit(SparseTensor(cells, X[cells], shape))
    assert rmse(tensorly.cp_to_tensor(model.to_tensorly()), X) < 1e-4 * X.std()


def test_a_warm_start_goes_on_from_the_last_fit():
    cells, values, _ = stars(3)
    X = SparseTensor(cells, values, (600, 400))
    model = recommender(3).fit(X)
    before = model.factors_[1]
    after = model.set_params(warm_start=True, random_state=1, tol=0, max_iter=2).fit(X).factors_[1]
    assert np.abs(before.T @ after).max(axis=0).min() > 0.95


@pytest.mark.parametrize("value", [0, 4])
def test_equal_ratings(value):
    cells = stars(0, (30, 20), 300)[0]
    model = recommender().fit(SparseTensor(cells, np.full(cells.shape[1], value), (30, 20)))
    assert_allclose(model.predict_entries(np.indices((30, 20)).reshape(2, -1)), value, atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 30, 30), (50, 40), (300, 250)])
@pytest.mark.parametrize("lowest", [-2, 1])
def test_completion_of_whole_numbers_is_exact(shape, lowest):
    generator = np.random.default_rng(0)
    X = tensorly.cp_to_tensor((None, [generator.integers(lowest, 4, (n, 3)) * 1.0 for n in shape]))
    cells = np.nonzero(generator.random(shape) < (0.1 if len(shape) > 2 else 0.4))
    model = recommender(3).fit(SparseTensor(cells, X[cells], shape))
    assert rmse(tensorly.cp_to_tensor(model.to_tensorly()), X) < 1e-4 * X.std()


def test_a_sample_without_ratings_gets_the_priors_mean():
    cells, values, _ = stars(2, (80, 60), 2500)
    assert not recommender().fit_transform(SparseTensor(cells, values, (81, 60)))[-1].any()
