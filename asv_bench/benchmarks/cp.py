"""Time, memory and quality of CP and its container, through the calls that users make."""

import tempfile
from pathlib import Path

import pandas as pd

from sklearn_decentral import CPDecomposition, SparseTensor
from sklearn_decentral.tensor import read_tns, write_tns

from .problems import SPARSE, dense_problem, sparse_problem


class CP:
    params = ([*SPARSE, "Dense"], [1, 2])
    param_names = ("problem", "n_threads")

    def setup(self, problem, n_threads):
        self.X = dense_problem() if problem == "Dense" else SparseTensor(*sparse_problem(problem))
        self.model = CPDecomposition(16, tol=0, max_iter=20, n_threads=n_threads, random_state=0)
        self.model.fit(self.X)

    def time_fit(self, *_):
        self.model.fit(self.X)

    def peakmem_fit(self, *_):
        self.model.fit(self.X)

    def time_transform(self, *_):
        self.model.transform(self.X)

    def time_score(self, *_):
        self.model.score(self.X)

    def track_relative_error(self, *_):
        return self.model.relative_error_


class Container:
    def setup(self):
        self.problem = sparse_problem("G1")
        self.X = SparseTensor(*self.problem)
        self.frame = pd.DataFrame(self.problem[0].T, columns=list("abc")).astype({"a": str})
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name, "x.tns")
        write_tns(self.path, self.X)

    def teardown(self):
        self.folder.cleanup()

    def time_from_arrays(self):
        SparseTensor(*self.problem)

    def time_from_dataframe(self):
        SparseTensor.from_dataframe(self.frame, list("abc"))

    def time_select_rows(self):
        self.X[::2]

    def time_read_tns(self):
        read_tns(self.path)

    def time_write_tns(self):
        write_tns(self.path, self.X)


class FirstFit:
    """A fresh process, with the kernels in the cache or not."""

    params = (True, False)
    param_names = ("cached",)
    repeat = 3

    def timeraw_small_sparse_fit(self, cached):
        empty_cache = (
            "import os, tempfile; folder = tempfile.TemporaryDirectory();"
            "os.environ['NUMBA_CACHE_DIR'] = folder.name"
        )
        fit = """
        import numpy as np
        from sklearn_decentral import CPDecomposition, SparseTensor
        coords = np.random.default_rng(0).integers(1000, size=(3, 10_000))
        CPDecomposition(16, tol=0, max_iter=5).fit(SparseTensor(coords, np.ones(10_000)))
        """
        return fit, "" if cached else empty_cache
