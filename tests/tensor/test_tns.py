import gzip
import tracemalloc
from importlib.util import find_spec

import numpy as np
import pytest
import pyttb

from sklearn_decentral import SparseTensor
from sklearn_decentral.tensor import _tns, read_tns, write_tns

from ..tensors import random_dense, to_sparse
from ..test_package import run_python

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
    "GenTen's comments": "// note\n1 1 2 1.5\n// more\n2 3 1 -2\n",
    "stray spaces": CLEAN.replace(" ", "\xa0").replace("\n", " \n"),
    "extended FROSTT": "# extended FROSTT format\n3 2\n2 3 2\n" + CLEAN,
    "extended FROSTT of older MLIR": "; extended FROSTT format\n3 2\n2 3 2\n" + CLEAN,
    "ParTI": "3\n2 3 2\n" + CLEAN,
    "ParTI with a count": "3\n2 3 2\n2\n" + CLEAN,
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
        (b"3 2\n2 2 2\n1 1 1 1\n", "declares 2 nonzeros, but 1"),
        (b"3\n2 2 2\n1 3 1 1\n", "line 3 .* outside the declared shape"),
        (b"3\n2 2 2\n1 1 1 \n", "a value, but line 3 has 3 columns"),
        (b"1 1 2 \n2 3 1 \n", "blank value column"),
        (b"# c\n1\t1\t2\t\r\n2\t3\t1", "line 2 .* blank value column"),
        (b"1.0 1.0 2.0 \n", "blank value column"),
        (b"sptensor\n2\n3 3\n1\n1 2 5\n", "index_base=0 or index_base=1"),
        (b"tensor\n2\n1 1\n5\n", "not a sparse tensor"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0), r"\.gz"),
    ],
)
def test_malformed_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "x.tns").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_tns(tmp_path / "x.tns")


@pytest.mark.parametrize(
    "header",
    ["# sklearn_decentral shape: 4 5 6\n", "3\n4 5 6\n", "3 2\n4 5 6\n"],
    ids=["version 0.1.0", "ParTI", "extended FROSTT"],
)
def test_a_declared_shape_keeps_empty_slices(tmp_path, header):
    (path := tmp_path / "x.tns").write_text(header + CLEAN)
    X = read_tns(path)
    assert (X.shape, X.nnz, X.toarray()[1, 2, 0]) == ((4, 5, 6), 2, -2)


@pytest.mark.parametrize(
    ("entry", "cell"),
    [
        ("0 1 5", [0, 1]),
        ("1 4 5", [0, 3]),
        ("1 2 5.000000000000000e+00", [1, 2]),  # GenTen
        ("1 2 5.0000000000000000e+00", [0, 1]),  # pyttb
    ],
)
def test_the_base_under_a_bare_header(tmp_path, entry, cell):
    (path := tmp_path / "x.tns").write_text(f"sptensor\n2\n4 4\n1\n{entry}\n")
    assert read_tns(path).coords[:, 0].tolist() == cell


@pytest.mark.parametrize(
    ("line", "message"),
    [("", None), ("1 1 1", "3 columns"), ("1 1 1 inf", "infinite"), ("9 1 1 1", "outside")],
)
def test_blocks_of_any_size(tmp_path, monkeypatch, line, message):
    text = "# c\n" * 20 + "3\n2 3 2\n" + "\n" * 50 + CLEAN * 10 + f"{line}\n"
    (path := tmp_path / "x.tns").write_text(text)
    for size in range(13, 40):
        monkeypatch.setattr(_tns, "_BLOCK", size)
        if message is None:
            assert sorted(read_tns(path).values) == [-20, 15]
        else:
            with pytest.raises(ValueError, match=f"line 93 .*{message}"):
                read_tns(path)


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


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("shape", [(2, 3), (4, 3), (2, 2**60)])
def test_round_trip_keeps_stored_zeros_and_adds_none(tmp_path, shape, header):
    X = SparseTensor([[0, 1], [0, 2]], [1.5, -0.0], shape)
    write_tns(tmp_path / "x.tns", X, header=header)
    read = read_tns(tmp_path / "x.tns")
    assert (read.shape, read.coords.tolist()) == (shape, X.coords.tolist())
    assert read.values.tolist() == [1.5, 0]


def test_what_other_programs_get(tmp_path):
    X, path = SparseTensor([[0, 1], [0, 2]], [1.5, 2], (4, 3)), tmp_path / "x.tns"
    write_tns(path, X)
    assert path.read_text() == "1 1 1.5\n2 3 2.0\n4 3 -0.0\n"
    write_tns(path, X, header=True)
    assert path.read_text() == "sptensor indices-start-at-one\n2\n4 3\n2\n1 1 1.5\n2 3 2.0\n"
    np.testing.assert_array_equal(pyttb.import_data(str(path)).full().data, X.toarray())


@pytest.mark.skipif(not find_spec("pygenten"), reason="needs the bench group")
def test_a_round_trip_through_genten(tmp_path):
    dense = np.pad(random_dense((3, 4, 5), 0.5), 1)
    write_tns(tmp_path / "plain", to_sparse(dense))
    write_tns(tmp_path / "declared", to_sparse(dense), header=True)
    code = """
from pygenten import export_sptensor, import_sptensor
export_sptensor("plain", import_sptensor("plain", index_base=1))
export_sptensor("declared", import_sptensor("declared"))
"""
    run_python(code, tmp_path)
    for name in ("plain", "declared"):
        np.testing.assert_allclose(read_tns(tmp_path / name).toarray(), dense, rtol=1e-14)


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
