"""Resolve mixtures of fluorophores from spectra with missing cells, and screen the samples.

The data is a kinetic experiment that tensorly ships. Needs tensorly, xarray and matplotlib.
"""

import numpy as np
import xarray as xr
from tensorly.datasets import load_kinetic

from sklearn_decentral import CPDecomposition
from sklearn_decentral.model_selection import split_half
from sklearn_decentral.plot import ComponentsDisplay, OutlierDisplay

data = load_kinetic()
cells = np.where(data.missing_values_position, np.nan, data.tensor)
names = "sample", "emission", "excitation", "time"
X = xr.DataArray(
    cells, {name: np.asarray(own) for name, own in zip(names, data.ticks, strict=True)}
)

model = CPDecomposition(4, nonnegative=True, random_state=0).fit(X)
screen = OutlierDisplay.from_estimator(model, X)
screen.figure_.savefig("outliers.png")
print("Left out:", *screen.outliers_)
X = X.drop_sel(sample=screen.outliers_)
print("Agreement of halves:", *split_half(model, X, n_splits=2).round(3))

# Hide a further half of the cells, to see how well the model fills gaps.
hidden = X.notnull().values & (np.random.default_rng(0).random(X.shape) < 0.5)
model.fit(X.where(~hidden))
ComponentsDisplay.from_estimator(model, overlay=True).figure_.savefig("spectra.png")
print(model.to_frames()["sample"].head().round(3))

truth = X.values[hidden]
misfit = model.predict_entries(np.nonzero(hidden)) - truth
print(f"Relative error on observed cells: {model.relative_error_:.4f}")
print(f"Relative error on hidden cells: {np.linalg.norm(misfit) / np.linalg.norm(truth):.4f}")
