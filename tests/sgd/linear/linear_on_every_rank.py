"""Checks of the linear models that run inside a multi-process job."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from sklearn.pipeline import make_pipeline

from sklearn_decentral import CPDecomposition, DPSGDClassifier, DPSGDRegressor, Shard
from sklearn_decentral.topology import ring, star

from ...tensors import planted, uneven_part
from ..objectives import awkward_classes, awkward_values, gap, with_extremes

X, Y = awkward_classes(600)


def whole_data_gives_the_serial_coefficients(backend):
    for rows, settings in [
        (X, {"max_iter": 30, "batch_size": 15}),
        (scipy.sparse.csr_array(X), {"topology": "one-peer-exponential", "local_steps": 2}),
        (X, {"algorithm": "dpsgd-step-first", "topology": "star", "penalty": "l1"}),
        (
            X,
            {
                "algorithm": "gradient-tracking",
                "topology": scipy.sparse.csr_matrix(star(8).mixing_matrix()),
            },
        ),
        (X, {"algorithm": "allreduce"}),
        (X, {"compression": 0.3, "topology": "one-peer-exponential"}),
        (X, {"algorithm": "parameter-server", "n_nodes": 2}),
    ]:
        model = DPSGDClassifier(
            **{"max_iter": 2, "tol": None, "n_nodes": 8, "random_state": 0} | settings
        )
        expected = {name: getattr(model.fit(rows, Y), name) for name in ("coef_", "history_")}
        model.set_params(backend=backend).fit(rows, Y)
        np.testing.assert_equal({name: getattr(model, name) for name in expected}, expected)


def compression_gives_the_serial_coefficients(backend):
    wide = np.tile(X, 60)  # Several blocks, for the ranks to split.
    for compression, algorithm in [
        ("float16", "allreduce"),
        ("int8", "parameter-server"),
        ("int8", "dpsgd"),
        ("top-k", "gradient-tracking"),
    ]:
        model = DPSGDClassifier(compression=compression, algorithm=algorithm, random_state=0)
        expected = model.set_params(max_iter=2, tol=None).fit(wide, Y).coef_
        np.testing.assert_array_equal(
            model.set_params(backend=backend).fit(wide, Y).coef_, expected
        )


def extreme_rows_keep_their_weight(backend):
    rows, values = with_extremes("cells", 1e6)
    model, own = DPSGDRegressor(backend=backend, random_state=0), uneven_part(len(rows), backend)
    assert gap(model.fit(rows, values), rows, values) < 0.01
    assert gap(model.fit(Shard(rows[own]), values[own]), rows, values) < 0.01


def shards_minimize_the_pooled_objective(backend):
    rows, names = uneven_part(len(X), backend), np.array(["a", "b", "c"])[Y]
    model = DPSGDClassifier(
        algorithm="gradient-tracking", batch_size=40, backend=backend, random_state=0
    )
    assert gap(model.fit(Shard(X[rows]), names[rows]), X, names) < 0.02
    assert len(model.predict(Shard(X[rows]))) == len(X[rows])
    _, values = awkward_values(600)
    rows = np.random.default_rng(0).permutation(len(X))[rows]
    model = DPSGDRegressor(batch_size=40, backend=backend, random_state=0)
    assert gap(model.fit(Shard(scipy.sparse.csr_array(X[rows])), values[rows]), X, values) < 0.01


def a_sharded_pipeline_works(backend):
    tensor, rows = planted((60, 5, 4), 2), uneven_part(60, backend)
    y = tensor[:, 0, 0] > 0
    settings = {"max_iter": 20, "tol": 0, "backend": backend, "random_state": 0}
    pipeline = make_pipeline(CPDecomposition(**settings), DPSGDClassifier(**settings))
    assert pipeline.fit(Shard(tensor[rows]), y[rows]).score(tensor, y) > 0.9


def errors_in_training_reach_every_rank(backend):
    odd, own, y = (
        backend.rank == 1,
        X[backend.rank :: backend.size],
        Y[backend.rank :: backend.size],
    )
    for settings, rows, targets, message in [
        ({}, own * (np.nan if odd else 1), y, "NaN"),
        ({}, own, y[odd:], "inconsistent"),
        ({}, own[:, odd:], y, "number of features"),
        ({"topology": (nx.path_graph if odd else nx.cycle_graph)(4)}, own, y, "topology is"),
        ({"topology": (star if odd else ring)(4)}, own, y, "topology is"),
        ({"n_nodes": 1}, own, y, "n_nodes"),
        ({"step_size": 1e9}, own, y, "step_size"),
    ]:
        with pytest.raises(ValueError, match=message):
            DPSGDClassifier(backend=backend, max_iter=2, **settings).fit(Shard(rows), targets)
