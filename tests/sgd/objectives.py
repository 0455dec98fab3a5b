"""The linear models' objectives in plain NumPy, and their minima by SciPy."""

import numpy as np
import scipy.optimize
import scipy.sparse
from scipy.special import logsumexp, softmax


def loss_and_slopes(loss, scores, y, epsilon=0.1, rounding=0.0):
    """``y`` holds values or class numbers. ``rounding`` smooths the hinge's corner."""
    if loss in ("squared_error", "huber"):
        residuals = scores - y[:, None]
        if loss == "squared_error":
            return residuals[:, 0] ** 2 / 2, residuals
        slopes = residuals.clip(-epsilon, epsilon)
        return (slopes * (residuals - slopes / 2))[:, 0], slopes
    is_class = y[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    if loss == "log_loss" and scores.shape[1] > 1:
        return logsumexp(scores, axis=1) - scores[is_class], softmax(scores, axis=1) - is_class
    signs = 2 * is_class - 1
    if loss == "log_loss":
        return np.logaddexp(0, -signs * scores)[:, 0], scipy.special.expit(scores) - is_class
    shortfalls = np.maximum(1 - signs * scores, 0)
    if loss == "squared_hinge":
        return (shortfalls**2).sum(axis=1), -2 * signs * shortfalls
    slopes = np.minimum(shortfalls / rounding, 1) if rounding else shortfalls > 0
    return (slopes * (shortfalls - slopes * rounding / 2)).sum(axis=1), -signs * slopes


def _encode(model, y):
    return np.searchsorted(model.classes_, y) if hasattr(model, "classes_") else y


def objective(model, X, y, weights=1):
    coef = np.atleast_2d(model.coef_).astype(float)
    scores = X @ coef.T + model.intercept_
    losses, _ = loss_and_slopes(
        model.loss, scores, _encode(model, y), getattr(model, "epsilon_", 0)
    )
    share = {"l2": 0, "l1": 1, "elasticnet": model.l1_ratio}[model.penalty]
    penalty = share * np.abs(coef).sum() + (1 - share) * (coef**2).sum() / 2
    return np.mean(weights * losses) + model.alpha * penalty


def lowest_objective(model, X, y, weights=1):
    """Minimize a model's L2 objective by L-BFGS on whitened features."""
    X = X.toarray() if scipy.sparse.issparse(X) else X.astype(float)
    penalized = np.ones(X.shape[1])
    if model.fit_intercept:
        X, penalized = (
            np.column_stack([X - X.mean(axis=0), np.ones(len(X))]),
            np.append(penalized, 0),
        )
    hessian = X.T @ X / len(X) + 30 * model.alpha * np.diag(penalized)
    whitening = np.linalg.inv(np.linalg.cholesky(hessian)).T
    white, y, weights = X @ whitening, _encode(model, y), weights * np.ones(len(X)) / len(X)

    def value_and_gradient(flat):
        theta = flat.reshape(X.shape[1], -1)
        coef = penalized[:, None] * (whitening @ theta)
        losses, slopes = loss_and_slopes(
            model.loss, white @ theta, y, getattr(model, "epsilon_", 0), 1e-3
        )
        gradient = white.T @ (weights[:, None] * slopes) + model.alpha * whitening.T @ coef
        return weights @ losses + model.alpha * (coef**2).sum() / 2, gradient.ravel()

    start = np.zeros(X.shape[1] * len(model.intercept_))
    options = {"ftol": 1e-10, "gtol": 1e-9, "maxcor": 30}
    return scipy.optimize.minimize(
        value_and_gradient, start, (), "L-BFGS-B", True, options=options
    ).fun


def gap(model, X, y, weights=1):
    return objective(model, X, y, weights) / lowest_objective(model, X, y, weights) - 1


def awkward_classes(n_rows=1500, n_classes=3, seed=0):
    """Correlated features of very different scales and means, with rows sorted by class."""
    generator = np.random.default_rng(seed)
    y = np.sort(generator.integers(n_classes, size=n_rows))
    X = generator.normal(size=(n_rows, 8)) + 0.6 * generator.normal(size=(n_classes, 8))[y]
    X = (X + 2 * X[:, :1] + 5) * np.logspace(-1, 4, 8)
    return np.column_stack([X, generator.random((n_rows, 3)) < [0.3, 0.02, 0.002]]), y


def awkward_values(n_rows=1500, seed=0):
    X, y = awkward_classes(n_rows, seed=seed)
    noise = np.random.default_rng(seed).standard_t(3, n_rows)
    return X, 1000 + 50 * (y + X[:, 2] / X[:, 2].std() + noise)


def with_extremes(flaw, size, n_features=20):
    """Mostly zeros, with 5 rows, 8 cells or a 20th of a feature spoilt after y was drawn."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1000, n_features)) * (generator.random((1000, n_features)) < 0.4)
    y = X[:, :10] @ generator.normal(size=10) + generator.logistic(size=len(X))
    if flaw == "rows":
        X[:5] *= size
    elif flaw == "cells":
        X[np.arange(8), generator.integers(6, size=8)] = size
    else:
        X[::20, 2] = size
    return X, y
