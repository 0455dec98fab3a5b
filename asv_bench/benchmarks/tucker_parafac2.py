"""Time, memory and quality of Tucker and PARAFAC2."""

from sklearn_decentral import PARAFAC2, SparseTensor, TuckerDecomposition

from . import cp
from .problems import SLICES, dense_problem, ragged_slices, sparse_problem, sparse_slices


class Tucker(cp.CP):
    params = (["G1", "G2", "Enron-shaped", "Order 4", "Dense"], [1, 2])

    def setup(self, problem, n_threads):
        self.X = dense_problem() if problem == "Dense" else SparseTensor(*sparse_problem(problem))
        self.model = TuckerDecomposition(10, tol=0, max_iter=5, n_threads=n_threads, random_state=0)
        self.model.fit(self.X)


class Parafac2(cp.CP):
    params = ([*SLICES, "Ragged"], [1, 2])

    def setup(self, problem, n_threads):
        sparse = problem in SLICES
        self.X = [SparseTensor(*s) for s in sparse_slices(problem)] if sparse else ragged_slices()
        self.model = PARAFAC2(10, tol=0, max_iter=20, n_threads=n_threads, random_state=0)
        self.model.fit(self.X)
