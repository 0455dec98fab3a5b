"""Default fits of random, awkward problems end within 1% of a plain Newton method's optimum."""

import copy

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import softmax

from sklearn_decentral import DPSGDClassifier, DPSGDRegressor

from ..objectives import loss_and_slopes, objective

LOSSES = ["log_loss", "squared_hinge", "squared_error", "huber", "log_loss", "hinge"]


def draw_problem(seed):
    """Return a model, and X, y and weights with any mix of scales, offsets, outliers and zeros."""
    random = np.random.default_rng(seed)
    n_rows, n_features = random.choice([60, 500, 4000]), random.choice([3, 12, 40])
    shape, loss = (n_rows, n_features), LOSSES[seed % len(LOSSES)]
    X = random.standard_t(random.choice([1.5, 4, 100]), shape)
    X += random.choice([0, 3]) * random.normal(size=(n_rows, 1))
    X *= random.random(shape) < random.choice([1, 0.3, 0.05])
    signal = X @ random.normal(size=(n_features, 3)) * random.choice([0.3, 2]) / n_features**0.5
    if loss in ("squared_error", "huber"):
        y = signal[:, 0] + random.standard_t(random.choice([1.5, 100]), n_rows)
        y[: random.choice([0, 0, 3])] = 99999
        model, y = (
            DPSGDRegressor(loss),
            (y + random.choice([0, 1e4])) * 10.0 ** random.integers(-3, 6),
        )
    else:
        scores = (signal + random.gumbel(size=signal.shape))[:, : random.choice([2, 3])]
        model, y = DPSGDClassifier(loss), scores.argmax(axis=1)
    n_spoilt = random.choice([0, 0, 1, 8])
    spoilt = random.integers(n_rows, size=n_spoilt), random.integers(n_features, size=n_spoilt)
    X[spoilt] = random.choice([999, -99999, 1e9])
    X += (random.random(n_features) < 0.2) * random.choice([0, 100, 1e6])
    X *= 10 ** (random.choice([0, 3]) * random.uniform(-1, 1, n_features))
    weights = random.lognormal(0, random.choice([0, 1.5]), n_rows)
    weights *= random.random(n_rows) >= random.choice([0, 0.3])
    return model.set_params(alpha=random.choice([1e-4, 1e-2]), random_state=seed), X, y, weights


def newton(model, X, y, weights):
    """Return a copy of the model that minimizes its objective, by exact line searches from 0."""
    centre, n_outputs = np.median(X, axis=0), len(model.intercept_)
    rows, weights = np.column_stack([X - centre, np.ones(len(X))]), weights[:, None] / len(X)
    ridge, theta = (
        np.append([model.alpha] * X.shape[1], 0)[:, None],
        np.zeros((len(rows.T), n_outputs)),
    )
    epsilon = getattr(model, "epsilon_", 0)

    def slopes(scores):
        return weights * loss_and_slopes(model.loss, scores, y, epsilon, rounding)[1]

    for rounding in [1, 0.1, 0.01, 1e-3, 1e-4] if model.loss == "hinge" else [0, 0, 0]:
        for _ in range(30):
            scores = rows @ theta
            gradient = rows.T @ slopes(scores) + ridge * theta
            bends = weights[..., None] * _bends(model.loss, scores, y, epsilon, rounding)
            hessian = (rows[:, :, None, None] * bends[:, None]).transpose(1, 2, 3, 0) @ rows
            hessian = hessian.mT.reshape(theta.size, -1) + np.diag(ridge.repeat(n_outputs) + 1e-14)
            sizes = hessian.diagonal() ** 0.5
            cosines = hessian / sizes / sizes[:, None] + 1e-13 * np.eye(theta.size)
            step = -(np.linalg.solve(cosines, gradient.ravel() / sizes) / sizes).reshape(
                theta.shape
            )

            def slope(log_length, scores=scores, step=step, theta=theta, change=rows @ step):
                length = np.exp(log_length)
                of_ridge = np.vdot(ridge * (theta + length * step), step)
                return np.vdot(slopes(scores + length * change), change) + of_ridge

            if not slope(-60) < 0 < slope(30):
                break
            theta = theta + np.exp(scipy.optimize.brentq(slope, -60, 30, xtol=1e-9)) * step
    best = copy.copy(model)
    best.coef_, best.intercept_ = theta[:-1].T, theta[-1] - centre @ theta[:-1]
    return best


def _bends(loss, scores, y, epsilon, rounding):
    identity = np.eye(scores.shape[1])
    if loss == "log_loss":
        p = softmax(scores if len(identity) > 1 else np.hstack([scores, 0 * scores]), axis=1)
        p = p[:, : len(identity), None]
        return p * (identity - p.mT)
    slopes = np.abs(loss_and_slopes(loss, scores, y, epsilon, rounding)[1])
    if loss == "hinge":
        return ((slopes > 0) & (slopes < 1))[..., None] * identity / rounding
    inside = {"huber": slopes < epsilon, "squared_hinge": 2 * (slopes > 0)}
    return inside.get(loss, np.ones_like(slopes))[..., None] * identity


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(48))
def test_within_one_percent(seed):
    model, X, y, weights = draw_problem(seed)
    model.fit(scipy.sparse.csr_array(X) if seed % 5 < 2 else X, y, weights)
    best = newton(model, X, y, weights)
    assert objective(model, X, y, weights) < 1.01 * objective(best, X, y, weights)
