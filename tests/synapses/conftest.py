import dask
import pytest

import brainscale


@pytest.fixture(autouse=True)
def _without_threads(request):
    """Small graphs run fastest in the test's own thread."""
    with dask.config.set({} if "client" in request.fixturenames else {"scheduler": "synchronous"}):
        yield


@pytest.fixture(scope="session")
def cubes():
    return brainscale.simulate_cubes(count=120, failures=0)


@pytest.fixture(scope="session")
def unseen():
    return brainscale.simulate_cubes(count=200, failures=0, seed=1)


@pytest.fixture(scope="session")
def model(cubes):
    return brainscale.train_synapses(cubes)


@pytest.fixture(scope="session")
def smith(real_data):
    folder = real_data / "synapses" / "smith200"
    return brainscale.read_cubes(folder / "cubes.npz", folder / "labels.csv").compute()
