"""From a table of events to a rank, checked components and pictures. Needs pandas and matplotlib.

python examples/events_to_components.py emails.csv month sender recipient
"""

import sys

from csv_files import count_events

from sklearn_decentral import CPDecomposition
from sklearn_decentral.metrics import residuals
from sklearn_decentral.model_selection import select_n_components, split_half
from sklearn_decentral.plot import ComponentsDisplay, RankDisplay

path, *modes = sys.argv[1:]
X = count_events(path, modes)

selection = select_n_components(CPDecomposition(loss="poisson", random_state=0), X, range(1, 9))
model = selection.best_estimator
print(selection, end="\n\n")
print(f"Deviance explained: {model.score(X):.1%}")
print("Shares of the events:", *model.component_shares().round(3))
print("Agreement of halves:", *split_half(model, X, n_splits=3).round(2), end="\n\n")
print("Fitted worst:", residuals(model, X, modes[1]).nlargest(3).round(), sep="\n", end="\n\n")
print(model.to_frames()[modes[1]].round(2))

RankDisplay.from_selection(selection).figure_.savefig("rank.png")
ComponentsDisplay.from_estimator(model).figure_.savefig("components.png")
