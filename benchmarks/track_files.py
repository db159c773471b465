"""The time and the memory that loading a track file takes, by its rows."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import purerl
from benchmarks.scaling import peak_memory
from benchmarks.table import print_table


def load(path):
    purerl.make_env("purerl/Crossroads")
    before, start = peak_memory(), time.perf_counter()
    env = purerl.make_env("purerl/Crossroads", tracks=path)
    assert env.expert_metrics
    return time.perf_counter() - start, peak_memory() - before


def main():
    rows, spawn = [], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        purerl.make_env("purerl/Crossroads").write_tracks(path := Path(folder, "tracks.csv"))
        header, *lines = path.read_text().splitlines(keepends=True)
        for copies in (5, 12, 25, 50):
            with path.open("w") as file:
                file.write(f"case_id,{header}")
                file.writelines(f"{case},{line}" for case in range(copies) for line in lines)
            with ProcessPoolExecutor(1, spawn) as process:
                seconds, added = process.submit(load, path).result()
            count = f"{copies * len(lines):,}"
            rows.append({"rows": count, "seconds": f"{seconds:.1f}", "MB": f"{added / 1e6:.0f}"})
    print_table(rows)


if __name__ == "__main__":
    main()
