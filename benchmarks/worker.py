"""One contestant in a process of its own, which runs when it is asked to."""

import importlib
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.workloads import WORKLOADS, scaled

ROOT = Path(__file__).resolve().parent.parent


class Worker:
    """The asking side. Use it in a `with`."""

    def __init__(self, python, contestant, workload_name, scale):
        self._name = contestant
        command = [python, "-m", "benchmarks.worker", contestant, workload_name, str(scale)]
        self._process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def ask(self, request):
        """Ask "ready" to wait for the imports, "run" to time a run, or "score" to evaluate it."""
        print(request, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise SystemExit(f"The {self._name} worker stopped; its error is above.")
        return json.loads(answer)


def serve(contestant, workload_name, scale=1):
    answers, sys.stdout = sys.stdout, sys.stderr
    import jax

    # A warm cache would hide the compiling.
    jax.config.update("jax_enable_compilation_cache", False)
    module = importlib.import_module(f"benchmarks.contestants.{contestant}")
    jax.block_until_ready(jax.jit(lambda x: x + 1)(0))  # Starts the back end and the compiler.
    run, final_return = module.prepare(scaled(WORKLOADS[workload_name], float(scale)))

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    for request in map(str.strip, sys.stdin):
        if request == "ready":
            answer = {}
        elif request == "run":
            events.clear()
            start = time.perf_counter()
            outcome = jax.block_until_ready(run())
            answer = {
                "seconds": time.perf_counter() - start,
                "compilations": sum("backend_compile" in name for name in events),
            }
        else:
            answer = {
                "return": float(final_return(outcome)),
                "device": jax.devices()[0].device_kind,
            }
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
