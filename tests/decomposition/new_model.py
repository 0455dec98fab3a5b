"""A new decomposition in one module: CP by multiplicative updates, for nonnegative data."""

import math
from dataclasses import dataclass

import numpy as np

from sklearn_decentral.decomposition import Iterate, Model, SweepSolver, TensorDecomposition


def update(data, factors, mode):
    """Return a better factor, and the model's inner product with the data, less half its norm."""
    others = math.prod(data.gram(f, m) for m, f in enumerate(factors) if m != mode)
    product = data.mttkrp(factors, mode)
    factor = factors[mode] * product / np.maximum(factors[mode] @ others, 1e-30)
    gain = np.sum(factor * (product - factor @ others / 2))
    return factor, data.partition.sum_over_rows(mode, np.array(gain))


class Updates(SweepSolver):
    def __init__(self, data, rank):
        self.data, self.rank = data, rank
        self.split = {data.partition.mode: data.partition.n_own}

    def start(self, number, generator):
        partition = self.data.partition
        return partition.scatter([generator.random((n, self.rank)) for n in partition.shape])

    def sweep(self, state):
        factors = [np.abs(factor) for factor in state]
        for mode in range(len(factors)):
            factors[mode], gain = update(self.data, factors, mode)
        return Iterate(factors, None, self.data.relative_error(self.data.sum_of_squares - 2 * gain))

    def describe(self, iterate):
        first, *others = self.data.partition.gather(iterate.state)
        return {"factors_": [self.data.unscale(first), *others], "relative_error_": iterate.error}


@dataclass
class SumOfProducts(Model):
    factors: list

    def evaluate(self, coords):
        return math.prod(f[i] for f, i in zip(self.factors, coords, strict=True)).sum(axis=1)

    def fold_in(self, data):
        gram = math.prod(f.T @ f for f in self.factors[1:])
        return data.unscale(data.mttkrp(self.factors, 0) @ np.linalg.pinv(gram))

    def explain(self, data):
        return np.vdot(np.ldexp(self.fold_in(data), -data.exponent), data.mttkrp(self.factors, 0))

    def rebuild(self, loadings):
        operands = [x for m, f in enumerate([loadings, *self.factors[1:]], 1) for x in (f, [m, 0])]
        return np.einsum(*operands)

    def sum_of_squares(self, scale):
        return scale**2 * math.prod(f.T @ f for f in self.factors).sum()

    def component_weights(self):
        return np.ones(self.n_loadings())


class MultiplicativeCP(TensorDecomposition):
    def _sweep_solver(self, data, given):
        return Updates(data, self.n_components)

    def _as_model(self):
        return SumOfProducts(self.factors_)
