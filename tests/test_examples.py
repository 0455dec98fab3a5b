import io
import re
import runpy
import sys
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import pytest

from .launch import ROOT, require, run_isolated


def run_example(name, *arguments):
    """Run a script in this process, which may be a rank of a job, and return what it prints."""
    own_arguments, sys.argv = sys.argv, [name, *map(str, arguments)]
    sys.path.insert(0, folder := str(ROOT / "examples"))
    try:
        with redirect_stdout(io.StringIO()) as output:
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    finally:
        sys.argv = own_arguments
        sys.path.remove(folder)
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


CSV_FILES = runpy.run_path(str(ROOT / "examples" / "csv_files.py"))
EVENTS = "who,where\nAnn Lee,007\nZoé,NA\nAnn Lee,007\n"


@pytest.mark.parametrize(
    "text",
    [
        EVENTS,
        EVENTS.replace("Ann Lee", " Ann\xa0Lee\xa0", 1).replace("where", " Where "),
        EVENTS.replace("007", "007\0", 1),
        EVENTS.replace("Ann Lee,", '"Ann  Lee", ', 1).replace("é", "e\u0301"),
        "\ufeff" + EVENTS.replace(",", ";").replace("\n", "\r\n"),
        f"Visits,\nMarch, April, May\n\n{EVENTS},\n \n",
        ",who,where\n0,Ann Lee,007\n1,Zoé,NA\n,who,where\n0,Ann Lee,007",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (path := tmp_path / "table.csv").write_text(text, "utf-8", newline="")
    X = CSV_FILES["count_events"](path, ["who", "where"])
    assert [labels.tolist() for labels in X.labels] == [["Ann Lee", "Zoé"], ["007", "NA"]]
    assert X.toarray().tolist() == [[2, 0], [0, 1]]
    ann = "Ann Lee", "007"
    assert list(CSV_FILES["read_rows"](path)) == [ann, ("Zoé", "NA"), ann]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{EVENTS}Bo,\xa0\n", "line 5 is missing its 'where'"),
        (f"{EVENTS}Lee, Bo,007\n", "line 5 has more cells"),
        (EVENTS.replace("who", "name"), "no header names who and where"),
        ("who,where\n", "no events"),
    ],
)
def test_bad_tables_name_the_cause(tmp_path, text, message):
    (path := tmp_path / "table.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match=message):
        CSV_FILES["count_events"](path, ["who", "where"])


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


def test_the_amino_acids_tutorial_finds_the_peaks(tmp_path, monkeypatch):
    require("matplotlib")
    monkeypatch.chdir(tmp_path)
    emission = np.exp(-(((np.arange(250, 451, 2)[:, None] - [358, 304, 286]) / 20) ** 2))
    excitation = np.exp(-(((np.arange(240, 301, 2)[:, None] - [276, 270, 256]) / 10) ** 2))
    amounts = np.random.default_rng(0).random((5, 3))
    np.savez("spectra.npz", np.einsum("ir,jr,kr->ijk", amounts, emission, excitation))
    peaks = re.search("nm: (.*)", run_example("amino_acids.py", "spectra.npz"))[1]
    assert sorted(map(float, peaks.split())) == [286, 304, 358]


def test_the_recommender_tutorial_beats_the_mean(tmp_path):
    generator = np.random.default_rng(0)
    tastes = generator.normal(size=(150, 2)) @ generator.normal(size=(2, 50))
    users, films = np.nonzero(generator.random(tastes.shape) < 0.4)
    stars = (3 + tastes[users, films]).round().clip(1, 5)
    pd.DataFrame({"user": users, "film": films, "stars": stars}).to_csv(tmp_path / "r.csv")
    output = run_example("recommend.py", tmp_path / "r.csv", "user", "film", "stars")
    ours, of_mean = map(float, re.search(r"RMSE: (\S+); of the mean: (\S+)", output).groups())
    assert ours < 0.6 * of_mean
    assert output.count("a newcomer") == 3


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_folder_becomes_a_pipeline(tmp_path, kind):
    require("distributed")
    generator = np.random.default_rng(0)
    for number, towns in enumerate([["Ely", "Rye"], ["Rye"], ["Ayr", "Ely", None]]):
        table = pd.DataFrame(
            {"age": generator.normal(40, 9, 99), "town": generator.choice(towns, 99)}
        )
        table["left"] = np.where((table["age"] > 40) | (table["town"] == "Ayr"), "yes", "no")
        table.loc[0, "age"] = np.nan
        getattr(table, f"to_{kind}")(tmp_path / f"{number}.{kind}", index=False)
    output = run_isolated(
        sys.executable, ROOT / "examples" / "folder_to_pipeline.py", tmp_path, "left"
    )
    assert float(re.search(r"accuracy ([\d.]+)%", output)[1]) > 90
    assert "town_Ayr" in output
