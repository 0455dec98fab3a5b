"""Where a ring job can be reached, from its first moment on."""

import socket
import sys

import pytest

from sklearn_decentral.backends import BackendError
from sklearn_decentral.backends._tf_config import Cluster
from sklearn_decentral.backends.ring._confinement import confined

from ...launch import can_isolate, require, run_isolated

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's socket options")


@pytest.mark.parametrize(
    ("layout", "answering"), [("one-host", []), ("two-hosts", ["10.1.0.1", "fd01::1"])]
)
def test_a_ring_answers_only_where_its_ranks_are(layout, answering):
    require("tensorflow")
    if not can_isolate():
        pytest.skip("Network namespaces are not allowed")
    output = run_isolated(sys.executable, "-m", "tests.backends.ring.knock_on_a_ring", layout)
    assert f"2 ports answer on {answering}" in output


def test_another_jobs_port_is_not_shared():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        cluster = Cluster([f"127.0.0.1:{taken.getsockname()[1]}", "127.0.0.1:1"], 0)
        with pytest.raises(BackendError, match="must be free"), confined(cluster):
            pass
