"""One attempt at a task, in a new process that has imported nothing else."""

import importlib
import json
import os
import sys
import time

TARGETS = {"CartPole-v1": 475, "Acrobot-v1": -100, "Pendulum-v1": -200}
EPISODES = 32
_SECONDS_BETWEEN_CHECKS = 0.1


class Judge:
    """A clock from the process's start, which stands still while a policy is evaluated."""

    def __init__(self, started, target, deadline):
        self._started, self._target, self._deadline = started, target, deadline
        self._checked = 0.0
        self.seconds, self.steps = float("inf"), None

    def is_over(self, steps, mean_return, *, last=False):
        seconds = time.time() - self._started
        if seconds > self._deadline:
            return True
        # Slow learners get longer gaps, of a hundredth of their time.
        if not last and seconds - self._checked < max(_SECONDS_BETWEEN_CHECKS, seconds / 100):
            return False
        if mean_return() >= self._target:
            self.seconds, self.steps = seconds, int(steps)
            return True
        self._started, self._checked = time.time() - seconds, seconds
        return False


if __name__ == "__main__":
    library, task, name, seed, started, deadline = json.loads(sys.argv[1])
    judge = Judge(started, TARGETS[task], deadline)
    importlib.import_module(f"benchmarks.solving.{library}").train(task, name, seed, judge)
    print(json.dumps([judge.seconds, judge.steps]), flush=True)
    os._exit(0)  # Shutting down takes seconds.
