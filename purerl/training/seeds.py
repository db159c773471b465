"""Training several seeds, watched from the host."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from purerl.core import checks
from purerl.core.config import Config
from purerl.envs.hosts.live import check_runs_in_turn, each_from_the_start, is_host
from purerl.fast.keys import is_key
from purerl.training.driver import Callback, Driver
from purerl.training.loop import TrainResult
from purerl.training.memory_checks import check_seed_count
from purerl.training.parallel.stacking import stack, stack_metrics, take_lanes
from purerl.training.scheduled_agent import check_config

# JAX drops the upper bits of a larger seed, so two seeds could give one run.
_MAX_SEED = 2**32 - 1


def train_seeds(
    cfg: Config,
    seeds: int | Iterable[int],
    *,
    callback: Callback | None = None,
    progress: bool = False,
) -> TrainResult:
    """The runs of `jax.random.key(seed)` for each seed, placed in the fastest way for this machine.

    An integer `n` means `range(n)`. The result has a leading seed axis. So have the arguments of
    `callback(run_state, metrics)`, which runs on the host at each log point; if it returns True,
    training stops there. `progress` shows how far it has come.

    A simulator outside JAX trains the seeds in turn. The callback then gets one seed, and stops
    only that one, whose remaining metrics are NaN.
    """
    seeds = seed_list(cfg, seeds)
    if takes_turns(cfg, seeds):
        Driver([cfg], seeds, callback, progress).check_memory(copied=True)
        check_runs_in_turn(cfg.env, len(seeds))
        with each_from_the_start([cfg.env]):
            return side_by_side([_train(cfg, [seed], callback, progress) for seed in seeds])
    return _train(cfg, seeds, callback, progress)


def takes_turns(cfg: Config, seeds: list[int]) -> bool:
    check_config(cfg)
    return is_host(cfg.env) and len(seeds) > 1


def side_by_side(results: list[TrainResult]) -> TrainResult:
    """Results of one seed each, as one."""
    lanes = [take_lanes(result, 0) for result in results]
    metrics = stack_metrics([lane.metrics for lane in lanes])
    return TrainResult(stack([lane.state for lane in lanes]), jax.device_put(metrics))


def _train(cfg: Config, seeds: list[int], callback: Callback | None, progress: bool) -> TrainResult:
    with Driver([cfg], seeds, callback, progress) as driver:
        driver.start()
        while not driver.finished:
            if driver.advance(cfg.num_iterations, pause_at_log=callback is not None):
                driver.call_back()
        return TrainResult(
            driver.placed.finish().run.state, jax.device_put(driver.history().metrics)
        )


def seed_list(cfg: Config, seeds: Any) -> list[int]:
    if checks.is_traced((cfg, seeds)):
        raise ValueError(
            "train_seeds, run and sweep work from the host, so they cannot be traced; "
            "inside jit or vmap, use jax.vmap(make_train(cfg))."
        )
    if isinstance(seeds, jax.Array) and (is_key(seeds) or seeds.dtype == np.uint32):
        raise ValueError("seeds holds random keys; give a number of seeds, or a list of integers.")
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", None) == 0:
        seeds = range(checks.count("seeds", seeds))
    if isinstance(seeds, range):
        check_seed_count(max((seeds.stop - seeds.start) // seeds.step, 0))
    listed = [checks.whole(0)(f"seeds[{index}]", seed) for index, seed in enumerate(seeds)]
    if not listed or max(listed) > _MAX_SEED:
        raise ValueError(f"seeds is {seeds!r}; give one or more seeds from 0 to {_MAX_SEED}.")
    return listed
