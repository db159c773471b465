"""Whether a finished run is broken, judged by all that it logged."""

import math

import jax
import numpy as np

from purerl.core.config import Config
from purerl.training.loop import TrainResult

_MOST = 0.5
_TOLERATED_ROWS = 0.01
_UPDATE_FACTORS = "num_epochs", "num_minibatches", "gradient_steps"


def fault_of(cfg: Config, result: TrainResult) -> str:
    """Of any of its seeds. It is empty for a healthy run, also after a glitch that it survived."""
    metrics = {name: np.asarray(x, np.float64) for name, x in result.metrics.items()}
    learned = jax.tree.leaves((result.state.params, result.state.normalizers))
    if not all(np.isfinite(x).all() for x in learned):
        return "diverged"
    if not metrics["timesteps"].size:
        return "no score"
    if _has_bad_rows(cfg, metrics):
        return "not finite"
    return "diverged" if _skips_its_updates(cfg, metrics) else ""


def last_scores(logged: np.ndarray) -> np.ndarray:
    """By seed. A NaN at the end gives way to the value before it, within the run's last tenth."""
    scores = np.full(len(logged), np.nan)
    for column in logged[:, -1 - max(logged.shape[1] // 10, 1) :].T:
        scores = np.where(np.isnan(column), scores, column)
    return scores


def _skips_its_updates(cfg: Config, metrics: dict[str, np.ndarray]) -> bool:
    """A gradient that is not finite is skipped, so the parameters alone would not show it."""
    iterations = np.diff(metrics["timesteps"], prepend=0) / (cfg.num_envs * cfg.num_steps)
    planned = iterations * math.prod(getattr(cfg, name, 1) for name in _UPDATE_FACTORS)
    for name in (name for name in metrics if name.startswith("skipped_")):
        skipped, taken = metrics[name], metrics.get(name.removeprefix("skipped_"))
        tried = planned if taken is None else skipped + taken
        for stretch in (slice(-1, None), slice(None)):
            if (np.nansum(skipped[:, stretch], 1) > _MOST * np.nansum(tried[:, stretch], 1)).any():
                return True
    return False


def _has_bad_rows(cfg: Config, metrics: dict[str, np.ndarray]) -> bool:
    """One bad observation spoils two rows, and may come in every environment at once."""
    rows = np.nansum(metrics.get("nonfinite_count", 0 * metrics["timesteps"]), 1)
    steps = np.nanmax(metrics["timesteps"], 1)
    if (rows > np.maximum(_TOLERATED_ROWS * steps, 2 * cfg.num_envs)).any():
        return True
    # A reward that comes once an episode is in few rows, and in every return.
    ended = metrics["episode_count"] > 0
    spoilt = (ended & ~np.isfinite(metrics["episode_return"])).sum(1)
    return bool((spoilt > np.maximum(_MOST * ended.sum(1), 1)).any())
