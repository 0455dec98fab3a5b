import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from sklearn_decentral import CPDecomposition
from sklearn_decentral.compute import _threads
from sklearn_decentral.compute._cgroups import count_shared_cores
from sklearn_decentral.compute._threads import count_threads, run_all, single_threaded_blas

from ..tensors import assert_same_model, random_dense, to_sparse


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
    assert count_threads(None) == min(joblib.cpu_count(), count_shared_cores())
    assert count_threads(None, ranks_on_host=os.cpu_count() + 1) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_threads(None) == 1
    assert count_threads(3) == 3


def blas_threads():
    return {found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"}


def test_blas_belongs_to_no_thread_after_a_fit():
    def limit_to(n_threads):
        with threadpool_limits(n_threads, "blas"):
            return blas_threads()

    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
        fit_on_two_threads()
        assert other.submit(limit_to, 3).result() == {3}
        first, last = single_threaded_blas(), single_threaded_blas()
        first.__enter__()
        other.submit(last.__enter__).result()
        first.__exit__(None, None, None)
        assert other.submit(blas_threads).result() == {1}
        other.submit(last.__exit__, None, None, None).result()
        assert blas_threads() == before
        assert limit_to(3) == {3}


def test_a_fit_leaves_the_callers_limit_in_place():
    with threadpool_limits(3, "blas"):
        fit_on_two_threads()
        assert blas_threads() == {3}


def test_each_task_runs_once():
    seen = []
    assert run_all(lambda n: seen.append(n) or -n, range(50_000), 8) == [*range(0, -50_000, -1)]
    assert sorted(seen) == [*range(50_000)]


def test_an_error_on_a_pool_thread_reaches_the_caller():
    both_started = threading.Barrier(2)

    def fail_off_the_main_thread(_):
        both_started.wait(60)
        if threading.current_thread() is not threading.main_thread():
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        run_all(fail_off_the_main_thread, range(2), 2)


V1_QUOTA = {"job/cpu.cfs_quota_us": 800_000, "job/cpu.cfs_period_us": 100_000}
V1_NO_QUOTA = {"job/step/cpu.cfs_quota_us": -1, "job/step/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("group", "root", "kind", "files"),
    [
        ("0:", "/", "cgroup2 none rw", {"job/cpu.max": "750 100", "job/step/cpu.max": "max 100"}),
        ("0:", "/job", "cgroup2 none rw", {"cpu.max": "1600 100", "step/cpu.max": "800 100"}),
        ("3:cpu,cpuacct", "/", "cgroup none rw,cpu,cpuacct", V1_QUOTA | V1_NO_QUOTA),
        ("3:cpuset", "/", "cgroup none rw,cpuset", {"job/step/cpuset.cpus": "0-3,9,20-22"}),
    ],
)
def test_ranks_divide_their_groups_cores(tmp_path, monkeypatch, group, root, kind, files):
    (tmp_path / "cgroup").write_text(f"{group}:/job/step\n")
    (tmp_path / "mountinfo").write_text(f"37 36 0:33 {root} {tmp_path} rw - {kind}\n")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(_threads, "_count_cores", lambda _: (64, count_shared_cores(tmp_path)))
    assert [count_threads(None, n_ranks) for n_ranks in (1, 4, 16)] == [8, 2, 1]
