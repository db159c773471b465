"""What `tuned_config` makes of each task of a suite. Run it where that suite is installed."""

import argparse
import collections
import importlib
import warnings

import gymnasium

import purerl
from benchmarks.table import print_table


def tasks(suite):
    if suite == "playground":
        return importlib.import_module("purerl.envs.suites.playground").names()
    if suite == "mjlab":
        return importlib.import_module("mjlab.tasks.registry").list_tasks()
    importlib.import_module("isaaclab_tasks")
    return [id for id, spec in gymnasium.registry.items() if "env_cfg_entry_point" in spec.kwargs]


def outcome(id):
    """Its kind, and what was said."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            purerl.tuned_config(id)
        except ValueError as error:
            is_missing = "no settings" in str(error)
            return "has no such settings" if is_missing else "refused", str(error)
    notes = [str(x.message) for x in caught if "no equal in purerl" in str(x.message)]
    return ("translated, with notes", notes[0]) if notes else ("translated whole", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["isaaclab", "mjlab", "playground"])
    suite, counts = parser.parse_args().suite, collections.Counter()
    for task in tasks(suite):
        kind, text = outcome(f"{suite}/{task}")
        counts[kind] += 1
        if text:
            print(text)
    print_table([{kind: str(count) for kind, count in sorted(counts.items())}])


if __name__ == "__main__":
    main()
