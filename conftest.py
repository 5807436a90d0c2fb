"""The isolation that the tests and the docstring examples share.

It lies here, above both `tests/` and `brainscale/`, so that it covers the examples and is not in the wheel.
"""

import gc
import os

import dask
import pytest
from threadpoolctl import threadpool_limits

from brainscale.cluster.clients import KEEP_FREED_MEMORY, NO_MONITORING
from tests.cluster import services

# Before any worker starts, since workers take their keys and endpoint from the environment.
_S3_PORT = services.isolate_from_aws()

# Several clusters and test processes share the cores. Idle threads and monitors would waste a fifth of them.
os.environ |= {
    "DASK_" + key.upper().replace(".", "__").replace("-", "_"): str(v) for key, v in NO_MONITORING.items()
}
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# The test processes start after this, and keep freed memory for the next array, as local workers do.
os.environ |= {key.rpartition(".")[2]: str(size) for key, size in KEEP_FREED_MEMORY.items()}
dask.config.refresh()
threadpool_limits(1)


def pytest_collection_finish():
    """The libraries' objects live to the end. As in the command, they are spared the search for cycles."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_ignore_collect(collection_path):
    """Only tests and files with examples are imported. Others may be scripts, or need an optional library."""
    if collection_path.suffix != ".py" or collection_path.name.startswith("test_"):
        return None
    return True if ">>>" not in collection_path.read_text(encoding="utf-8") else None


@pytest.fixture(autouse=True)
def _examples_run_in_an_empty_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture(scope="session")
def s3():
    with services.s3_server(_S3_PORT) as server:
        yield server
