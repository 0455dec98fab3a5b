"""Classification problems, and the regularised log loss that every contender minimises."""

import gzip
import os
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale


def dense():
    generator = np.random.default_rng(0)
    X = generator.standard_normal((500_000, 100))
    return X, generator.random(len(X)) < expit(X @ generator.normal(0, 0.3, 100)), 1e-4


def sparse(n_rows=500_000, n_features=50_000, per_row=70):
    """Like tf-idf: columns are drawn with probability 1/rank, and rows have unit length."""
    generator = np.random.default_rng(0)
    columns = (n_features ** generator.random(n_rows * per_row)).astype(np.int32) - 1
    starts = np.arange(0, len(columns) + 1, per_row, dtype=np.int32)
    values = generator.random(len(columns)) * np.log(columns + 2)
    X = scipy.sparse.csr_array((values, columns, starts), (n_rows, n_features))
    X.sum_duplicates()
    X.data /= np.repeat(np.sqrt(X.power(2).sum(axis=1)), np.diff(X.indptr))
    return X, generator.random(n_rows) < expit(X @ generator.normal(0, 3, n_features)), 1e-5


def wide():
    return sparse(100_000, 1_000_000)


def table():
    """Skewed and correlated numbers beside one-hot categories, some rare, all standardized."""
    generator, n_rows = np.random.default_rng(3), 300_000
    codes = [(size, generator.zipf(1.8, n_rows).clip(max=size) - 1) for size in (4, 12, 30)]
    numbers = generator.normal(size=(n_rows, 8)) @ generator.normal(size=(8, 8))
    columns = [numbers, generator.lognormal(size=(n_rows, 6))]
    X = scale(np.hstack(columns + [np.eye(size)[code] for size, code in codes]))
    return X, X @ generator.normal(0, 0.3, X.shape[1]) + generator.logistic(size=n_rows) > 1, 1e-4


def breast_cancer():
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X), y, 1e-4


def digits():
    return *load_digits(return_X_y=True), 1e-4


def fashion_mnist():
    """Needs Debian's dataset-fashion-mnist."""

    def read(name, offset):
        path = Path("/usr/share/datasets/fashion-mnist", f"train-{name}-ubyte.gz")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 784) / 255, read("labels-idx1", 8), 1e-4


def _table(name, **options):
    return pd.read_csv(
        Path(os.environ["SKLEARN_DECENTRAL_DATA"], "classification", name), **options
    )


def adult():
    """One-hot categories, and numbers as they are."""
    table = _table("adult_train.csv.gz", header=None)
    return pd.get_dummies(table.iloc[:, :-1]).to_numpy(float), table.iloc[:, -1].to_numpy(str), 1e-4


def adult_scaled():
    X, y, alpha = adult()
    return scale(X), y, alpha


def banking77():
    table = _table("banking77_train.csv.gz")
    return TfidfVectorizer().fit_transform(table.iloc[:, 0]), table.iloc[:, 1].to_numpy(str), 1e-4


def objective(model, X, y, alpha):
    return log_loss(y, model.predict_proba(X)) + alpha / 2 * (model.coef_**2).sum()


def classes(n_rows, n_features, n_classes, per_row=None, dtype=float):
    """Return correlated features, or sparse ones with ``per_row`` entries, and noisy classes."""
    if per_row:
        return sparse(n_rows, n_features, per_row)[:2]
    generator = np.random.default_rng(7)
    mixing = np.eye(n_features) + generator.normal(0, 0.5 / n_features**0.5, [n_features] * 2)
    X = generator.standard_normal((n_rows, n_features)) @ mixing
    scores = X @ generator.normal(0, 2 / n_features**0.5, (n_features, n_classes))
    return X.astype(dtype), (scores + generator.gumbel(size=scores.shape)).argmax(axis=1)
