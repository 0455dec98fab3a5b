"""Measure and draw two claims about D-PSGD (Lian et al., 2017). Needs the plot extra.

Where gradient noise dominates, n nodes on a ring each need 1/n of the steps. And the busiest node
of a ring moves the same bytes for any n, while a parameter server moves more with every node.

    python examples/decentralized_claims.py claims.png
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sklearn_decentral import DPSGDRegressor

NODE_COUNTS = np.array([1, 2, 4, 8, 16])
N_FEATURES, BATCH_SIZE, N_ROWS = 20, 8, 2**16
TARGET = 1e-3  # How far above the least possible loss, 0.5, a model may end.

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("png", type=Path, help="where to save the picture")
parser.add_argument("--repeats", type=int, default=5, help="data sets to average the loss over")
arguments = parser.parse_args()
if not arguments.png.parent.is_dir():
    parser.error(f"the folder {arguments.png.parent} does not exist")
if arguments.repeats < 1:
    parser.error("--repeats must be at least 1")


def make_problem(seed):
    """Draw a regression whose noise is as strong as its signal."""
    generator = np.random.default_rng(seed)
    truth = generator.normal(size=N_FEATURES) / np.sqrt(N_FEATURES)
    X = generator.normal(size=(N_ROWS, N_FEATURES))
    return X, X @ truth + generator.normal(size=N_ROWS), truth


def train(X, y, n_nodes, n_steps, algorithm="dpsgd"):
    """Run the plain algorithm for one epoch, in which each node takes n_steps fresh batches."""
    n_rows = n_nodes * n_steps * BATCH_SIZE
    return DPSGDRegressor(
        penalty=None,
        fit_intercept=False,
        precondition=False,
        momentum=0,
        local_steps=1,
        batch_size=BATCH_SIZE,
        step_size=min(8 / n_steps, 0.15),  # The same rule for any number of nodes.
        max_iter=1,
        tol=None,
        n_nodes=n_nodes,
        algorithm=algorithm,
        random_state=0,
    ).fit(X[:n_rows], y[:n_rows])


def excess_loss(n_nodes, n_steps):
    """For these features, the expected loss exceeds its least by half the squared error."""
    errors = [train(X, y, n_nodes, n_steps).coef_ - truth for X, y, truth in problems]
    return np.square(errors).sum(axis=1).mean() / 2


def steps_to_target(n_nodes):
    """Double the steps until they are enough, and then bisect to about 3%."""
    too_few, enough = 8, 16
    while excess_loss(n_nodes, enough) > TARGET:
        too_few, enough = enough, 2 * enough
        if n_nodes * enough * BATCH_SIZE > N_ROWS:
            raise SystemExit(f"{n_nodes} nodes ran out of rows before they reached the target.")
    for _ in range(5):
        middle = (too_few + enough) // 2
        if excess_loss(n_nodes, middle) > TARGET:
            too_few = middle
        else:
            enough = middle
    return enough


def bytes_a_round(n_nodes, algorithm, n_rounds=20):
    history = train(*problems[0][:2], n_nodes, n_rounds, algorithm).history_
    return (history["bytes_sent"] + history["bytes_received"]).sum() / n_rounds


problems = [make_problem(seed) for seed in range(arguments.repeats)]
steps = np.array([steps_to_target(n) for n in NODE_COUNTS])
ring = [bytes_a_round(n, "dpsgd") for n in NODE_COUNTS]
server = [bytes_a_round(n, "parameter-server") for n in NODE_COUNTS]

print("nodes  steps  speed-up  ring bytes/round  server bytes/round")
for row in zip(NODE_COUNTS, steps, steps[0] / steps, ring, server, strict=True):
    print("{:5}  {:5}  {:8.1f}  {:16.0f}  {:18.0f}".format(*row))

figure = Figure(figsize=(9, 3.8), layout="constrained")
left, right = figure.subplots(1, 2)
left.loglog(NODE_COUNTS, steps, "o-", label="D-PSGD on a ring")
left.loglog(NODE_COUNTS, steps[0] / NODE_COUNTS, ":", color="0.3", label="Linear speed-up")
left.set(title=f"Steps to within {TARGET} of the least loss", ylabel="Steps of each node")
right.plot(NODE_COUNTS, ring, "o-", label="D-PSGD on a ring")
right.plot(NODE_COUNTS, server, "s-", label="Parameter server")
right.set(title="Traffic of the busiest node", ylabel="Bytes sent and received in a round")
for ax in (left, right):
    ax.set_xticks(NODE_COUNTS, NODE_COUNTS)
    ax.set_xticks([], minor=True)
    ax.set_xlabel("Nodes")
    ax.legend()
figure.savefig(arguments.png, dpi=130)
