"""Every public call on tiny, usual and ten-times inputs, each with the peers that do the same job.

A case builds its input and returns a ``Race``. Decompositions take 20 sweeps, ours after the
default start. Linear models and word vectors run with everyone's defaults.
"""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyttb
import scipy.sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.model_selection import GridSearchCV
from tensorly.decomposition import parafac, parafac2, tucker

import sklearn_decentral as ours
from sklearn_decentral import metrics
from sklearn_decentral.model_selection import select_n_components
from sklearn_decentral.tensor import read_tns, write_tns

from .gensim_peer import timed_in_gensim
from .linear_problems import classes
from .problems import dense_problem, ragged_slices, zipf_documents

SWEEPS = 20
FIXED = {"tol": 0, "max_iter": SWEEPS, "n_threads": 1, "random_state": 0}
CASES = {}
FOLDER = tempfile.TemporaryDirectory()
warnings.simplefilter("ignore")


class Race(NamedTuple):
    ours: Callable
    peers: dict[str, Callable]
    quality: Callable = lambda result: np.nan  # Of our result; lower is better.


def cases(calls, inputs):
    """Register a function of a call's name and an input's numbers."""

    def register(build):
        for call, (name, numbers) in product(calls, inputs.items()):
            CASES[f"{build.__name__}.{call}: {name}"] = partial(build, call, *numbers)

    return register


def error(model):
    return model.relative_error_


