"""Labelled shards give the serial model. Run under mpiexec."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_decentral import DEDICOM, PARAFAC2, CPDecomposition, Shard
from sklearn_decentral.backends import get_backend

from ..tensors import all_entries, assert_same_model, uneven_part
from .test_labels import AXES, CUBE, KINDS, SHUFFLED, fit
from .test_missing import listed


def assert_like_serial(kind, part, whole, backend, **settings):
    model, expected = (
        fit(kind, Shard(part), backend=backend, **settings),
        fit(kind, whole, **settings),
    )
    assert_same_model(model, expected, 1e-6)
    for (name, ours), theirs in zip(
        model.to_frames().items(), expected.to_frames().items(), strict=True
    ):
        assert name == theirs[0]
        pd.testing.assert_frame_equal(ours, theirs[1], atol=1e-6, check_index_type=False)
    return model, expected


def data_arrays_are_aligned(backend):
    own = CUBE[uneven_part(len(CUBE), backend)]
    part = own.isel(to=SHUFFLED).transpose("to", "day", "from") if backend.rank == 2 else own
    for kind in KINDS:
        model, expected = assert_like_serial(kind, part, CUBE, backend)
        loadings = model.set_output(transform="pandas").transform(Shard(part)).data
        assert_allclose(loadings, expected.transform(CUBE)[uneven_part(6, backend)], atol=1e-5)
        assert loadings.index.tolist() == own.day.values.tolist()
    with pytest.raises(ValueError, match="spread over several"):
        fit(CPDecomposition, Shard(CUBE.isel(to=[backend.rank])), backend=backend)


def tables_are_aligned(backend):
    rows, order = uneven_part(5, backend), SHUFFLED if backend.rank else slice(None)
    for axis in AXES:
        table = pd.DataFrame(CUBE.values[0], axis, axis)
        assert_like_serial(CPDecomposition, table.iloc[rows, order], table, backend)
        tables = [pd.DataFrame(cells, columns=axis) for cells in CUBE.values[:5]]
        assert_like_serial(PARAFAC2, [t.iloc[:, order] for t in tables[rows]], tables, backend)
    wide = pd.DataFrame(CUBE.values[:5].reshape(5, 25), columns=range(50, 25, -1))
    part = wide.iloc[rows, :: -1 if backend.rank else 1]
    assert_like_serial(CPDecomposition, part, wide, backend, sample_shape=(5, 5))
    for diagonal in (0, np.nan):
        table = pd.DataFrame(np.where(np.eye(5), diagonal, CUBE[0]), list("abcde"), list("abcde"))
        assert_like_serial(DEDICOM, table.iloc[rows, order], table, backend)


def unobserved_indices_are_pooled(backend):
    gappy, rows = CUBE.values.copy(), uneven_part(6, backend)
    gappy[4], gappy[:, :, 1] = np.nan, np.nan
    unobserved = np.isnan(gappy)
    gappy[:2, :, 3] = np.nan  # Unobserved on rank 0 alone.
    for kind, part, settings in [
        (CPDecomposition, listed(gappy)[rows], {"unlisted": "missing", "alpha": 0}),
        *((kind, gappy[rows], {}) for kind in KINDS[:3]),
    ]:
        model = fit(kind, Shard(part), backend=backend, **settings)
        assert_array_equal(np.isnan(all_entries(model, gappy.shape)), unobserved)


if __name__ == "__main__":
    mpi = get_backend("mpi")
    for check in (data_arrays_are_aligned, tables_are_aligned, unobserved_indices_are_pooled):
        check(mpi)
    print(f"passed on rank {mpi.rank}")
