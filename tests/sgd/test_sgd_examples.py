import re

import numpy as np

from ..launch import require
from ..test_examples import run_example


def accuracy(output):
    return float(re.search(r"Test accuracy ([\d.]+)%", output)[1])


def test_resnet_learns_the_digits():
    require("tensorflow")
    assert accuracy(run_example("resnet_images.py", "--epochs", 4, "--nodes", 4)) > 85


def test_steps_fall_linearly_and_only_the_servers_traffic_grows(tmp_path):
    require("matplotlib")
    output = run_example("decentralized_claims.py", tmp_path / "claims.png", "--repeats", 2)
    nodes, steps, _, ring, server = np.loadtxt(output.splitlines()[1:]).T
    assert nodes.tolist() == [1, 2, 4, 8, 16]
    assert -1.15 < np.polyfit(np.log(nodes), np.log(steps), 1)[0] < -0.85
    model_bytes = 21 * 8
    assert ring.tolist() == (2 * np.minimum(nodes - 1, 2) * model_bytes).tolist()
    assert server.tolist() == (2 * (nodes - 1) * model_bytes).tolist()
    assert (tmp_path / "claims.png").read_bytes().startswith(b"\x89PNG")


def test_search_scores_every_candidate():
    output = run_example("search_topology.py")
    assert len(re.findall(r"step \S+ +[\d.]+ s", output)) == 6
    assert output.count("<- best") == 1
    assert accuracy(output) > 90
