import os
from importlib.util import find_spec
from pathlib import Path

import pytest

os.environ.update(NO_GCE_CHECK="true", MPLBACKEND="agg")

collect_ignore = ["start_with_tf_config.py", "distributed/lose_a_rank.py"]  # Scripts.
if find_spec("gensim") is None:
    collect_ignore.append("embedding/vectors/against_gensim.py")


def pytest_collection_modifyitems(items):
    """Let jobs run late. With an empty cache, each of their ranks would compile every kernel."""
    items.sort(key=lambda item: item.path.stem == "test_jobs" or item.path.parent.name == "dask")


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets that are too large, or not ours, to ship."""
    if not (folder := os.environ.get("SKLEARN_DECENTRAL_DATA")):
        pytest.skip("needs the data folder, and SKLEARN_DECENTRAL_DATA is not set")
    return Path(folder)
