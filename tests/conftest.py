import contextvars
import os
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which the project may not redistribute."""
    folder = Path(os.environ.get("BRAINSCALE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("The real data sets are absent; set BRAINSCALE_TEST_DATA to their folder.")
    return folder


@pytest.fixture(scope="session")
def cluster_address():
    from brainscale.cluster import connect

    # In a context of its own, and closed: otherwise this client would be the current one in every later test.
    context, session = contextvars.copy_context(), ExitStack()
    client = context.run(session.enter_context, connect(workers=2))
    address = client.scheduler.address
    client.close()
    yield address
    context.run(session.close)


@pytest.fixture
def client(cluster_address):
    """A client of two worker processes on loopback, which all tests share."""
    from brainscale.cluster import connect

    with connect(scheduler=cluster_address) as client:
        yield client


@pytest.fixture(scope="session")
def cli(cluster_address):
    """Run a command in this process, on the shared cluster. Returns its output."""
    from brainscale.cli import main
    from brainscale.cluster import connect

    def run(*arguments, fails=False):
        with connect(scheduler=cluster_address):
            result = CliRunner().invoke(main, [str(part) for part in arguments], catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result.output

    return run
