"""These tests run on JAX's default device. A CPU runs the programs that an accelerator would."""

import jax
import pytest

from tests.probes import as_on_an_accelerator


def pytest_report_header():
    return f"device: {jax.devices()[0].device_kind}"


@pytest.fixture(autouse=True)
def _as_users_run_it():
    if jax.default_backend() != "cpu":
        jax.config.update("jax_disable_most_optimizations", False)
    with as_on_an_accelerator():
        yield
