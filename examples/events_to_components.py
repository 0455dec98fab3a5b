"""From a table of events to a rank, labelled components and pictures. Needs pandas and matplotlib.

python examples/events_to_components.py emails.csv month sender recipient
"""

import sys

import numpy as np
from csv_files import count_events

from sklearn_decentral import CPDecomposition
from sklearn_decentral.model_selection import select_n_components
from sklearn_decentral.plot import ComponentsDisplay, RankDisplay

path, *modes = sys.argv[1:]
X = count_events(path, modes)
X.values = np.log1p(X.values)  # Keeps the few busiest cells from taking every component.

selection = select_n_components(CPDecomposition(nonnegative=True, random_state=0), X, range(1, 9))
print(selection, selection.best_estimator.to_frames()[modes[1]].round(2), sep="\n\n")

RankDisplay.from_selection(selection).figure_.savefig("rank.png")
ComponentsDisplay.from_estimator(selection.best_estimator).figure_.savefig("components.png")
