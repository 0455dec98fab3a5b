import io
import re
import runpy
import sys
from contextlib import redirect_stdout

import numpy as np
import pandas as pd

from .launch import ROOT, require


def run_example(name, *arguments):
    """Run a script in this process, which may be a rank of a job, and return what it prints."""
    own_arguments, sys.argv = sys.argv, [name, *map(str, arguments)]
    try:
        with redirect_stdout(io.StringIO()) as output:
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    finally:
        sys.argv = own_arguments
    return output.getvalue()


def test_quickstart():
    output = run_example("quickstart.py")
    assert float(re.search(r"accuracy.* ([\d.]+)%", output)[1]) > 90


def write_events(folder):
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
    path = folder / "events.csv"
    pd.DataFrame(table).to_csv(path, index=False, encoding="utf-8-sig")
    return [path, "shopper", "shop", "item", "--components", "3", "--top", "1"]


def test_events_example_finds_the_groups(tmp_path):
    output = run_example("decompose_events.py", *write_events(tmp_path))
    assert re.findall(r"  shop: (\w+)", output) == ["north", "NA", "east"]
    assert re.search(r"shopper: 0\d\d\n", output)


def test_the_events_tutorial_finds_the_rank(tmp_path, monkeypatch):
    require("matplotlib")
    monkeypatch.chdir(tmp_path)
    output = run_example("events_to_components.py", *write_events(tmp_path)[:4])
    assert re.search(r"^ +3 .*<- best", output, re.MULTILINE)
    assert len(list(tmp_path.glob("*.png"))) == 2


def test_the_fluorescence_tutorial_fills_gaps(tmp_path, monkeypatch):
    require("matplotlib")
    monkeypatch.chdir(tmp_path)
    assert float(run_example("fluorescence.py").split()[-1]) < 0.035
