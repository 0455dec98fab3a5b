"""Print the labelled components of a CSV file that has one event a row. Needs pandas.

    python examples/decompose_events.py emails.csv month sender recipient
    horovodrun -np 2 python examples/decompose_events.py emails.csv month sender recipient \\
        --backend horovod
"""

import argparse

import numpy as np
from csv_files import count_events

from sklearn_decentral import CPDecomposition
from sklearn_decentral.backends import get_backend

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("csv", help="UTF-8, with a header line; may be gzipped")
parser.add_argument("modes", nargs="+", help="the columns that become the tensor's modes")
parser.add_argument("--separator", help="by default a comma, semicolon, tab or bar")
parser.add_argument("--components", type=int, default=10)
parser.add_argument("--top", type=int, default=5, help="labels to show for each mode")
parser.add_argument("--backend", default="serial")
arguments = parser.parse_args()

try:
    X = count_events(arguments.csv, arguments.modes, arguments.separator)
except (EOFError, OSError, ValueError) as error:
    parser.error(f"cannot use {arguments.csv}: {error}")
X.values = np.log1p(X.values)  # Keeps the few busiest cells from taking every component.

model = CPDecomposition(arguments.components, backend=arguments.backend, random_state=0).fit(X)

if get_backend(arguments.backend).rank == 0:
    print(f"{X}: relative error {model.relative_error_:.6f}")
    top = {mode: model.top_labels(mode, arguments.top) for mode in arguments.modes}
    for component, share in enumerate(model.component_shares()):
        print(f"Component {component}, {share:.1%} of the fit")
        for mode, labels in top.items():
            print(f"  {mode}: {', '.join(labels[component])}")
