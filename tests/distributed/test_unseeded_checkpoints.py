"""Unseeded fits that are alike in all else get a checkpoint each, and find it again."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np

from sklearn_decentral import CPDecomposition

from ..callbacks import AtSweep
from ..launch import ROOT

SCRIPT = """
import os, sys
from joblib import Parallel, delayed
from tests.distributed.test_unseeded_checkpoints import AtSweep, fit
folder = sys.argv[1]
for line in sys.stdin:
    counter = AtSweep(3, lambda: line == "crash\\n" and os._exit(1))
    if line == "workers\\n":
        print(*sorted(Parallel(2)(delayed(fit)(folder) for _ in range(4))), flush=True)
    else:
        print(fit(folder, counter), counter.n_seen, flush=True)
"""


def fit(folder, *callbacks):
    model = CPDecomposition(3, init="random", tol=0, max_iter=5, checkpoint=folder)
    return model.set_callbacks(*callbacks).fit(np.arange(210).reshape(5, 6, 7) % 11).relative_error_


def start(folder):
    command = [sys.executable, "-c", SCRIPT, folder]
    return subprocess.Popen(command, cwd=ROOT, stdin=-1, stdout=-1, text=True, bufsize=1)


def ask(script, order="fit"):
    print(order, file=script.stdin)
    return script.stdout.readline().split()


def test_threads_that_run_at_once(tmp_path):
    barrier = Barrier(3, timeout=60)
    with ThreadPoolExecutor(3) as pool:
        fits = pool.map(lambda _: fit(tmp_path, AtSweep(2, lambda: barrier.wait() < 0)), range(6))
        assert len(set(fits)) == len(list(tmp_path.glob("*.npz"))) == 6


def test_workers_that_end_after_each_fit(tmp_path):
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        pool.map(fit, [tmp_path] * 3, chunksize=1)
    fit(tmp_path)
    assert len(list(tmp_path.glob("*.npz"))) == 4


def test_scripts_side_by_side_differ_and_a_rerun_finds_their_files(tmp_path):
    with start(tmp_path) as script, start(tmp_path) as other:
        in_workers = ask(script, "workers")
        last, n_sweeps = ask(other)
        assert (len({*in_workers, last}), n_sweeps) == (5, "5")
        assert ask(other, "crash") == []
    with start(tmp_path) as script:
        assert ask(script, "workers") == in_workers
        assert ask(script) == [last, "0"]
        assert 0 < int(ask(script)[1]) < 5
