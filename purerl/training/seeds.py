"""Training several seeds, watched from the host."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from purerl.core import checks
from purerl.core.agent import Metrics
from purerl.core.config import Config
from purerl.envs.registry import checked_env
from purerl.ops.keys import is_key
from purerl.training.agents import fresh_state
from purerl.training.loop import RunState, TrainResult, make_train
from purerl.training.memory import check_replay_fits
from purerl.training.placement import MAX_LOGS_A_CALL, join, place

# JAX drops the upper bits of a larger seed, so two seeds could give one run.
_MAX_SEED = 2**32 - 1

# Long enough to hide the cost of a call, and short enough for the bar and for Ctrl-C.
_SECONDS_A_CALL = 2.0


def train_seeds(
    cfg: Config,
    seeds: int | Iterable[int],
    *,
    callback: Callable[[RunState, Metrics], bool | None] | None = None,
    progress: bool = False,
) -> TrainResult:
    """The runs of `jax.random.key(seed)` for each seed, placed in the fastest way for this machine.

    An integer `n` means `range(n)`. The result has a leading seed axis. So have the arguments of
    `callback(run_state, metrics)`, which runs on the host at each log point; if it returns True,
    training stops there. `progress` shows a bar.
    """
    if checks.is_traced((cfg, seeds)):
        raise ValueError(
            "train_seeds runs on the host, so it cannot be traced; "
            "inside jit or vmap, use jax.vmap(make_train(cfg))."
        )
    keys = [jax.random.key(np.uint32(seed)) for seed in _seed_list(seeds)]
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is {callback!r}; pass a function of (run_state, metrics).")
    logs_left, env = make_train(cfg).num_logs, checked_env(cfg.env, cfg.env_options)
    check_replay_fits(fresh_state.eval_shape(env.spec, cfg), len(keys))

    history, logs = [], 1
    with (
        _progress_bar(cfg, progress) as bar,
        contextlib.closing(place(env, cfg, keys)) as placed,
    ):
        bar.set_description_str("training", refresh=False)
        bar.reset()
        while logs_left:
            started = time.perf_counter()
            history.append(placed.advance(logs))
            logs_left -= logs
            latest = {name: values[:, -1] for name, values in history[-1].items()}
            bar.set_postfix_str(f"return {latest['episode_return'].mean():.4g}", refresh=False)
            bar.update(min(int(latest["timesteps"][0]), bar.total) - bar.n)
            if callback is None:
                fitting = int(logs * _SECONDS_A_CALL / (time.perf_counter() - started))
                logs = min(max(fitting, 1), logs_left, MAX_LOGS_A_CALL)
            elif callback(placed.runs(), latest):
                break
        return TrainResult(placed.finish().state, jax.device_put(join(history)))


def _seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, jax.Array) and (is_key(seeds) or seeds.dtype == np.uint32):
        raise ValueError("seeds holds random keys; give a number of seeds, or a list of integers.")
    if not isinstance(seeds, Iterable) or getattr(seeds, "ndim", None) == 0:
        return list(range(checks.count("seeds", seeds)))
    listed = [checks.whole(0)(f"seeds[{index}]", seed) for index, seed in enumerate(seeds)]
    if not listed or max(listed) > _MAX_SEED:
        raise ValueError(f"seeds is {seeds!r}; give one or more seeds from 0 to {_MAX_SEED}.")
    return listed


def _progress_bar(cfg: Config, shown: bool) -> Any:
    steps = cfg.num_iterations * cfg.num_envs * cfg.num_steps
    return tqdm(total=steps, desc="compiling", unit=" steps", unit_scale=True, disable=not shown)
