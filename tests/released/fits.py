"""The scripts whose models and checkpoints lie in this folder, as release 0.1.0 stored them.

Run as a script with that release on the path, alone and then under ``mpiexec -n 2``, it wrote them.
The data are whole numbers, so that their fingerprint is the same on any CPU.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import clone

import sklearn_decentral as sd
from sklearn_decentral import backends, model_selection, topology

from ..callbacks import AtSweep

FOLDER = Path(__file__).parent / "0.1.0"
STOP = 2  # The iteration after which the unfinished fits were stopped.

CELLS = np.arange(150.0).reshape(6, 5, 5) ** 2 % 11
GAPPY = np.where(np.arange(150).reshape(6, 5, 5) % 7 == 3, np.nan, CELLS)
TABLE = pd.DataFrame(CELLS.reshape(30, 5), [f"r{n}" for n in range(30)], list("abcde"))
YEARS = (TABLE + 1).set_axis(range(2020, 2025), axis=1)
MAIL = sd.SparseTensor(
    np.nonzero(CELLS),
    CELLS[np.nonzero(CELLS)],
    labels=[list(range(10, 16)), list("vwxyz"), list("vwxyz")],
    mode_names=["week", "sender", "recipient"],
)
SLICES = [CELLS[0], CELLS[1, :3], CELLS[2:4].reshape(10, 5)]
ROWS = np.arange(480.0).reshape(120, 4) ** 3 % 13
KINDS, VALUES = np.array(list("pqr"))[ROWS[:, 0].astype(int) % 3], ROWS @ [1, -2, 0, 3]
TEXTS = [" ".join(f"w{n * k % 23}" for k in range(9)) for n in range(40)]

SHORT = {"max_iter": 5, "random_state": 0}
SWEEPS, EPOCHS = SHORT | {"tol": 0}, SHORT | {"tol": None, "n_nodes": 3}
FITS = {
    "cp": (sd.CPDecomposition(2, n_init=2, **SWEEPS), MAIL),
    "default cp": (sd.CPDecomposition(random_state=0), CELLS),
    "unseeded cp": (sd.CPDecomposition(tol=0, max_iter=5), CELLS),
    "gappy cp": (sd.CPDecomposition(nonnegative=[1], alpha=0.5, **SWEEPS), GAPPY),
    "poisson cp": (sd.CPDecomposition(loss="poisson", **SWEEPS), MAIL),
    "ratings cp": (sd.CPDecomposition(unlisted="missing", **SWEEPS), MAIL),
    "given cp": (sd.CPDecomposition(init=[CELLS[:, 0, :2], *CELLS[:2, :, :2]], **SWEEPS), CELLS),
    "table cp": (sd.CPDecomposition(**SWEEPS), TABLE),
    "years cp": (sd.CPDecomposition(**SWEEPS), YEARS),
    "folded cp": (sd.CPDecomposition(sample_shape=(5, 5), **SWEEPS), CELLS.reshape(6, 25)),
    "tucker": (sd.TuckerDecomposition(max_error=0.5, **SWEEPS), MAIL),
    "gappy tucker": (sd.TuckerDecomposition((2, None, 3), **SWEEPS), GAPPY),
    "nonnegative tucker": (sd.TuckerDecomposition(2, nonnegative=True, **SWEEPS), CELLS),
    "parafac2": (sd.PARAFAC2(2, **SWEEPS), SLICES),
    "gappy parafac2": (sd.PARAFAC2(2, n_init=2, **SWEEPS), GAPPY),
    "labelled parafac2": (sd.PARAFAC2(2, **SWEEPS), MAIL),
    "tables parafac2": (sd.PARAFAC2(2, **SWEEPS), [TABLE[:12], TABLE[12:]]),
    "dedicom": (sd.DEDICOM(2, **SWEEPS), MAIL),
    "gappy dedicom": (sd.DEDICOM(2, nonnegative=True, **SWEEPS), GAPPY),
    "wordrank": (sd.WordRankEmbedding(4, n_nodes=2, **SHORT), TEXTS),
    "counts wordrank": (sd.WordRankEmbedding(4, **SHORT), scipy.sparse.csr_array(CELLS[0])),
    "classifier": (sd.DPSGDClassifier(class_weight={"p": 2}, **EPOCHS), ROWS, KINDS),
    "default classifier": (sd.DPSGDClassifier(random_state=0), pd.DataFrame(ROWS), KINDS),
    "regressor": (
        sd.DPSGDRegressor(topology=topology.ring(3), compression="int8", **EPOCHS),
        scipy.sparse.csr_array(ROWS),
        VALUES,
    ),
    "keras": (sd.DPSGDKerasClassifier(n_nodes=2, **SHORT), ROWS / 16, KINDS),
}
SHARDED = ["cp", "gappy tucker", "parafac2", "dedicom", "wordrank", "classifier"]


def sharded(name, rank):
    template, X, *y = FITS[name]
    rows = [slice(0, 2), slice(2, None)][rank]
    return clone(template).set_params(backend="mpi"), sd.Shard(X[rows]), *(t[rows] for t in y)


def answers(model, X):
    """Return what a user reads from a fitted model."""
    found = {"output": (model.transform if hasattr(model, "transform") else model.predict)(X)}
    if hasattr(model, "predict_proba"):
        found["output"] = model.predict_proba(X)
    if hasattr(model, "to_frames"):
        found["frames"] = {k: frame.to_numpy() for k, frame in model.to_frames().items()}
    return found


def other_objects():
    search = model_selection.select_n_components(clone(FITS["cp"][0]), MAIL, [1, 2])
    return {
        "tensor": MAIL,
        "shard": sd.Shard(MAIL),
        "topology": topology.make_topology("one-peer-exponential", 4),
        "backends": [backends.MPIBackend(timeout=60), backends.SerialBackend()],
        "more backends": [backends.HorovodBackend(timeout=7), backends.RingGossipBackend()],
        "search": search,
    }


def store(name, kind, template, *data):
    """Leave an unfinished checkpoint, and the finished one that goes on from it."""
    unfinished, finished = (FOLDER / kind / state for state in ("unfinished", "finished"))
    stopped = clone(template).set_callbacks(AtSweep(STOP, lambda: True))
    stopped.set_params(checkpoint=unfinished).fit(*data)
    if name == "unseeded cp":  # The seed is in the file.
        (path,) = sorted(unfinished.iterdir(), key=lambda path: path.stat().st_mtime_ns)[-1:]
        (finished / path.name).write_bytes(path.read_bytes())
    return clone(template).set_params(checkpoint=finished).fit(*data).set_params(checkpoint=None)


if __name__ == "__main__":
    mpi = backends.get_backend("mpi")
    if mpi.size > 1:
        models = {name: store(name, "shards", *sharded(name, mpi.rank)) for name in SHARDED}
        if mpi.rank == 0:
            (FOLDER / "shards" / "models.pickle").write_bytes(pickle.dumps(models))
    else:
        stored = {}
        for name, (template, *data) in FITS.items():
            model = store(name, "whole", template, *data)
            stored[name] = pickle.dumps(model), answers(model, data[0])
        (FOLDER / "whole" / "models.pickle").write_bytes(pickle.dumps(stored))
        (FOLDER / "objects.pickle").write_bytes(pickle.dumps(other_objects()))
        sd.tensor.write_tns(FOLDER / "tensor.tns", sd.SparseTensor([[0], [1]], [0.1], (3, 4)))
