import os

import pytest
from hypothesis import settings

import parc_dash as parc
from parc_dash.threads import limit_threads_permanently

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
limit_threads_permanently()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep the tests away from the user's own settings, cache and uploads."""
    for name in [name for name in os.environ if name.startswith("PARC_")]:
        del os.environ[name]
    os.environ["PARC_DATA_DIR"] = str(tmp_path_factory.mktemp("data"))
    os.environ["PARC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def recordings():
    return parc.preset("paper-cycle").recordings()


@pytest.fixture(scope="session")
def model(recordings):
    return parc.train(recordings, parc.preset("paper-cycle").settings)
