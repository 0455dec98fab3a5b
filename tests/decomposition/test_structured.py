"""Block terms and PARATUCK2, against planted models."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_decentral import Shard
from sklearn_decentral.backends import get_backend
from sklearn_decentral.decomposition import PARATUCK2, BlockTermDecomposition
from sklearn_decentral.decomposition.block_term._solver import Blocks
from sklearn_decentral.decomposition.tucker._error import expand
from sklearn_decentral.model_selection import select_n_components

from ..distributed.checkpoints import assert_same_fit, interrupt, resume
from ..launch import launch
from ..tensors import assert_same_model, to_sparse, uneven_part

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def planted_terms(shape, ranks, draw):
    terms = [(draw(r), [draw(size) for size in zip(shape, r, strict=True)]) for r in ranks]
    return sum(np.einsum("pqr,ip,jq,kr->ijk", G, *F, optimize=True) for G, F in terms), terms


def planted_slices(shape, ranks, draw):
    (K, M, N), (P, Q) = shape, ranks
    A, B, R, D, E = map(draw, [(M, P), (N, Q), (P, Q), (K, P), (K, Q)])
    return np.einsum("ip,kp,pq,kq,jq->kij", A, D, R, E, B, optimize=True), A, B


NORMAL, TERMS = np.random.default_rng(0).standard_normal, [(2, 2, 1), (2, 2, 2)]
CASES = [
    (BlockTermDecomposition(TERMS, random_state=0), planted_terms((13, 17, 9), TERMS, NORMAL)[0]),
    (PARATUCK2((3, 2), random_state=0), planted_slices((13, 17, 9), (3, 2), NORMAL)[0]),
]
each_model = pytest.mark.parametrize(("model", "X"), CASES, ids=["terms", "paratuck2"])


@parametrize_with_checks([BlockTermDecomposition(), PARATUCK2()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["standard_normal", "random"])
@pytest.mark.parametrize("ranks", [[(2, 2, 1)] * 3, [(1, 3, 3), (1, 2, 2)], [(2, 2, 3)] * 2])
def test_it_finds_the_terms(ranks, kind):
    X, terms = planted_terms((12, 14, 10), ranks, getattr(np.random.default_rng(1), kind))
    found = BlockTermDecomposition(ranks, random_state=0).fit(X).to_terms()
    for _, factors in terms:
        angles = [np.hstack(list(map(subspace_angles, factors, F))).max() for _, F in found]
        assert min(angles) < 1e-4


@pytest.mark.parametrize(
    ("depth", "ranks"),
    [
        (4, [(5, 5, 1)] * 6 + [(3, 3, 1)] * 3),
        (40, [(3, 4, 4)] * 8),
        (40, [(3, 4, 5), (4, 3, 2), (3, 4, 3), (2, 2, 1)] * 3),
    ],
)
def test_algebra_finds_terms_too_many_to_search(depth, ranks):
    X = planted_terms((40, 40, depth), ranks, np.random.default_rng(1).random)[0]
    assert BlockTermDecomposition(ranks, random_state=0).fit(X).relative_error_ < 1e-5


def test_a_damped_step_matches_finite_differences():
    blocks, generator = Blocks([(2, 1, 2, 1), (1, 2, 2, 2)]), np.random.default_rng(0)
    state, residual = blocks.draw((3, 4, 5, 3), generator), generator.normal(size=180)
    cells, columns, scales = expand(*blocks.as_tucker(state)), [], []
    for array in state:
        for index in np.ndindex(array.shape):
            array[index] += 1  # The model is linear in each number.
            columns.append((expand(*blocks.as_tucker(state)) - cells).ravel())
            array[index] -= 1
        scales += [np.square(columns[-array.size :]).sum() / array.size] * array.size
    J = np.transpose(columns)
    expected = np.linalg.solve(J.T @ J + 0.1 * np.diag(scales), residual @ J)
    assert_allclose(np.concatenate(blocks.linearize(state, residual)(0.1), axis=None), expected)


@pytest.mark.parametrize("kind", ["standard_normal", "random"])
def test_it_finds_the_slices_factors(kind):
    X, *true = planted_slices((20, 9, 11), (3, 3), getattr(np.random.default_rng(1), kind))
    for found, factor in zip(PARATUCK2(3, random_state=0).fit(X).factors_[1:], true, strict=True):
        cosines = np.abs(found.T @ factor) / np.linalg.norm(factor, axis=0)
        assert_allclose(cosines.max(axis=0), 1, atol=1e-6)


@each_model
def test_it_answers(model, X):
    model = clone(model).fit(X)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-6)
    assert_allclose(model.predict_entries(np.nonzero(X)), X.ravel(), atol=1e-6)
    assert model.score(to_sparse(X)) == pytest.approx(1)
    assert model.to_frames()[1].shape == model.factors_[1].shape
    assert model.set_params(warm_start=True, max_iter=1).fit(X[:7]).relative_error_ < 1e-6


@each_model
def test_labels(model, X):
    labels = {
        name: [f"{name}{i}" for i in range(n)] for name, n in zip("abc", X.shape, strict=True)
    }
    model = clone(model).fit(labelled := xr.DataArray(X, labels))
    shuffled = labelled[:, :1:-1].transpose("a", "c", "b")
    assert_allclose(model.transform(shuffled), model.transform(labelled), atol=1e-6)
    assert_allclose(model.predict_entries({"a": ["a1"], "b": ["b2"], "c": ["c3"]}), X[1, 2, 3])
    assert model.top_labels("b", 1)[0] == [model.to_frames()["b"].iloc[:, 0].abs().idxmax()]


@each_model
def test_the_rank_search(model, X):
    right = model.n_components
    small = (2, 1) if isinstance(model, PARATUCK2) else [(2, 2, 1)]
    found = select_n_components(model, X, [right, small], n_starts=1)
    assert found.table["n_components"].tolist() == [tuple(small), tuple(right)]
    assert found.best_n_components == tuple(right)


@each_model
@pytest.mark.parametrize("ranks", [0, 1.5, None, [], [(2, 2)], (2, 2, 1), (2, None), [(0, 1, 1)]])
def test_bad_ranks(model, X, ranks):
    with pytest.raises((ValueError, TypeError), match="n_components"):
        clone(model).set_params(n_components=ranks).fit(X)


def test_too_many_terms():
    with pytest.raises(MemoryError, match="Lower n_components"):
        BlockTermDecomposition(10**12).fit(np.ones((2, 2, 2)))


@each_model
def test_missing_cells(model, X):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    model = clone(model).fit(gappy)
    assert_allclose(model.inverse_transform(model.transform(gappy)), X, atol=1e-3)


@each_model
@pytest.mark.parametrize("scale", [1e-150, 1e150, np.float32(1)])
def test_scale_and_precision(model, X, scale):
    X = (X * scale).astype(type(scale))
    model = clone(model).fit(X)
    assert model.relative_error_ < 1e-4
    assert {factor.dtype for factor in model.factors_} == {X.dtype}


def test_float32_with_more_weights_than_the_data_determine():
    X = np.random.default_rng(0).random((1, 4, 4), np.float32)
    sizes = np.linalg.svdvals(X[0])
    model = PARATUCK2((4, 3), random_state=0).fit(X)
    assert model.relative_error_ == pytest.approx(sizes[3] / np.linalg.norm(sizes), abs=1e-4)


@each_model
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_constant_tensors(model, X, value):
    model = clone(model).fit(X := np.full((4, 2, 3), value))
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-5)


@each_model
def test_checkpoints(model, X, tmp_path):
    model = clone(model).set_params(tol=0, max_iter=8)
    interrupt(model, (X,), 3, checkpoint=tmp_path)
    assert_same_fit(resume(model, (X,), checkpoint=tmp_path)[0], clone(model).fit(X))


def test_backends_and_shards():
    assert launch("mpiexec", 3, "-m", __name__).count("passed") == 3


if __name__ == "__main__":
    mpi = get_backend("mpi")
    for model, exact in CASES:
        X = exact + 0.05 * NORMAL(exact.shape)
        expected = clone(model.set_params(tol=0, max_iter=5)).fit(X)
        for data in (X, to_sparse(X), Shard(X[uneven_part(len(X), mpi)])):
            found = clone(model).set_params(backend=mpi).fit(data)
            assert found.relative_error_ == pytest.approx(expected.relative_error_, abs=1e-8)
            for ours, theirs in zip(found.factors_, expected.factors_, strict=True):
                assert_allclose(ours, theirs, atol=1e-8)
        X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
        found = clone(model).set_params(backend=mpi).fit(Shard(X[uneven_part(len(X), mpi)]))
        assert_same_model(found, clone(model).fit(X))
    print("passed")
