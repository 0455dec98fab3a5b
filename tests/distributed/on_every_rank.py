"""Checks that run inside one job, since starting TensorFlow is slow: python -m ... backend"""

import gc
import sys
import tempfile
import threading
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_decentral import CPDecomposition, Shard, SparseTensor, TuckerDecomposition
from sklearn_decentral.backends import BackendError, get_backend
from sklearn_decentral.backends.testing import check_backend
from sklearn_decentral.decomposition.data import _held_tensor as _source

from ..callbacks import AtSweep
from ..decomposition import on_every_rank as decompositions
from ..decomposition.constrained import on_every_rank as constrained
from ..embedding import on_every_rank as embedding
from ..preprocessing import on_every_rank as pooling
from ..sgd.linear import linear_on_every_rank as linear
from ..sgd.neural.keras_on_every_rank import keras_gives_the_serial_model
from ..tensors import assert_same_model, planted, random_dense, to_sparse, uneven_part
from ..test_examples import run_example, write_events
from . import checkpoints

DENSE = random_dense((13, 17, 6), density=0.4)


def cp(backend="serial", **settings):
    settings = {"n_components": 3, "tol": 0, "max_iter": 8, "random_state": 0} | settings
    return CPDecomposition(backend=backend, **settings)


def whole_data_gives_the_serial_model(backend):
    for X in (DENSE, to_sparse(DENSE), to_sparse(DENSE[..., 0].T), DENSE[:2] * 1e200):
        assert_same_model(cp(backend).fit(X), cp().fit(X))
    X = planted((9, 8, 7), 3)
    assert_same_model(cp(backend, tol=1e-3, n_init=1).fit(X), cp(tol=1e-3).fit(X))
    warm = [cp(b, warm_start=True, max_iter=2).fit(DENSE).fit(DENSE) for b in (backend, "serial")]
    assert_same_model(*warm)
    init = warm[1].to_tensorly()
    assert_same_model(cp(backend, init=init).fit(DENSE), cp(init=init).fit(DENSE))


def dense_shards_give_the_serial_model(backend):
    rows, expected = uneven_part(len(DENSE), backend), cp().fit(DENSE)
    model = cp(backend)
    loadings = model.fit_transform(Shard(DENSE[rows]))
    assert_same_model(model, expected)
    np.testing.assert_allclose(loadings.data, expected.transform(DENSE)[rows], atol=1e-8)
    assert model.inverse_transform(loadings).data.shape == DENSE[rows].shape


def sparse_shards_give_the_serial_model(backend):
    # Every entry comes in two halves, which mostly fall to different ranks.
    coords = np.tile(np.nonzero(DENSE), 2)
    coords = coords[:, np.random.default_rng(0).permutation(coords.shape[1])]
    coords = coords[:, uneven_part(coords.shape[1], backend)]
    halves, expected = DENSE[tuple(coords)] / 2, cp().fit(DENSE)
    for part in (
        SparseTensor(coords, halves),
        scipy.sparse.coo_array((halves, tuple(coords)), DENSE.shape),
        to_sparse(DENSE)[backend.rank :: backend.size],
    ):
        assert_same_model(cp(backend).fit(Shard(part)), expected)


def large_shards_move_in_rounds(backend):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_source, "_ENTRIES_A_ROUND", 20)
        sparse_shards_give_the_serial_model(backend)


def large_messages_go_in_parts(backend):
    transport, rank, last = backend._connection().transport, backend.rank, backend.size - 1
    sizes, allreduce, exchange_round = [0], transport.allreduce, transport.exchange_round

    def measured_allreduce(array):
        sizes.append(array.nbytes)
        return allreduce(array)

    def measured_round(outgoing, incoming, has_more):
        sizes.extend([*map(len, outgoing.values()), *incoming.values()])
        return exchange_round(outgoing, incoming, has_more)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transport, "part_bytes", 101)
        patch.setattr(transport, "allreduce", measured_allreduce)
        patch.setattr(transport, "exchange_round", measured_round)
        data = np.arange(40.0)
        np.testing.assert_equal(backend.allreduce(data), data * backend.size)
        np.testing.assert_equal(backend.broadcast(data + rank, last), data + last)
        np.testing.assert_equal(backend.allgather(data[rank:])[last], data[last:])
        for n_bytes in (100, 101, 102, 303):  # The ranks between need no round of their own.
            message = np.arange(n_bytes).astype(np.uint8)
            expected = {0: message} if rank == last else {}
            pending = backend.exchange({last: message} if rank == 0 else {}, expected)
            np.testing.assert_equal(pending.result(), expected)
        received = backend.alltoall([data[: 20 * peer] + rank for peer in range(backend.size)])
        np.testing.assert_equal(received, [data[: 20 * rank] + r for r in range(backend.size)])
    assert max(sizes) == (101 if last else 96)


