import jax
import pytest

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **__: _compilations.append(name) if "backend_compile" in name else None
)


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles during the test."""
    _compilations.clear()
    return _compilations
