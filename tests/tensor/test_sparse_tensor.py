import datetime
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import train_test_split

from sklearn_decentral import SparseTensor

from ..tensors import random_dense, to_sparse


def entries(X):
    return dict(zip(map(tuple, X.coords.T.tolist()), X.values.tolist(), strict=True))


@pytest.mark.parametrize(
    "shape",
    [(3, 4), (2, 300, 200), (50, 40, 30, 2), (10**6,) * 5, (2**62, 5, 2**61), (10**12, 3, 3)],
)
@pytest.mark.parametrize("nnz", [0, 1, 90_000])
def test_repeated_coordinates_add_up_in_any_order(shape, nnz):
    generator = np.random.default_rng(0)
    pool = np.array([generator.integers(length, size=nnz + 1) for length in shape])
    coords, values = pool[:, generator.integers(nnz + 1, size=nnz)], np.arange(nnz) % 7
    expected = Counter()
    for coordinate, value in zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True):
        expected[coordinate] += value
    X = SparseTensor(coords, values, shape)
    assert X.nnz == len(expected)
    assert entries(X) == dict(expected)
    assert (np.diff(X.coords[np.argmax(shape)]) >= 0).all()
    shuffled = generator.permutation(nnz)
    np.testing.assert_array_equal(
        SparseTensor(coords[:, shuffled], values[shuffled], shape).coords, X.coords
    )


def test_small_integers_and_booleans_do_not_wrap():
    coords = np.full((2, 300), 255, np.uint8)
    for dtype in (bool, np.uint8):
        assert entries(SparseTensor(coords, np.ones(300, dtype))) == {(255, 255): 300}


def test_conversions_pickling_and_protection():
    dense = random_dense((4, 5, 6), 0.3).astype(np.float32)
    X = pickle.loads(pickle.dumps(to_sparse(dense)))
    assert X.dtype == np.float32
    np.testing.assert_array_equal(X.toarray(), dense)
    np.testing.assert_array_equal(X.to_scipy().toarray(), dense)
    with pytest.raises(ValueError, match="read-only"):
        X.coords[0, 0] = 99
    with pytest.raises(ValueError, match="length"):
        X.values = X.values[1:]
    with pytest.raises(TypeError, match="toarray"):
        np.asarray(X)
    with pytest.raises(MemoryError, match="GiB"):
        SparseTensor([[10**9], [10**9]], [1]).toarray()


@pytest.mark.parametrize(
    "rows", [[4, 0], [1, 1, 3, 1], [-1], [], slice(1, None, 2), np.arange(5) > 2]
)
def test_rows_keep_their_labels(rows):
    dense, names = random_dense((5, 7, 3), 0.5), np.array(list("abcde"))
    part = to_sparse(dense, labels=[names, None, list("xyz")])[rows]
    np.testing.assert_array_equal(part.toarray(), dense[rows])
    assert list(part.labels[0]) == list(names[rows])
    assert list(part.labels[2]) == list("xyz")


