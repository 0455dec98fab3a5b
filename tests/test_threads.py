import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info

from sklearn_decentral import CPDecomposition
from sklearn_decentral._threads import count_threads

from .tensors import assert_same_model, random_dense, to_sparse


def fit_on_two_threads(_=None):
    X = to_sparse(random_dense((100, 90, 80), density=0.3))
    return CPDecomposition(3, tol=0, max_iter=3, n_threads=2, random_state=0).fit(X)


def test_concurrent_fits_agree_and_restore_blas():
    before, expected = threadpool_info(), fit_on_two_threads()
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(fit_on_two_threads, range(8)):
            assert_same_model(model, expected)
    assert threadpool_info() == before


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fit_after_a_fork():
    expected = fit_on_two_threads()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_model(pool.apply_async(fit_on_two_threads).get(60), expected)


def test_fit_under_joblib():
    for model in joblib.Parallel(2)(joblib.delayed(fit_on_two_threads)() for _ in range(2)):
        assert_same_model(model, fit_on_two_threads())


def test_thread_count(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert count_threads(None) == joblib.cpu_count()
    assert count_threads(None, ranks_on_host=os.cpu_count() + 1) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_threads(None) == 1
    assert count_threads(3) == 3
