"""Resolve mixtures of fluorophores from spectra with missing cells. Needs tensorly and matplotlib.

The data is a kinetic experiment that tensorly ships: samples x emission x excitation x time.
"""

import numpy as np
from tensorly.datasets import load_kinetic

from sklearn_decentral import CPDecomposition
from sklearn_decentral.plot import ComponentsDisplay, ConvergenceDisplay

data = load_kinetic()
X = np.where(data.missing_values_position, np.nan, data.tensor)

# Hide a further half of the cells, to see how well the model fills gaps.
hidden = ~np.isnan(X) & (np.random.default_rng(0).random(X.shape) < 0.5)
model = CPDecomposition(4, nonnegative=True, tol=1e-6, random_state=0)
model.fit(np.where(hidden, np.nan, X))

misfit = model.predict_entries(np.nonzero(hidden)) - X[hidden]
print(f"Relative error on observed cells: {model.relative_error_:.4f}")
print(f"Relative error on hidden cells: {np.linalg.norm(misfit) / np.linalg.norm(X[hidden]):.4f}")

display = ComponentsDisplay.from_estimator(model)
for ax, title in zip(display.axes_[0], ["Sample", "Emission", "Excitation", "Time"], strict=True):
    ax.set_title(title)
display.figure_.savefig("spectra.png")
ConvergenceDisplay.from_estimator(model).figure_.savefig("convergence.png")
