import gzip
import tracemalloc

import numpy as np
import pytest
import pyttb

from sklearn_decentral import SparseTensor
from sklearn_decentral.tensor import read_tns, write_tns

from ..tensors import random_dense, to_sparse

CLEAN = "1 1 2 1.5\n2 3 1 -2e0\n"
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(" ", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + CLEAN,
    "comments and blanks": "# é\n\n  1 1  2 1.5 # first\n \t\n2 3 1 -2",
    "from zero": "0 0 1 1.5\n1 2 0 -2\n",
    "repeats": "1 1 2 1\n2 3 1 -2\n1 1 2 .5\n",
    "indices as floats": "1.0e+00 1.0 2 1.5\n2 3 1 -2\n",
    "header": "# note\nsptensor\n3 \n\n2 3 2\n2\n" + CLEAN,
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
def test_every_form_reads_the_same(tmp_path, text, name):
    (tmp_path / name).write_bytes((gzip.compress if "gz" in name else bytes)(text.encode()))
    expected = np.zeros((2, 3, 2))
    expected[0, 0, 1], expected[1, 2, 0] = 1.5, -2
    np.testing.assert_array_equal(read_tns(tmp_path / name).toarray(), expected)


def test_index_base(tmp_path):
    path = tmp_path / "x.tns"
    path.write_text(CLEAN)
    assert read_tns(path, index_base=0).shape == (3, 4, 3)
    path.write_text("sptensor indices-start-at-zero\n2\n3 3\n1\n1 1 5\n")
    assert read_tns(path).toarray()[1, 1] == 5
    path.write_text(FORMS["from zero"])
    with pytest.raises(ValueError, match=r"line 1 .* below 1"):
        read_tns(path, index_base=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no nonzeros"),
        (b"# c\n1 1 1 1\n\n1 1 2\n", "line 4 .* 3 columns"),
        (b"1 1 1 1\n1 x 1 1\n", "line 2 .* 'x', which is not a number"),
        (b"1,1,1,2\n", "spaces or tabs"),
        (b"1 1 1 1,5\n", "decimal point"),
        (b"# c\n1 1.5 1 1\n", "line 2 .* not a whole number"),
        (b"1 -1 1 1\n", "below"),
        (b"1 1 nan\n", "NaN"),
        (b"1 1e30 1\n", r"2\*\*53"),
        (b"1 1\n", "2 or more indices"),
        (b"sptensor\n2\n2 2\n2\n1 1 1\n", "declares 2 nonzeros, but 1"),
        (b"sptensor\n2\n2 2\n1\n1 3 1\n", "line 5 .* outside the declared shape"),
        (b"sptensor\n3\n2 2\n", "lengths of 3 modes"),
        (b"sptensor\n3\n2 2 2\n1\n1 1 1\n", "declares 3 modes"),
        (b"tensor\n2\n1 1\n5\n", "not a sparse tensor"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), r"\.gz"),
    ],
)
def test_malformed_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "x.tns").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_tns(tmp_path / "x.tns")


def test_truncated_gzip(tmp_path):
    (tmp_path / "x.gz").write_bytes(gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(ValueError, match=r"whole \.gz"):
        read_tns(tmp_path / "x.gz")


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
@pytest.mark.parametrize("density", [0, 0.5])
def test_round_trip_keeps_values_and_empty_slices(tmp_path, name, density):
    dense = np.pad(random_dense((3, 4, 5), density), 1)
    write_tns(tmp_path / name, to_sparse(dense))
    np.testing.assert_array_equal(read_tns(tmp_path / name).toarray(), dense)


def test_refused_write_leaves_the_file(tmp_path):
    (path := tmp_path / "x.tns").write_text(CLEAN)
    with pytest.raises(ValueError, match="NaN"):
        write_tns(path, SparseTensor([[0], [0]], [np.nan]))
    assert path.read_text() == CLEAN


def test_reads_what_pyttb_writes(tmp_path):
    dense = random_dense((3, 4, 5), 0.3)
    pyttb.export_data(pyttb.tensor(dense).to_sptensor(), str(tmp_path / "x.tns"))
    np.testing.assert_allclose(read_tns(tmp_path / "x.tns").toarray(), dense, rtol=1e-15)


def test_files_of_other_programs(data_folder):
    tensors = {path.name: read_tns(path) for path in (data_folder / "tns-files").iterdir()}
    assert tensors["genten_C_sptensor.txt"].toarray()[3, 2, 1] == 3
    assert tensors["splatt_small.tns"].toarray()[1, 1, 1] == 6
    assert tensors["splatt_small4_zeroidx.tns"].toarray()[1, 1, 3, 0] == 2
    assert tensors["splatt_med5.tns.gz"].nnz == 100_000
    np.testing.assert_array_equal(
        tensors["pyttb_sptensor.tns"].toarray(), tensors["pyttb_sptensor_0_based.tns"].toarray()
    )


@pytest.mark.parametrize("seed", range(4))
def test_any_bytes_give_a_tensor_or_a_clear_error(tmp_path, seed):
    generator, path = np.random.default_rng(seed), tmp_path / ["x.tns", "x.gz"][seed % 2]
    pieces = [b"sptensor\n", b"# sklearn_decentral shape: ", b"9" * 30, b"9" * 5000, b"1e400", b"-"]
    pieces += [b"0", b" ", b"\n", b"\r", b"#", b"\0", b"\xff", b".", b"nan", "²٣".encode(), b"1_0"]
    starts = [
        CLEAN.encode(),
        b"sptensor\n2\n3 4\n1\n1 2 3\n",
        b"# sklearn_decentral shape: 3 4\n1 2 3",
    ]
    n_read = 0
    for _ in range(300):
        data = bytearray(starts[generator.integers(3)])
        for _ in range(generator.integers(1, 4)):
            place = generator.integers(len(data) + 1)
            data[place : place + generator.integers(3)] = pieces[generator.integers(len(pieces))]
        if seed % 2:
            data = bytearray(gzip.compress(data))
            data[generator.integers(len(data))] ^= generator.integers(2)
        path.write_bytes(data)
        tracemalloc.start()
        try:
            n_read += read_tns(path).ndim >= 2
        except ValueError as error:
            message = str(error)
        else:
            message = str(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert str(path) in message
        assert peak < 50e6
    assert 0 < n_read < 300
