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
def slow_units(observer, tmp_path_factory):
    """Hold up each unit of work, so that a test can strike between two. Lists the units run so far."""
    import distributed

    (log := tmp_path_factory.mktemp("units") / "log").touch()

    class Slow(distributed.WorkerPlugin):
        def setup(self, worker):
            from brainscale.store import checkpoints

            self.write = checkpoints.write_whole

            def write(path, content):
                time.sleep(0.25)
                with log.open("a") as file:
                    print(path, file=file)
                self.write(path, content)

            checkpoints.write_whole = write

        def teardown(self, worker):
            from brainscale.store import checkpoints

            checkpoints.write_whole = self.write

    observer.register_plugin(Slow(), name="slow")
    yield lambda: log.read_text().splitlines()
    observer.unregister_worker_plugin("slow")
