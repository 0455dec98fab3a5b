"""Rank 1 fails in the middle of a fit: python -m ... backend failure folder"""

import os
import signal
import sys
import time
from pathlib import Path

from sklearn_decentral import CPDecomposition
from sklearn_decentral.backends import BackendError, get_backend

from ..callbacks import AtSweep
from ..tensors import random_dense

name, failure, folder = sys.argv[1:]
backend = get_backend(name)
rank = backend.rank
backend.set_params(timeout=4 if failure == "stuck" else 100)
# horovodrun ends the survivors at once; they need a moment to write their report.
signal.signal(signal.SIGTERM, signal.SIG_IGN if rank != 1 else signal.SIG_DFL)


def fail():
    if failure == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if failure == "interrupted":
        raise KeyboardInterrupt
    while not Path(folder, "0").exists():  # Stuck, until the survivor has given up.
        time.sleep(0.1)
    os._exit(1)


if failure == "exited" and rank == 1:
    sys.exit("No such file.")
model = CPDecomposition(backend=backend, tol=0).set_callbacks(
    AtSweep(3, lambda: rank == 1 and fail())
)
try:
    model.fit(random_dense((9, 8, 7)))
except BackendError as first:
    try:
        backend.barrier()
    except BackendError as second:
        Path(folder, str(rank)).write_text(f"{first}\n{second}")
    raise
