"""Kill `purerl train` at random moments, resume it each time, and compare with a quiet run."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.table import print_table
from purerl.experiment.runs.array_files import read_item
from purerl.experiment.runs.checkpoints import newest_first

SAVES = 50

# Name: the command's arguments, and its steps.
RUNS = {
    "ppo": ("ppo-cartpole", 1_024_000),
    "sac": ("sac-pendulum", 6_000),
    "dqn": ("dqn-cartpole --prioritized", 100_000),
}


def train(arguments, folder):
    command = [sys.executable, "-m", "purerl", "train", *arguments, "--out", folder, "--resume"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def finish(process):
    errors = process.communicate()[1]
    if process.returncode or "warning" in errors:
        raise RuntimeError(errors)


def saves_under_way(folder):
    return {*folder.glob("checkpoints/*.partial"), *folder.glob("best/*.partial")}


def logged_steps(folder):
    path = folder / "metrics.csv"
    rows = path.read_text().split("\n")[1:-1] if path.exists() else []
    return int(rows[-1].split(",")[1]) if rows else 0


def kill_once(arguments, folder, steps, in_a_save, delay):
    """`delay` seconds after it has passed `steps`, or then begun a save. Says if one was cut."""
    starts, stale = set(folder.glob("tensorboard/*/*")), saves_under_way(folder)
    with train(arguments, folder) as process:

        def wait_until(condition):
            while not condition() and process.poll() is None:
                time.sleep(0.005)

        wait_until(lambda: set(folder.glob("tensorboard/*/*")) - starts)
        wait_until(lambda: logged_steps(folder) >= steps)
        wait_until(lambda: not in_a_save or saves_under_way(folder) - stale)
        time.sleep(delay)
        process.kill()
        errors = process.communicate()[1]
    if process.returncode != -signal.SIGKILL or "warning" in errors:
        raise RuntimeError(f"The run was to be killed at {steps} steps, and said: {errors}")
    return bool(saves_under_way(folder) - stale)


def outcome(folder):
    """The bytes of the CSV, and of every array in the last checkpoint and the best one."""
    (best,), last = newest_first(folder / "best"), newest_first(folder / "checkpoints")[0]
    items = [read_item(path) for path in (last / "policy", last / "resume", best / "policy")]
    arrays = [{name: x.tobytes() for name, x in item.arrays.items()} for item in items]
    return (folder / "metrics.csv").read_bytes(), arrays


def trial(name, seeds, kills):
    source, total = RUNS[name]
    arguments = f"{source} --seeds {seeds} --total-timesteps {total}".split()
    chance = random.Random(f"{name} {seeds}")
    with tempfile.TemporaryDirectory() as scratch:
        quiet, killed = Path(scratch, "quiet"), Path(scratch, "killed")
        finish(train(arguments, quiet))
        arguments += ["--checkpoint-every", str(total // SAVES)]
        cut_saves = sum(
            kill_once(arguments, killed, steps, chance.random() < 0.4, chance.uniform(0, 0.15))
            for steps in sorted(chance.uniform(0, 0.8 * total) for _ in range(kills))
        )
        finish(train(arguments, killed))
        same = outcome(killed) == outcome(quiet)
    row = {"run": name, "seeds": seeds, "kills": kills, "in a save": cut_saves, "same bits": same}
    print(row, file=sys.stderr, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills = parser.parse_args().kills
    with ThreadPoolExecutor(2) as pool:
        trials = [pool.submit(trial, name, seeds, kills) for name in RUNS for seeds in (1, 3)]
    rows = [trial.result() for trial in trials]
    print_table(rows)
    sys.exit(not all(row["same bits"] for row in rows))


if __name__ == "__main__":
    main()
