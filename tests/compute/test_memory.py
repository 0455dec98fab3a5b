"""The memory guard, and files that unpack to more than it allows."""

import sys

import pytest

from sklearn_decentral.compute._cgroups import memory_limits
from sklearn_decentral.compute._memory import _memory_limit, check_projected_memory

from ..test_package import run_python

V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.mark.parametrize(
    ("group", "root", "kind", "files"),
    [
        ("0::/", "/", "cgroup2 cgroup2 rw", {V2: 7}),
        ("0::/job/step", "/", "cgroup2 none rw", {f"job/{V2}": 7, f"job/step/{V2}": "max"}),
        ("0::/job/step", "/", "cgroup2 none rw", {f"other/{V2}": 1, f"job/step/{V2}": 7}),
        ("4:cpu,memory:/a/b", "/", "cgroup cgroup rw,cpu,memory", {V1: 2**62, f"a/{V1}": 7}),
        ("4:memory:/docker/id/a", "/docker/id", "cgroup cgroup rw,memory", {V1: 9, f"a/{V1}": 7}),
    ],
)
def test_limits_of_control_groups(tmp_path, group, root, kind, files):
    (tmp_path / "cgroup").write_text(f"5:pids:/other\n{group}\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 {root} {tmp_path} rw shared:9 - {kind}\n")
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert min(memory_limits(tmp_path)) == 7


def test_a_beginning_counts_once_it_is_large_or_far_too_much():
    limit = int(_memory_limit())
    check_projected_memory(limit // 1000, 1 / 2000, "A little too much", "")
    for n_bytes, share in [(limit // 10, 1 / 20), (limit // 1000, 1e-6)]:
        with pytest.raises(ValueError, match=f"need {n_bytes / share / 2**30:,.1f} GiB"):
            check_projected_memory(n_bytes, share, "It", "")


UNPACK = r"""
import gzip, pathlib, psutil, pytest, resource, sys
from sklearn_decentral import WordRankEmbedding
from sklearn_decentral.tensor import read_tns

model = WordRankEmbedding(min_count=1, max_iter=1, n_threads=1).fit(["a b"])
model.transform(["a"])
used = getattr(psutil.Process().memory_info(), "{usage}")
resource.setrlimit(resource.{limit}, (used + 2**29, used + 2**29))
path = pathlib.Path(r"{folder}", "big.gz")
for read, unit, message in [
    (read_tns, b"1 1 1 1\n", "would need .* GiB"),
    (read_tns, b"1 1 1 1 ", "line 1 has more than"),
    (model.score_similarities, b"a b 1.0\n", "GiB"),
    (model.score_analogies, b"a b a b\n", "GiB"),
    (model.transform, b"a b a b\n", "GiB"),
    (model.fit, b"abababab", "characters without a space"),
]:
    path.write_bytes(gzip.compress(unit * 2**17) * 2**12)  # 4 GiB
    with pytest.raises(ValueError, match=message):
        read(path)
    print("refused")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_files_that_unpack_to_gigabytes(tmp_path, limit, usage):
    output = run_python(UNPACK.format(limit=limit, usage=usage, folder=tmp_path))
    assert output.split() == ["refused"] * 6
