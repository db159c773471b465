import gc
import os
import socket

import jax
import pytest

# The programs are tiny, so tracing and compiling are nearly all of the time, and these cut it to a
# third. The README's example, which runs in a process of its own, keeps the usual settings.
jax.config.update("jax_disable_most_optimizations", True)
gc.set_threshold(200_000, 50, 100)
if jax.__version_info__ < (0, 11):  # XLA's flags come and go, and an unknown one is fatal.
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )

_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, *_, **__: _compilations.append(name) if "backend_compile" in name else None
)


@pytest.fixture(scope="session", autouse=True)
def _own_compilation_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MPLBACKEND", "agg")
        yield


@pytest.fixture(scope="session")
def only_loopback():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("this starts servers, so it runs only under `python -m tests.loopback`")


@pytest.fixture
def compilations():
    """A list that grows by one for each program that XLA compiles during the test."""
    _compilations.clear()
    return _compilations
