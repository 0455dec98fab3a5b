"""Two processes against one, bytes a sweep, and the memory of a sharded fit.

python asv_bench/compare_processes.py cp | bytes | memory | wordrank text
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["NO_GCE_CHECK"] = "true"

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from benchmarks.problems import sparse_problem

from sklearn_decentral import (
    CPDecomposition,
    Shard,
    SparseTensor,
    TuckerDecomposition,
    WordRankEmbedding,
)
from sklearn_decentral.backends import get_backend

BIN = Path(sys.executable).parent
LAUNCHERS = {
    "serial": lambda n: [],
    "mpi": lambda n: [BIN / "mpiexec", "-n", str(n)],
    "horovod": lambda n: [BIN / "horovodrun", "-np", str(n), "--network-interface", "lo", "--gloo"],
}
LAUNCHERS["ring"] = LAUNCHERS["horovod"]
PLAIN = {"tol": 0, "init": "random", "random_state": 0}


def seconds(backend, call, *arguments):
    backend.barrier()
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def cp(backend):
    """Milliseconds a sweep on G2."""
    X = SparseTensor(*sparse_problem("G2"))
    short, long = (
        CPDecomposition(16, max_iter=n, extrapolate=False, backend=backend, **PLAIN)
        for n in (2, 32)
    )
    times = [[seconds(backend, model.fit, X) for model in (short, long)] for _ in range(5)]
    return 1e3 * np.diff(np.median(times, axis=0))[0] / 30


def wordrank(backend, text):
    """Seconds from raw text, with 10 epochs."""
    WordRankEmbedding(min_count=1, n_nodes=1).fit(["loads the kernels"])
    return seconds(backend, WordRankEmbedding(max_iter=10, backend=backend).fit, Path(text))


def saving(backend, kind, rank):
    """How many times fewer bytes a sweep sends than the sum of every mode's product would."""
    X, rank, sent = SparseTensor(*sparse_problem("Enron-shaped")), int(rank), []
    for n_sweeps in (1, 2):
        estimator = {"CP": CPDecomposition, "Tucker": TuckerDecomposition}[kind]
        before = backend.traffic.bytes_sent
        estimator(rank, max_iter=n_sweeps, backend=backend, **PLAIN).fit(X)
        sent.append(backend.traffic.bytes_sent - before)
    return sum(X.shape) * rank * 8 / (sent[1] - sent[0])


def memory(backend):
    """The highest peak of a rank in GB. It holds its share of 100M entries as arrays too."""
    generator, shape, nnz = (
        np.random.default_rng(backend.rank),
        (90_000, 20_000, 3000),
        10**8 // backend.size,
    )
    coords = generator.integers(np.array(shape)[:, None], size=(3, nnz), dtype=np.int32)
    values = generator.random(nnz)
    X = SparseTensor(coords, values)
    CPDecomposition(16, max_iter=2, backend=backend, **PLAIN).fit(Shard(X))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return np.max(backend.allgather(np.array([peak])))


def measure(name, n_processes, *arguments):
    command = [*LAUNCHERS[name](n_processes), sys.executable, __file__, "--rank", name, *arguments]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return float(output.partition("result")[2].split()[0])


def compare(section, *arguments):
    if section == "bytes":
        for model in ("CP", "16"), ("Tucker", "10"):
            print(f"{model[0]}: {measure('mpi', 2, 'saving', *model):.1f}x fewer bytes")
        return
    one = measure("serial", 1, section, *arguments)
    for name, n in [("mpi", 4)] if section == "memory" else [("mpi", 2), ("horovod", 2)]:
        several = measure(name, n, section, *arguments)
        print(f"{section}: {one:.2f} alone, {several:.2f} on {n} by {name}, {one / several:.2f}x")


if __name__ == "__main__":
    if sys.argv[1] == "--rank":
        backend = get_backend(sys.argv[2])
        result = globals()[sys.argv[3]](backend, *sys.argv[4:])
        if backend.rank == 0:
            print("result", result)
    elif sys.argv[1] == "--measure":
        print(measure(sys.argv[2], int(sys.argv[3]), *sys.argv[4:]))
    else:
        compare(*sys.argv[1:])
