import pytest

from purerl.envs.hosts import live


@pytest.fixture(autouse=True)
def _no_live_simulators():
    yield
    live._close_where(lambda id: True)
