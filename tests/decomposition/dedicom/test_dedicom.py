import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linear_sum_assignment

from sklearn_decentral import DEDICOM, SparseTensor

from ...tensors import assert_same_model, distance, random_dense, to_sparse


def rebuild(A, R, D):
    return np.einsum("ir,kr,rs,ks,js->kij", A, D, R, D, A, optimize=True)


def planted(seed, nonnegative):
    generator = np.random.default_rng(seed)
    A, R = generator.normal(size=(20, 3)), generator.normal(size=(3, 3))
    if nonnegative:
        A, R = np.maximum(A, 0), np.abs(R)
    return rebuild(A, R, generator.uniform(0.3, 2, (8, 3))), A / np.linalg.norm(A, axis=0)


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_planted_models_are_recovered(seed, nonnegative):
    X, A = planted(seed, nonnegative)
    model = DEDICOM(3, nonnegative=nonnegative, random_state=seed).fit(to_sparse(X))
    parts = model.loadings_, model.relations_, model.strengths_
    cosines = np.abs(A.T @ model.loadings_)
    assert cosines[linear_sum_assignment(-cosines)].min() > 0.999
    assert distance(rebuild(*parts), X) < 1e-3
    assert not nonnegative or min(part.min() for part in parts) >= 0
    assert_allclose(model.transform(4 * X), 2 * model.strengths_, atol=1e-2)
    assert distance(model.inverse_transform(model.transform(X)), X) < 1e-3


@pytest.mark.parametrize("shape", [(5, 9, 9), (9, 9)])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_dense_and_sparse_agree_and_the_error_is_true(shape, nonnegative):
    X = np.abs(random_dense(shape, density=0.6))
    dense, sparse = (
        DEDICOM(3, nonnegative=nonnegative, tol=0, max_iter=10, random_state=0).fit(given)
        for given in (X, to_sparse(X))
    )
    assert_same_model(sparse, dense, 1e-7)
    cells = rebuild(dense.loadings_, dense.relations_, dense.strengths_).reshape(shape)
    assert dense.relative_error_ == pytest.approx(distance(cells, X))
    assert (np.diff(dense.history_["objective"]) < 1e-9).all()
    assert dense.score(X) >= 1 - dense.relative_error_**2 - 1e-9


def test_senders_and_recipients_are_aligned_by_label():
    X, names = planted(0, True)[0].round(), np.array(list("abcdefghijklmnopqrst"))
    X[:, 3], X[:, :, 7] = 0, 0  # One never writes, and one is never written to.
    week, sender, recipient = np.nonzero(X)
    table = pd.DataFrame(
        {"week": week, "from": names[sender], "to": names[recipient], "n": X[X != 0]}
    )
    mail = SparseTensor.from_dataframe(table, ["week", "from", "to"], "n")
    active = X.any(axis=(0, 1)) | X.any(axis=(0, 2))
    settings = {"tol": 0, "max_iter": 10, "random_state": 0}
    model, expected = (DEDICOM(**settings).fit(x) for x in (mail, X[:, active][:, :, active]))
    assert model.labels_[1].tolist() == model.labels_[2].tolist() == names[active].tolist()
    assert_same_model(model, expected, 1e-7)
    assert_allclose(
        model.transform(mail), expected.transform(X[:, active][:, :, active]), atol=1e-6
    )
    crosstab = table.pivot_table("n", "from", "to", "sum", fill_value=0)
    matrix = X.sum(axis=0)[active][:, active]
    assert_same_model(DEDICOM(**settings).fit(crosstab), DEDICOM(**settings).fit(matrix), 1e-7)


def test_an_empty_diagonal_is_skipped():
    truth, names = planted(0, True)[0], list("abcdefghijklmnopqrst")
    X = np.where(np.eye(20), np.nan, truth)
    model = DEDICOM(3, random_state=0).fit(X)
    assert distance(model.inverse_transform(model.transform(X)), truth) < 1e-3
    table = pd.DataFrame(X[0], names, names).rename_axis(index="from", columns="to")
    model.fit(table)
    assert model.predict_entries({"from": ["b"], "to": ["b"]}) == pytest.approx(
        truth[0, 1, 1], 1e-3
    )
    assert model.score(table) == pytest.approx(1)


def test_a_warm_start_revives_a_slice_that_was_empty():
    X = planted(0, True)[0]
    model = DEDICOM(3, warm_start=True, random_state=0).fit(X * (np.arange(8) != 2)[:, None, None])
    assert model.fit(X).relative_error_ < 1e-3


@pytest.mark.parametrize("scale", [0, 1e-150, 1, 1e150])
@pytest.mark.parametrize("rank", [2, 5])
def test_constant_tensors(scale, rank):
    model = DEDICOM(rank, tol=0, max_iter=10, random_state=0).fit(np.full((2, 3, 3), scale))
    assert model.relative_error_ < 1e-6
    assert_allclose(rebuild(model.loadings_, model.relations_, model.strengths_), scale, 1e-5)


@pytest.mark.parametrize(
    ("X", "message"), [(np.ones((3, 3, 4)), "slices first"), (np.diag([1, np.inf]), "infinity")]
)
def test_bad_input(X, message):
    with pytest.raises(ValueError, match=message):
        DEDICOM().fit(X)
