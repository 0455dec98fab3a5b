"""Search for a topology and a step size. Both commands print the same result.

python examples/search_topology.py
horovodrun -np 2 python examples/search_topology.py --backend horovod
"""

import argparse

from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.feature_selection import VarianceThreshold
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from sklearn_decentral import DPSGDClassifier
from sklearn_decentral.backends import get_backend
from sklearn_decentral.metrics import time_to_loss_scorer

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--backend", default="serial")
arguments = parser.parse_args()

# Every rank runs the whole search on the whole data, and the ranks share the work of each fit.
X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
classifier = DPSGDClassifier(
    n_nodes=8, max_iter=8, tol=None, backend=arguments.backend, random_state=0
)
pipeline = Pipeline([("select", VarianceThreshold()), ("sgd", classifier)])

automatic = clone(pipeline).set_params(sgd__max_iter=1).fit(X, y)["sgd"].step_size_
grid = {
    "sgd__topology": ["ring", "exponential"],
    "sgd__step_size": [automatic / 3, automatic, automatic * 3],
}
# All settings reach the same accuracy, so compare how soon they would at 5 Mbit/s and 5 ms.
scorer = time_to_loss_scorer(0.15, latency=0.005, bandwidth=5e6)
search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2).fit(X, y)

if get_backend(arguments.backend).rank == 0:
    results = search.cv_results_
    print(f"Automatic step size {automatic:.3g}")
    for chosen, score in zip(results["params"], results["mean_test_score"], strict=True):
        mark = "  <- best" if chosen == search.best_params_ else ""
        topology, step_size = chosen["sgd__topology"], chosen["sgd__step_size"]
        print(f"{topology:12} step {step_size:<8.3g} {-score:.2f} s{mark}")
    print(f"Test accuracy {search.best_estimator_.score(X_test, y_test):.1%}")
