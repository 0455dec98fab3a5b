import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from .launch import ROOT, launch


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_quickstart():
    output = run_example("quickstart.py")
    assert float(re.search(r"accuracy.* ([\d.]+)%", output)[1]) > 90


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """Three groups of shoppers, each with its own shop and goods."""
    generator = np.random.default_rng(0)
    group = generator.choice(3, 3000, p=[0.5, 0.3, 0.2])
    table = {
        "shopper": [
            f"{g}{n:02}" for g, n in zip(group, generator.integers(20, size=3000), strict=True)
        ],
        "shop": np.array(["north", "NA", "east"])[group],
        "item": [
            f"item{g}{n}" for g, n in zip(group, generator.integers(5, size=3000), strict=True)
        ],
    }
    path = tmp_path_factory.mktemp("events") / "events.csv"
    pd.DataFrame(table).to_csv(path, index=False, encoding="utf-8-sig")
    return [path, "shopper", "shop", "item", "--components", "3", "--top", "1"]


def test_events_example_finds_the_groups(events):
    output = run_example("decompose_events.py", *events)
    assert re.findall(r"  shop: (\w+)", output) == ["north", "NA", "east"]
    assert re.search(r"shopper: 0\d\d\n", output)


@pytest.mark.parametrize("n_processes", [2, 3])
def test_events_example_is_the_same_under_horovodrun(events, n_processes):
    script = "examples/decompose_events.py"
    output = launch("horovodrun", n_processes, script, *events, "--backend", "horovod")
    printed = re.findall(r"<stdout>:(.*\n)", output)
    assert "".join(printed) == run_example("decompose_events.py", *events)