def test_train_test_split():
    dense = random_dense((12, 4, 3), 0.5)
    train, test, rows, _ = train_test_split(to_sparse(dense), np.arange(12), random_state=0)
    np.testing.assert_array_equal(train.toarray(), dense[rows])
    np.testing.assert_array_equal(train.labels[0], rows)
    assert test.shape == (3, 4, 3)
    with pytest.raises(IndexError, match="Row 9"):
        train[[9]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1], [1, 0], [1, 1]], [1, 2, 3]), "coords.T"),
        (([[0.5], [1]], [1]), "integers"),
        (([[-1], [1]], [1]), "negative"),
        (([[0], [1]], [1j]), "real numbers"),
        (([[0], [3]], [1], (1, 3)), "index 3"),
        (([[0], [0]], [1], (1, 1, 1)), "2 lengths"),
        (([[0], [0]], [1], (1, 3), [None, ["a"]]), "1 labels"),
        (([[0], [0]], [1], None, [None, ["a", "a"]]), "repeats"),
        (([[0], [0]], [1], None, [None, ["a", None]]), "missing label"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SparseTensor(*arguments)


DAYS = [datetime.date(2020, 1, day) for day in (9, 2, 9, 9)]
TABLE = {"who": ["é", "a", "é", "a"], "day": DAYS, "id": [10, 9, 10, 9], "kg": [1.0, 2, 4, 8]}
FRAMES = {
    "pandas": pd.DataFrame(TABLE),
    "pandas, typed": pd.DataFrame(TABLE, index=[7, 7, 1, 0]).astype(
        {"who": pd.CategoricalDtype(["é", "z", "a"]), "day": "datetime64[ns]", "id": "Int16"}
    ),
    "polars": pl.DataFrame(TABLE),
    "polars, typed": pl.DataFrame(TABLE).cast({"who": pl.Categorical, "day": pl.Datetime}),
}


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_from_dataframe(frame):
    modes = ["who", "day", "id"]
    X = SparseTensor.from_dataframe(frame, modes)
    assert X.mode_names == tuple(modes)
    assert X.labels[0].tolist() == ["a", "é"]
    np.testing.assert_array_equal(X.labels[1], np.array(["2020-01-02", "2020-01-09"], "M8[D]"))
    assert X.labels[2].tolist() == [9, 10]
    assert entries(X) == {(1, 1, 1): 2, (0, 0, 0): 1, (0, 1, 0): 1}
    assert entries(SparseTensor.from_dataframe(frame, modes, "kg"))[1, 1, 1] == 5
    assert (
        entries(SparseTensor.from_dataframe(frame, modes, "kg", aggregate="mean"))[1, 1, 1] == 2.5
    )
    labels = {"who": ["é", "new", "a"], "day": DAYS[:2]}
    X = SparseTensor.from_dataframe(frame, modes, labels=labels)
    assert X.shape == (3, 2, 2)
    assert entries(X) == {(0, 0, 1): 2, (2, 1, 0): 1, (2, 0, 0): 1}


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"who": ["a", None, "b", "c"]}, {}, "'who' has 1 missing"),
        ({"kg": [1.0, np.nan, 1.0, 1.0]}, {"values": "kg"}, "'kg' has 1 missing"),
        ({}, {"values": "who"}, "column of numbers"),
        ({}, {"values": "grams"}, "no column 'grams'"),
        ({}, {"labels": {"who": ["a"]}}, "not in its labels"),
        ({}, {"labels": {"whom": ["a"]}}, "whom"),
        ({}, {"aggregate": "mode"}, "aggregate"),
    ],
)
def test_bad_frames(library, changes, keywords, message):
    frame = library.DataFrame(TABLE | {"kg": [1.0] * 4} | changes)
    with pytest.raises((ValueError, TypeError), match=message):
        SparseTensor.from_dataframe(frame, ["who", "id"], **keywords)


def test_align():
    X = SparseTensor.from_dataframe(FRAMES["pandas"], ["who", "id"])
    targets = {"é": 1, "other": 2, "a": 3}
    assert X.align(targets).tolist() == X.align(pd.Series(targets)).tolist() == [3, 1]
    with pytest.raises(ValueError, match="no target, such as 'a'"):
        X.align({"é": 1})
    with pytest.raises(TypeError, match="keyed by label"):
        X.align([3, 1])


def test_a_labelled_mask_is_aligned():
    X = SparseTensor.from_dataframe(FRAMES["pandas"], ["who", "id"])
    assert X[pd.Series({"é": True, "a": False})].labels[0].tolist() == ["é"]


def test_labels_and_sums_lose_no_precision():
    ids = [2**63 + 1, 2**63 + 2, 5]
    X = SparseTensor([[0], [0]], [1], labels=[ids, None])
    assert X.align(dict(zip(ids[::-1], "cba", strict=True))).tolist() == list("abc")
    moments = pd.date_range("2020", periods=3, freq="ns", tz="Europe/Oslo")
    X.labels = moments, None
    assert X.align(pd.Series([2, 1, 0], moments[::-1])).tolist() == [0, 1, 2]
    tenths = np.full(10**6, 0.1, np.float32)
    assert SparseTensor(np.zeros((2, 10**6), int), tenths).values[0] == pytest.approx(1e5)