def a_long_modes_factor_stays_at_home(backend):
    X = to_sparse(random_dense((5, 4000, 6), density=0.05))

    def bytes_sent(kind, max_iter):
        before = backend.traffic.bytes_sent
        kind(3, tol=0, max_iter=max_iter, backend=backend, random_state=0).fit(X)
        return backend.traffic.bytes_sent - before

    for kind in (CPDecomposition, TuckerDecomposition):
        assert 0 < bytes_sent(kind, 2) - bytes_sent(kind, 1) < sum(X.shape) * 3 * 8 / 10


def labels_of_shards_are_united(backend):
    day, user, item = np.nonzero(DENSE.transpose(1, 0, 2))
    table = {"user": [f"é{n}" for n in user], "day": day.astype("M8[D]"), "item": 5 * item}
    events, modes = pd.DataFrame(table), list(table)
    expected = cp().fit(SparseTensor.from_dataframe(events, modes))
    part = SparseTensor.from_dataframe(events.iloc[uneven_part(len(events), backend)], modes)
    model = cp(backend).fit(Shard(part))
    assert_same_model(model, expected)
    assert all(model.top_labels(mode) == expected.top_labels(mode) for mode in modes)


def large_ids_stay_distinct(backend):
    ids = np.array([2**62, 2**62 + 1]) if backend.rank == 0 else np.uint64([2**63 + backend.rank])
    part = to_sparse(np.ones((len(ids), 2)), labels=[ids, None])
    expected = [2**62, 2**62 + 1, *range(2**63 + 1, 2**63 + backend.size)]
    assert cp(backend, max_iter=1, init="random").fit(Shard(part)).labels_[0].tolist() == expected


def an_unseeded_fit_is_the_same_on_all_ranks(backend):
    weights = backend.allgather(cp(backend, random_state=None, max_iter=1).fit(DENSE).weights_)
    assert all(np.array_equal(theirs, weights[0]) for theirs in weights)


def searches_and_pipelines_work(backend):
    grid = {"cpdecomposition__n_components": [1, 2]}

    def scores(backend):
        pipeline = make_pipeline(cp(backend, max_iter=2, init="random"), Ridge())
        search = GridSearchCV(pipeline, grid, cv=2, error_score="raise")
        return search.fit(to_sparse(DENSE), DENSE[:, 0].sum(axis=1)).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(backend), scores("serial"), rtol=1e-8)
    rows = uneven_part(len(DENSE), backend)
    ours = make_pipeline(cp(backend), cp(backend, n_components=1)).set_output(transform="pandas")
    expected = make_pipeline(cp(), cp(n_components=1)).fit_transform(DENSE)
    np.testing.assert_allclose(
        ours.fit_transform(Shard(DENSE[rows])).data, expected[rows], atol=1e-8
    )


def one_ranks_callback_stops_all(backend):
    model = cp(backend)
    if backend.rank == backend.size - 1:
        model.set_callbacks(AtSweep(2, lambda: True))
    assert model.fit(DENSE).n_iter_ == 2


