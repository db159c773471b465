"""Count what XLA would launch on an H100, for purerl and for rejax. It needs no GPU.

A launch is a kernel or a copy. A wait is a test that the host must fetch: one for each turn of a
loop whose length XLA does not know, and one for each conditional. These are counts, and not times.
"""

import argparse
import importlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from unittest import mock

from benchmarks.table import print_table
from benchmarks.workloads import WORKLOADS

TUNED_ON = "ppo-cartpole", "ppo-cartpole-x256", "dqn-cartpole", "sac-pendulum"
OTHERS = "ppo-pendulum", "ppo-breakout", "ppo-robot", "td3-pendulum", "sac-pendulum-wide"

# An H100 SXM, in the terms of XLA's GpuTargetConfigProto.
_H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 85_049_802_752,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_TARGET = f"""
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version {{ major: 12 minor: 9 }} dnn_version_info {{ major: 9 minor: 22 }}
gpu_device_info {{
    cuda_compute_capability {{ major: 9 }} {" ".join(f"{k}: {v}" for k, v in _H100.items())}
}}"""

# These name, group or order buffers, and run nothing.
_BOOKKEEPING = re.compile(
    r"parameter|constant|tuple|get-tuple-element|bitcast|opt-barrier|after-all|add-dependency"
    r"|partition-id|replica-id|.*-done"
)


def compiled_for_h100(function, key):
    import jax
    from jax.experimental import topologies

    topology = topologies.get_topology_desc("h100", "cuda", target_config=_TARGET, topology="1x1x1")
    where = jax.sharding.SingleDeviceSharding(topology.devices[0])
    lowered = jax.jit(function).lower(jax.ShapeDtypeStruct(key.shape, key.dtype, sharding=where))
    return lowered.compile({"xla_gpu_autotune_level": "0"})


def count(text, iterations):
    """The launches and the waits of a whole run, from its optimised program."""
    instructions, name = defaultdict(list), None
    for line in text.splitlines():
        if line.endswith("{") and not line.startswith(" "):
            name = "ENTRY" if line.startswith("ENTRY") else line.split()[0].lstrip("%")
        elif found := re.match(r"\s+.*? = (?:\(.*?\)|\S+) ([a-z][\w-]*)\(", line):
            instructions[name].append((found[1], line))

    def total(name, left):
        """A loop of unknown length is taken to run the iterations that are `left`, or once."""
        launches = waits = 0
        for kind, line in instructions[name]:
            if kind not in ("while", "conditional", "call"):
                launches += not _BOOKKEEPING.fullmatch(kind)
                continue
            length = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
            turns = int(length[1]) if length else max(left, 1) if kind == "while" else 1
            called = re.findall(r"(?:body|to_apply|_computations?)=(\{.*?\}|\S+)", line)
            bodies = re.findall(r"%([\w.-]+)", " ".join(called))
            inner = max(total(body, left / max(turns, 1)) for body in bodies)
            launches += turns * inner[0]
            waits += turns * (inner[1] + (kind != "call" and not length))
        return launches, waits

    return total("ENTRY", iterations)


def measure(contestant, name):
    workload = WORKLOADS[name]
    module = importlib.import_module(f"benchmarks.contestants.{contestant}")
    with mock.patch("jax.default_backend", return_value="gpu"):  # purerl asks while it traces.
        compiled = compiled_for_h100(*module.program(workload))
    launches, waits = count(compiled.as_text(), workload.iterations)
    memory = compiled.memory_analysis()
    return {
        "launches": launches / workload.iterations,
        "waits": waits / workload.iterations,
        "MB": (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6,
    }


def compare(name):
    from benchmarks.peers import peer_python

    def in_process(contestant, python):
        command = [python, "-m", "benchmarks.launches", "--contestant", contestant, name]
        env = os.environ | {"JAX_PLATFORMS": "cpu"}
        return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])

    ours, theirs = in_process("purerl", sys.executable), in_process("rejax", peer_python("rejax"))
    return {
        "workload": name,
        "launches an iteration": f"{ours['launches']:,.0f} / {theirs['launches']:,.0f}",
        "ratio": f"{ours['launches'] / theirs['launches']:.2f}",
        "waits": f"{ours['waits']:.2g} / {theirs['waits']:.2g}",
        "MB": f"{ours['MB']:.3g} / {theirs['MB']:.3g}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*TUNED_ON, *OTHERS])
    parser.add_argument("--contestant", help="print only this one's counts, as JSON")
    args = parser.parse_args()
    if args.contestant:
        for name in args.workloads:
            print(json.dumps(measure(args.contestant, name)), flush=True)
    else:
        print("Pairs are purerl / rejax.\n")
        print_table([compare(name) for name in args.workloads])


if __name__ == "__main__":
    main()
