"""How often the ranks talk. As a script, it counts on each rank of a job."""

import tempfile
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.base import clone

import sklearn_decentral as sd
from sklearn_decentral.backends import get_backend
from sklearn_decentral.base import _fit

from ..distributed.checkpoints import DENSE, FITS, assert_same_fit
from ..launch import launch


def test_few_exchanges_before_and_in_a_sweep():
    assert launch("mpiexec", 2, "-m", __name__).count("passed") == 2


def count_messages(model, *data):
    """Return how many were sent before the first step, and in all. With two ranks, one a call."""
    counts, progress = [backend.traffic.messages_sent], _fit.Progress

    def noting(*arguments):
        counts.append(backend.traffic.messages_sent)
        return progress(*arguments)

    with patch.object(_fit, "Progress", noting):
        model.set_params(backend=backend).fit(*data)
    return counts[1] - counts[0], backend.traffic.messages_sent - counts[0]


def count_in_a_sweep(**settings):
    models = (sd.CPDecomposition(tol=0, max_iter=n, random_state=0, **settings) for n in (3, 4))
    shorter, longer = (count_messages(model, DENSE)[1] for model in models)
    return longer - shorter


if __name__ == "__main__":
    backend = get_backend("mpi")
    for name, (template, data, _) in FITS.items():
        model = clone(template).set_params(max_iter=1)
        assert count_messages(model, *data)[0] <= 2 + (name == "poisson"), name
        with tempfile.TemporaryDirectory() as folder:
            n_before = count_messages(clone(model).set_params(checkpoint=folder), *data)[0]
        assert n_before <= 3 + (name == "poisson"), name
    assert count_in_a_sweep() == 2  # One sum for each mode that the ranks share.

    # Ranks that may round differently follow the first one's error, and reach the same model.
    assert count_in_a_sweep(n_threads=1 + backend.rank) == 3
    for template, data, _ in FITS.values():
        model = clone(template).set_params(backend=backend, n_threads=1 + backend.rank)
        assert_same_fit(model.fit(*data), clone(template).fit(*data))

    # Warm starts that cannot go on together are refused on all ranks, which stay in step.
    rows, rank = np.arange(12.0)[:, None] + backend.rank, backend.rank
    classifier = sd.DPSGDClassifier(max_iter=1, tol=None).fit(rows, np.arange(12) % (3 - rank))
    with pytest.raises(ValueError, match="same classes_"):
        classifier.set_params(warm_start=True, backend=backend).fit(
            sd.Shard(rows), np.arange(12) % 3
        )
    dedicom = sd.DEDICOM(tol=0, max_iter=1).fit(DENSE[rank:])
    with pytest.raises(ValueError, match="number of slices"):
        dedicom.set_params(warm_start=True, backend=backend).fit(DENSE)

    long_message = "x" * 5000 * backend.rank
    assert _fit.Communicator(backend).share(long_message) == ["", "x" * 5000]
    np.testing.assert_equal(backend.allreduce(1), 2)
    print("passed")
