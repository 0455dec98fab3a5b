"""Time training to one loss on the rig: python asv_bench/compare_networks.py folder [corner ...]

It tunes every contender alike in one process, which gives the same iterates, and then runs the
winners on 8 hosts. The folder keeps the results, and gets the picture networks.png.
"""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from benchmarks.linear_problems import fashion_mnist, objective

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.backends import get_backend
from sklearn_decentral.distributed import Nodes
from sklearn_decentral.sgd._trainer import Trainer

N_HOSTS, TARGET = 8, 0.395
SHARED = {"n_nodes": N_HOSTS, "batch_size": 256, "local_steps": 1, "tol": None, "random_state": 0}
STEP_FACTORS = 0.7, 1, 1.4, 2, 2.8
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


def tune(X, y, settings):
    """Return the fewest epochs that reach the target, and the step that does it."""
    model = DPSGDClassifier(**SHARED, **settings)
    usual = model.set_params(max_iter=1).fit(X, y).step_size_
    for max_iter, factor in product(range(3, 30), STEP_FACTORS):
        found = {"max_iter": max_iter, "step_size": factor * usual}
        try:
            if objective(model.set_params(**found).fit(X, y), X, y, model.alpha) <= TARGET:
                return found
        except ValueError:  # It diverged.
            continue
    raise SystemExit(f"{settings} does not reach the target.")


def run_on_this_host(folder, corner):
    (X, y), backend, results = load(), get_backend("ring"), {}
    train, own_average, seconds = Trainer.run, Nodes.average, []

    def timed_train(*arguments, **keywords):
        backend.barrier()
        start = time.perf_counter()
        average = yield from train(*arguments, **keywords)
        seconds.append(time.perf_counter() - start)
        return average

    def library_average(nodes, rows, on_server=False):
        return nodes.comm.sum(rows.sum(axis=0)) / nodes.count

    for _ in range(3):  # Opens every connection, and lets TCP's windows grow.
        backend.alltoall(np.zeros((N_HOSTS, 7850), np.float32))
    DPSGDClassifier(**SHARED, max_iter=1).fit(X[:4000], y[:4000])  # Loads the kernels.
    Trainer.run = timed_train
    for name, tuned in json.loads((folder / "tuned.json").read_text()).items():
        Nodes.average = library_average if "TensorFlow" in name else own_average
        model = DPSGDClassifier(backend=backend, **SHARED, **CONTENDERS[name], **tuned)
        backend.barrier()
        start = time.perf_counter()
        model.fit(X, y)
        results[name] = {"fit": time.perf_counter() - start, "training": seconds.pop()}
        if backend.rank == 0:
            results[name]["rounds"] = model.n_iter_ * -(-len(X) // (N_HOSTS * model.batch_size_))
            results[name]["loss"] = float(objective(model, X, y, model.alpha))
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
    from matplotlib.figure import Figure

    paths = {corner: folder / f"{corner}.json" for corner in CORNERS}
    results = {corner: json.loads(p.read_text()) for corner, p in paths.items() if p.exists()}
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    for ax, (corner, rows) in zip(figure.subplots(2, 2).flat, results.items(), strict=False):
        mbit, delay = CORNERS[corner]
        title = f"{mbit} Mbit/s, {delay} ms delay"
        print(f"{title:32} training s   fit s  ms a round  modelled    loss")
        for name, row in rows.items():
            modelled = 1e3 * round_seconds(name, N_HOSTS, 7850, mbit, delay)
            times = row["training"], row["fit"], 1e3 * row["training"] / row["rounds"], modelled
            print(f"  {name:31}", *(f"{t:9.1f}" for t in times), f"{row['loss']:8.4f}")
        colours = ["C0" if name.startswith("gossip") else "C1" for name in rows]
        bars = ax.barh(list(rows), [row["training"] for row in rows.values()], color=colours)
        ax.bar_label(bars, fmt="%.1f", padding=3)
        ax.set(title=title, xlabel=f"Seconds of training to a loss of {TARGET}", xmargin=0.18)
        ax.invert_yaxis()
    figure.savefig(folder / "networks.png", dpi=100)
    print("Projected ms a round for 1M parameters at 1 Gbit/s and 1 ms, on 8, 64 and 1,000 nodes")
    for name in CONTENDERS:
        print(
            f"  {name:31}",
            *(f"{1e3 * round_seconds(name, n, 1e6, 1e3, 1):9.0f}" for n in (8, 64, 1000)),
        )


def compare(folder, corners):
    folder.mkdir(parents=True, exist_ok=True)
    if not (path := folder / "tuned.json").exists():
        data = load()
        path.write_text(json.dumps({name: tune(*data, s) for name, s in CONTENDERS.items()}))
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
