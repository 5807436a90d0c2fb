import time
from pathlib import Path

import pytest

from brainscale.cluster import connect
from tests.cluster import services


@pytest.fixture(scope="session")
def small_study():
    return Path(__file__).with_name("small_study.toml")


@pytest.fixture(scope="session")
def small_reference(cli, small_study, tmp_path_factory):
    """The small study's results, from a run that nothing disturbed."""
    folder = tmp_path_factory.mktemp("reference")
    cli("run", small_study, "-o", folder)
    return folder


@pytest.fixture(scope="package")
def scheduler(tmp_path_factory):
    """A `dask scheduler` with two `dask worker` processes."""
    with services.dask_scheduler(tmp_path_factory.mktemp("scheduler")) as scheduler:
        scheduler.workers = [scheduler.add_worker() for _ in range(2)]
        with connect(scheduler=scheduler.address) as client:
            client.wait_for_workers(2, timeout=120)
        yield scheduler


@pytest.fixture
def observer(scheduler):
    """A client that only watches the scheduler."""
    import distributed

    with distributed.Client(scheduler.address, set_as_default=False) as client:
        yield client


@pytest.fixture
def slow_units(observer):
    """Hold up each unit of work, so that a test can strike between two of them."""
    import distributed

    class Slow(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **details):
            if finish == "memory" and str(key).startswith(("merge-", "score_fit-", "choose_fit-")):
                time.sleep(0.15)

    observer.register_plugin(Slow(), name="slow")
    yield
    observer.unregister_worker_plugin("slow")
