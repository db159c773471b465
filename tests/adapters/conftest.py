import pytest

from purerl.envs import hosts


@pytest.fixture(autouse=True)
def _no_live_simulators():
    yield
    hosts._close_where(lambda id: True)
