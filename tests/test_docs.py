"""The manual's code runs as it stands."""

import doctest
import re

import pytest

from sklearn_decentral import SparseTensor

from .launch import ROOT, require

# A backend needs a launcher, so that page has its test among the backends'.
PAGES = [p for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if p.stem != "writing-a-backend"]
CODE = {p.stem: re.findall(r"```python\n(.*?)```", p.read_text("utf-8"), re.DOTALL) for p in PAGES}
EXTRAS = {"dask": "distributed", "keras": "tensorflow", "networks": "torch", "plots": "matplotlib"}


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("page", sorted(page for page in CODE if CODE[page]))
def test_a_pages_code_runs(page, tmp_path, monkeypatch):
    require(EXTRAS.get(page, "numpy"))
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE[page]), page, "exec"), {})


def test_every_example_is_run_by_a_test():
    tests = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/*.py"))
    assert [p.name for p in ROOT.glob("examples/*.py") if f'"{p.name}"' not in tests] == []


def test_the_example_of_a_method_runs():
    """doctest skips the methods of a class that is published under another module."""
    (example,) = doctest.DocTestFinder().find(SparseTensor.from_dataframe.__func__)
    assert doctest.DocTestRunner().run(example) == (0, 3)
