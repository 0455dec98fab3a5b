"""Time a round on the rig: python asv_bench/compare_networks.py folder [corner ...]

Every contender takes the same epoch of plain steps on 8 hosts. The folder keeps the results.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from benchmarks.linear_problems import fashion_mnist

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.backends import get_backend
from sklearn_decentral.distributed import Nodes
from sklearn_decentral.sgd._trainer import Trainer

N_HOSTS = 8
SHARED = {"n_nodes": N_HOSTS, "batch_size": 256, "local_steps": 1, "random_state": 0}
SHARED |= {"precondition": False, "max_iter": 1, "tol": None}
CONTENDERS = {
    "gossip": {},
    "gossip, int8": {"compression": "int8"},
    "gossip, top-k": {"compression": "top-k"},
    "allreduce": {"algorithm": "allreduce"},
    "allreduce, float16": {"algorithm": "allreduce", "compression": "float16"},
    "TensorFlow's allreduce": {"algorithm": "allreduce"},
    "parameter server": {"algorithm": "parameter-server"},
}
# Mbit/s and ms. Without a limit on the rate, wirefilter saturates a core.
CORNERS = {"fast": (100, 0), "narrow": (5, 0), "far": (100, 25), "narrow-far": (5, 25)}


def load():
    X, y, _ = fashion_mnist()
    return X.astype(np.float32), y


def run_on_this_host(folder, corner):
    (X, y), backend, results = load(), get_backend("ring"), {}
    train, own_average, seconds = Trainer.run, Nodes.average, []

    def timed_train(*arguments, **keywords):
        backend.barrier()
        start = time.perf_counter()
        losses = train(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return losses

    def library_average(nodes, rows, on_server=False):
        return nodes.comm.sum(rows.sum(axis=0)) / nodes.count

    for _ in range(3):  # Opens every connection, and lets TCP's windows grow.
        backend.alltoall(np.zeros((N_HOSTS, 7850), np.float32))
    DPSGDClassifier(**SHARED).fit(X[:4000], y[:4000])  # Loads the kernels.
    Trainer.run = timed_train
    for name, settings in CONTENDERS.items():
        Nodes.average = library_average if "TensorFlow" in name else own_average
        model = DPSGDClassifier(backend=backend, **SHARED, **settings).fit(X, y)
        results[name] = seconds.pop() / model.history_["n_rounds"][0]
        if backend.rank == 0:
            (folder / f"{corner}.json").write_text(json.dumps(results))


def round_seconds(name, n, n_parameters, mbit, delay):
    """The cost model of docs/scaling.md, for float32."""
    top_k = 0.3 if n_parameters <= 2**16 else 0.5  # A position takes 2 bytes or 4.
    width = {"int8": 1, "top-k": top_k, "float16": 2}.get(name.rpartition(" ")[2], 4)
    if name.startswith("gossip"):
        n_delays, n_messages = 2, 2
    elif name == "parameter server":
        n_delays, n_messages = 3, 2 * (n - 1)
    else:
        n_delays, n_messages = 2 * n if "TensorFlow" in name else 4, 2 * (n - 1) / n
    transfer = n_messages * n_parameters * width * 8 / (mbit * 1e6)
    return n_delays * delay / 1e3 + transfer


def report(folder):
    for corner, (mbit, delay) in CORNERS.items():
        if (path := folder / f"{corner}.json").exists():
            print(f"{mbit} Mbit/s, {delay} ms delay: ms a round, measured and modelled")
            for name, seconds in json.loads(path.read_text()).items():
                modelled = round_seconds(name, N_HOSTS, 7850, mbit, delay)
                print(f"  {name:31}{1e3 * seconds:9.0f}{1e3 * modelled:9.0f}")
    print("Projected ms a round for 1M parameters at 1 Gbit/s and 1 ms, on 8, 64 and 1,000 nodes")
    for name in CONTENDERS:
        print(
            f"  {name:31}",
            *(f"{1e3 * round_seconds(name, n, 1e6, 1e3, 1):9.0f}" for n in (8, 64, 1000)),
        )


def compare(folder, corners):
    folder.mkdir(parents=True, exist_ok=True)
    for corner in corners:
        mbit, delay = map(str, CORNERS[corner])
        rig = [sys.executable, Path(__file__).with_name("rig.py"), "--mbit", mbit, "--delay", delay]
        subprocess.run([*rig, sys.executable, __file__, folder, "--on-host", corner], check=True)
    report(folder)


if __name__ == "__main__":
    if sys.argv[2:3] == ["--on-host"]:
        run_on_this_host(Path(sys.argv[1]), sys.argv[3])
    else:
        compare(Path(sys.argv[1]), sys.argv[2:] or list(CORNERS))
