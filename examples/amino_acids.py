"""From fluorescence spectra to checked, labelled fluorophores. Needs xarray and matplotlib.

    python examples/amino_acids.py amino_acids.npz

The file holds one array, of samples x emission (250 to 450 nm) x excitation (240 to 300 nm), such
as Bro's (1997) five mixtures of three amino acids, which come with the Tensor Toolbox.
"""

import sys

import numpy as np
import xarray as xr

from sklearn_decentral import CPDecomposition
from sklearn_decentral.constraints import Nonnegative, Unimodal
from sklearn_decentral.metrics import core_consistency
from sklearn_decentral.plot import ComponentsDisplay

(cells,) = np.load(sys.argv[1]).values()
labels = {
    "sample": [f"mixture {number + 1}" for number in range(len(cells))],
    "emission": np.linspace(250, 450, cells.shape[1]),
    "excitation": np.linspace(240, 300, cells.shape[2]),
}
X = xr.DataArray(cells, labels)
X = X.where(abs(X.emission - X.excitation) > 8)  # Scattered light there is no fluorescence.

# No amount is negative, and each of these fluorophores emits in one band.
shapes = {
    "sample": Nonnegative(),
    "emission": [Nonnegative(), Unimodal()],
    "excitation": Nonnegative(),
}
free = CPDecomposition(3, random_state=0).fit(X)
model = CPDecomposition(3, constraints=shapes, random_state=0).fit(X)

print(f"Explained: {model.score(X):.3%}, and {free.score(X):.3%} without the constraints")
print(f"Core consistency: {core_consistency(model, X):.0f}%")
result = model.to_xarray()
print("Emission peaks, nm:", *result.emission_loadings.idxmax("emission").values.round())
print((result.sample_loadings * result.weight).to_pandas().round())
ComponentsDisplay.from_estimator(model, overlay=True).figure_.savefig("amino_acids.png")
