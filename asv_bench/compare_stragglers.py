"""One rank of four is 4 times slower: mpiexec -n 4 python asv_bench/compare_stragglers.py

A pause in the loss stands for a step's computation, so that the ranks need no core each.
"""

import time

import numpy as np
import torch
from benchmarks import networks
from sklearn.metrics import log_loss

from sklearn_decentral import DPSGDTorchClassifier
from sklearn_decentral.backends import get_backend

STEP_SECONDS, SEEDS = 0.02, 3
backend, (X, y) = get_backend("mpi"), (part[:12_800] for part in networks.images("train"))


def fit(algorithm, slowdown, seed, max_iter=2):
    def loss(logits, classes):
        time.sleep(STEP_SECONDS * (slowdown if backend.rank == 1 else 1))
        return torch.nn.functional.cross_entropy(logits, classes, reduction="none")

    model = DPSGDTorchClassifier(loss=loss, algorithm=algorithm, n_nodes=4, backend=backend)
    backend.barrier()
    start = time.perf_counter()
    model.set_params(max_iter=max_iter, random_state=seed).fit(X, y)
    return time.perf_counter() - start, log_loss(y, model.predict_proba(X))


if __name__ == "__main__":
    fit("auto", 1, 0, max_iter=1)  # Loads the kernels.
    for algorithm in "auto", "asynchronous":
        for slowdown in 1, 4:
            seconds, loss = np.median([fit(algorithm, slowdown, s) for s in range(SEEDS)], axis=0)
            if backend.rank == 0:
                print(f"{algorithm}, slowdown {slowdown}: {seconds:.2f} s, loss {loss:.4f}")
