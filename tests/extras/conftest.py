import contextlib
import os
import tempfile
from pathlib import Path

import pytest

# Each of these stops a contact that Ray makes by default.
RAY_ON_LOOPBACK = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
}
# The workers must round as this process does, and may start slowly beside other tests.
WORKERS = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "RAY_raylet_start_wait_time_s": "180"}
NODE = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "include_dashboard": False}


@pytest.fixture(scope="module")
def ray_cluster(only_loopback):
    """A head node with one CPU."""
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory())
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        own = {"HOME": home, "RAY_TMPDIR": home, "PYTHONPATH": os.getcwd()}
        for name, value in (RAY_ON_LOOPBACK | WORKERS | own).items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args=NODE | {"num_cpus": 1})
        stack.callback(cluster.shutdown)
        stack.callback(ray.shutdown)
        cluster.add_worker_node = lambda **more: cluster.add_node(num_cpus=1, **NODE, **more)
        yield cluster
