"""The flags that join one command on several hosts into one job."""

import argparse

import jax

from purerl.cli.main import Parser
from purerl.core import checks


def add_process_flags(parser: Parser) -> None:
    add = parser.add_argument_group("on several hosts").add_argument
    add("--coordinator", metavar="IP:PORT", help="where process 0 listens; `auto` under Slurm")
    add("--num-processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="I", help="this one's number, from 0")


def join_processes(parsed: argparse.Namespace) -> None:
    """Call it before anything starts a JAX back end."""
    address, count, index = parsed.coordinator, parsed.num_processes, parsed.process_id
    if address is None:
        if (count, index) != (None, None):
            raise ValueError("--num-processes and --process-id need --coordinator IP:PORT.")
        return
    if address == "auto":
        jax.distributed.initialize(num_processes=count, process_id=index)
        return
    if checks.host_and_port(address) is None:
        raise ValueError(f"--coordinator is {address!r}; give process 0's IP:PORT, or auto.")
    if count is None or index is None or not 0 <= index < count:
        raise ValueError(
            f"--num-processes is {count} and --process-id is {index}; "
            "give both, and number the processes from 0."
        )
    jax.distributed.initialize(
        address,
        count,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