def scatter(shape, nnz, heavy=False):
    generator = np.random.default_rng(7)
    coords = np.array([generator.integers(n, size=nnz) for n in shape])
    coords[0, : heavy * nnz * 9 // 10] = 3
    return coords, generator.random(nnz), shape


def to_pyttb(X):
    return pyttb.sptensor(
        X.coords.T.astype(np.int64, order="C"), X.values[:, None].astype(float), X.shape
    )


DENSE = {"tiny": ((9, 8, 7), 2), "usual": ((90, 70, 110), 7), "ten times": ((300, 210, 110), 7)}
ODD_DENSE = {
    "order 2": ((1500, 400), 9),
    "order 4": ((31, 27, 29, 23), 5),
    "order 6": ((9, 8, 10, 7, 11, 9), 4),
    "rank 1": ((90, 70, 110), 1),
    "long mode": ((40_000, 5, 4), 3),
    "float32": ((90, 70, 110), 7, np.float32),
}


@cases(["fit"], DENSE | ODD_DENSE | {"rank 200": ((60, 70, 50), 200)})
def dense_cp(_, shape, rank, dtype=float):
    X = dense_problem(shape, rank).astype(dtype)
    theirs = pyttb.tensor(X)
    peers = {
        "tensorly": partial(parafac, X, rank, SWEEPS, "random", tol=0),
        "pyttb": partial(pyttb.cp_als, theirs, rank, stoptol=0, maxiters=SWEEPS, printitn=0),
    }
    return Race(partial(ours.CPDecomposition(rank, **FIXED).fit, X), peers, error)


@cases(["fit"], DENSE | ODD_DENSE)
def dense_tucker(_, shape, rank, dtype=float):
    X = dense_problem(shape, rank).astype(dtype)
    peers = {
        "tensorly": partial(tucker, X, [rank] * X.ndim, n_iter_max=SWEEPS, init="random", tol=0)
    }
    if len(X) < 1000:  # pyttb takes the eigenvectors of a matrix as long and wide as each mode.
        settings = {"stoptol": 0, "maxiters": SWEEPS, "printitn": 0}
        peers["pyttb"] = partial(pyttb.tucker_als, pyttb.tensor(X), rank, **settings)
    return Race(partial(ours.TuckerDecomposition(rank, **FIXED).fit, X), peers, error)


SPARSE = {
    "tiny": ((20, 30, 10), 200),
    "usual": ((700, 1300, 450), 150_000),
    "ten times": ((2100, 3900, 450), 1_500_000),
}


@cases(
    ["fit"],
    SPARSE
    | {
        "order 2": ((5000, 3000), 150_000),
        "order 4": ((150, 130, 170, 90), 150_000),
        "order 6": ((50, 60, 40, 70, 30, 80), 150_000),
        "rank 1": (*SPARSE["usual"], 1),
        "rank 200": (*SPARSE["usual"], 200),
        "long mode": ((50, 500_000, 40), 150_000),
        "heavy slice": ((1300, 700, 450), 150_000, 9, True),
        "float32": (*SPARSE["usual"], 9, False, np.float32),
    },
)
def sparse_cp(_, shape, nnz, rank=9, heavy=False, dtype=float):
    import pygenten

    coords, values, _ = scatter(shape, nnz, heavy)
    X = ours.SparseTensor(coords, values.astype(dtype), shape)
    settings = {"rank": rank, "maxiters": SWEEPS, "tol": 0.0, "printitn": 0}
    peer = partial(pygenten.cp_als, pygenten.make_gt_sptensor(to_pyttb(X)), **settings)
    return Race(partial(ours.CPDecomposition(rank, **FIXED).fit, X), {"GenTen": peer}, error)


@cases(["fit"], {"tiny": SPARSE["tiny"], "usual": ((200, 300, 150), 20_000)})
def sparse_tucker(_, shape, nnz):
    X = ours.SparseTensor(*scatter(shape, nnz))
    peer = partial(pyttb.tucker_als, to_pyttb(X), 4, stoptol=0, maxiters=SWEEPS, printitn=0)
    return Race(partial(ours.TuckerDecomposition(4, **FIXED).fit, X), {"pyttb": peer}, error)


@cases(
    ["fit", "transform"],
    {
        "tiny": (4, (5, 9), 6, 2),
        "usual": (60, (30, 200), 70, 5),
        "ten times": (600, (30, 200), 70, 5),
    },
)
def ragged(call, *numbers):
    X, rank = ragged_slices(*numbers), numbers[-1]
    model = ours.PARAFAC2(rank, **FIXED).fit(X)
    settings = {"tol": 0, "n_iter_parafac": 1, "linesearch": False}
    peers = {"tensorly": partial(parafac2, X, rank, SWEEPS, **settings)} if call == "fit" else {}
    return Race(partial(getattr(model, call), X), peers, lambda _: error(model))


@cases(
    ["fit", "transform"],
    {"tiny": (3, 9, 60), "usual": (40, 500, 10**5), "ten times": (40, 5000, 10**6)},
)
def dedicom(call, n_slices, size, nnz):
    X = ours.SparseTensor(*scatter((n_slices, size, size), nnz))
    model = ours.DEDICOM(4, **FIXED).fit(X)
    return Race(partial(getattr(model, call), X), {}, lambda _: error(model))


@cases(
    [f"{k}.{c}" for k in ("cp", "tucker") for c in ("transform", "inverse_transform", "score")],
    DENSE,
)
def fitted(call, shape, rank):
    """No tensor library folds samples in. The nearest estimator works on flattened ones."""
    (kind, method), X = call.split("."), dense_problem(shape, rank)
    model = {"cp": ours.CPDecomposition, "tucker": ours.TuckerDecomposition}[kind](rank, **FIXED)
    rows, loadings = X.reshape(len(X), -1), model.fit_transform(X)
    svd = TruncatedSVD(rank).fit(rows)
    peer = {
        "transform": lambda: svd.transform(rows),
        "inverse_transform": lambda: svd.inverse_transform(loadings),
        "score": lambda: np.linalg.norm(svd.transform(rows)) / np.linalg.norm(rows),
    }[method]
    argument = loadings if method == "inverse_transform" else X
    return Race(partial(getattr(model, method), argument), {"TruncatedSVD": peer})


@cases(["core_consistency", "factor_match_score", "predict_entries", "search", "select"], DENSE)
def judging(call, shape, rank):
    from tlviz import factor_tools, model_evaluation

    X = dense_problem(shape, rank)
    a, b = (ours.CPDecomposition(rank, **FIXED | {"random_state": n}).fit(X) for n in (0, 1))
    theirs, others, cells = a.to_tensorly(), b.to_tensorly(), scatter(shape, X.size // 50)[0]
    if call == "core_consistency":
        peer = partial(model_evaluation.core_consistency, theirs, X)
        return Race(partial(metrics.core_consistency, a, X), {"TLViz": peer})
    if call == "factor_match_score":
        peer = partial(factor_tools.factor_match_score, theirs, others)
        return Race(partial(metrics.factor_match_score, a, b), {"TLViz": peer})
    if call == "predict_entries":
        ktensor = pyttb.ktensor(a.factors_, a.weights_)
        mask = pyttb.sptensor(cells.T, np.ones((cells.shape[1], 1)), shape)
        return Race(partial(a.predict_entries, cells), {"pyttb": partial(ktensor.mask, mask)})
    if call == "search":
        return Race(partial(GridSearchCV(a, {"n_components": [1, rank]}, cv=2).fit, X), {})
    return Race(partial(select_n_components, a, X, [1, rank], n_starts=2), {})


@cases(["from_arrays", "from_dataframe", "rows", "read_tns", "write_tns"], SPARSE)
def container(call, shape, nnz):
    coords, values, _ = scatter(shape, nnz)
    X, path = ours.SparseTensor(coords, values, shape), Path(FOLDER.name, "x.tns")

    def by_scipy(coords=coords, values=values):
        scipy.sparse.coo_array((values, tuple(coords)), shape).sum_duplicates()

    if call == "from_arrays":
        return Race(partial(ours.SparseTensor, coords, values, shape), {"SciPy": by_scipy})
    if call == "from_dataframe":
        frame, modes = pd.DataFrame(coords.T, columns=list("abc")).astype({"a": str}), list("abc")
        peers = {"pandas": lambda: frame.groupby(modes).size()}
        return Race(partial(ours.SparseTensor.from_dataframe, frame, modes), peers)
    if call == "rows":
        theirs, rows = X.to_scipy(), np.arange(0, len(X), 5)
        peers = {"SciPy": lambda: theirs[rows]} if nnz < 10**6 else {}
        return Race(lambda: X[rows], peers)
    table = pd.DataFrame(X.coords.T + 1).assign(value=X.values)
    if call == "write_tns":
        peers = {"pandas": partial(table.to_csv, path, sep=" ", header=False, index=False)}
        return Race(partial(write_tns, path, X), peers)

    def by_pandas():
        read = pd.read_csv(path, sep=" ", header=None, comment="#", float_precision="round_trip")
        by_scipy(read.to_numpy(int).T[:3] - 1, read[3])

    write_tns(path, X)
    return Race(partial(read_tns, path), {"pandas and SciPy": by_pandas})


TABLES = {
    "tiny": (150, 4, 3),
    "usual": (20_000, 45, 4),
    "ten times": (200_000, 45, 4),
    "float32": (20_000, 45, 4, None, np.float32),
    "1,000 classes": (10_000, 30, 1000),
    "1M sparse features": (50_000, 1_000_000, 2, 30),
}


@cases(["fit", "predict", "predict_proba", "score"], TABLES)
def classifier(call, *numbers):
    X, y = classes(*numbers)
    settings = {"tol": None, "max_iter": 1} if call != "fit" else {}
    model = ours.DPSGDClassifier(n_threads=1, random_state=0, **settings)
    peers = {"lbfgs": LogisticRegression(C=1e4 / len(y), max_iter=1000 if call == "fit" else 1)}
    if call == "fit" and numbers[2] < 100:
        peers["SGDClassifier"] = SGDClassifier("log_loss", random_state=0)
    for estimator in [model, *peers.values()] * (call != "fit"):
        estimator.fit(X, y)
    arguments = (X, y) if call in ("fit", "score") else (X,)
    calls = {name: partial(getattr(peer, call), *arguments) for name, peer in peers.items()}
    return Race(partial(getattr(model, call), *arguments), calls, lambda _: 1 - model.score(X, y))


@cases(["fit", "partial_fit", "search"], dict(list(TABLES.items())[:3]))
def regressor(call, *numbers):
    X, y = classes(*numbers)
    pair = ours.DPSGDRegressor(n_threads=1, random_state=0), SGDRegressor(random_state=0)
    if call == "search":
        pair, call = [GridSearchCV(model, {"alpha": [1e-4, 0.01]}, cv=2) for model in pair], "fit"
    own, peer = (partial(getattr(model, call), X, y) for model in pair)
    return Race(own, {"SGDRegressor": peer}, lambda model: 1 - model.score(X, y))


@cases(
    ["fit", "transform", "most_similar", "save_word2vec_format"],
    {"tiny": (40, 100), "usual": (2000, 5000), "ten times": (20_000, 20_000)},
)
def words(call, n_documents, n_words):
    documents, path = zipf_documents(n_documents, n_words), Path(FOLDER.name, "vectors")
    model = ours.WordRankEmbedding(n_threads=1, random_state=0)
    text = path.with_name("text")
    text.write_text("".join(" ".join(words) + "\n" for words in documents))
    peers = {"gensim": timed_in_gensim(call, text, path)}
    if call == "fit":
        return Race(partial(model.fit, documents), peers, lambda _: model.objective(documents[:99]))
    model.set_params(max_iter=1).fit(documents).save_word2vec_format(path)
    argument = {"transform": documents, "most_similar": "w1", "save_word2vec_format": path}[call]
    return Race(partial(getattr(model, call), argument), peers)