def errors_reach_every_rank_and_leave_the_backend_usable(backend):
    odd, own = backend.rank == 1, DENSE[backend.rank :: backend.size]

    def spoiled(value):
        return np.where(own == own.max(), value, own) if odd else own

    failing = cp(backend).set_callbacks(AtSweep(3, lambda: float("boom" if odd else 0)))
    for model, X, message in [
        (cp(backend), Shard(to_sparse(spoiled(np.nan))[:]), "NaN"),
        (cp(backend), Shard(to_sparse(spoiled(np.inf))[:]), "infinity"),
        (cp(backend, n_components=3 + odd), DENSE, "n_components is 3 on rank 0 and 4 on rank 1"),
        (cp(backend, max_iter=-1 if odd else 8), DENSE, "max_iter must be"),
        (cp(backend), DENSE + odd, "different data"),
        (cp(backend), Shard(DENSE), "same data"),
        (cp(backend), Shard(own) if odd else DENSE, "Shard"),
        (cp(backend), Shard(own[:, odd:]), "shape of a sample"),
        (cp(backend), Shard(to_sparse(own) if odd else own), "storage"),
        (cp(backend), Shard(DENSE[:0]), "0 sample"),
        (cp(), Shard(own), "backend is serial"),
        (cp(backend, extrapolate=np.bool_(odd)), DENSE, "extrapolate is False"),
        (cp(backend), Shard(scipy.sparse.csr_array(own[..., 0])), "renumbered"),
        (failing, DENSE, "boom"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X)
    with pytest.raises(ValueError, match="spread over several shards"):
        cp(backend, max_iter=1).fit_transform(Shard(to_sparse(DENSE * (1 + odd))))


def the_events_example_prints_the_same(backend):
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["decompose_events.py", *write_events(Path(folder))]
        printed = run_example(*arguments, "--backend", sys.argv[1])
        assert printed == (run_example(*arguments) if backend.rank == 0 else "")


def joblib_workers_are_refused(backend):
    # Worker processes are slow to start, and the refusal comes before any library is involved.
    for pool in (
        ["threading", "loky"] if sys.argv[1] == "mpi" and backend.size == 2 else ["threading"]
    ):
        with pytest.raises(BackendError, match="joblib worker"):
            joblib.Parallel(2, pool)(joblib.delayed(cp(backend).fit)(DENSE) for _ in range(2))


def many_rounds_leak_nothing(backend):
    process, message = psutil.Process(), np.ones(1000)

    def run(n_rounds):
        for round in range(n_rounds):
            backend.exchange({1 - backend.rank: message}).result()
            if round % 10 == 0:
                backend.allreduce(message)
        gc.collect()
        return threading.active_count(), process.num_threads(), process.memory_info().rss

    before, after = run(500), run(10_000)
    assert after[0] <= before[0]
    assert after[1] <= before[1] + 4  # gRPC sizes its own pools.
    assert after[2] - before[2] < 10_000 * message.nbytes / 10


# A message takes milliseconds over TensorFlow, so not every job runs every check.
IN_EVERY_JOB = [
    check_backend,
    large_messages_go_in_parts,
    whole_data_gives_the_serial_model,
    dense_shards_give_the_serial_model,
    sparse_shards_give_the_serial_model,
    linear.whole_data_gives_the_serial_coefficients,
    embedding.wordrank_gives_the_serial_vectors,
    embedding.many_words_and_subwords_give_the_serial_vectors,
    the_events_example_prints_the_same,
]
ON_EVERY_BACKEND = [
    constrained.constraints_give_the_serial_model,
    labels_of_shards_are_united,
    an_unseeded_fit_is_the_same_on_all_ranks,
    searches_and_pipelines_work,
    one_ranks_callback_stops_all,
    errors_reach_every_rank_and_leave_the_backend_usable,
    *decompositions.CHECKS,
    checkpoints.one_fit_resumes_on_other_processes,
    joblib_workers_are_refused,
]
OVER_MPI = [
    large_ids_stay_distinct,
    large_shards_move_in_rounds,
    a_long_modes_factor_stays_at_home,
    decompositions.further_variants_give_the_serial_model,
    decompositions.default_fits_leap_and_mend_together,
    constrained.further_constraints_give_the_serial_model,
    *pooling.CHECKS,
    decompositions.ratings_give_the_serial_model,
    linear.shards_minimize_the_pooled_objective,
    linear.compression_gives_the_serial_coefficients,
    linear.extreme_rows_keep_their_weight,
    linear.a_sharded_pipeline_works,
    checkpoints.fits_resume_on_other_processes,
    checkpoints.sharded_fits_resume,
    linear.errors_in_training_reach_every_rank,
    embedding.shards_of_counts_add_up,
    embedding.errors_in_text_reach_every_rank,
]


def choose_checks(name, size):
    checks = list(IN_EVERY_JOB)
    if size == 2:
        checks += [*ON_EVERY_BACKEND, many_rounds_leak_nothing]
        checks += [] if name == "mpi" else [keras_gives_the_serial_model]
    if name == "mpi" and size == 3:  # With an empty shard.
        checks += ON_EVERY_BACKEND + OVER_MPI
    return checks


if __name__ == "__main__":
    backend = get_backend(sys.argv[1]).set_params(timeout=120)
    for check in choose_checks(sys.argv[1], backend.size):
        check(backend)
    print(f"passed on rank {backend.rank} of {backend.size}")
