"""All that a checkpoint holds of several seeds, while it is in memory."""

from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.ops.packing import size_in_bytes
from purerl.training.loop import Paused, TrainResult
from purerl.training.memory import kept_where_it_fits
from purerl.training.pacing import History, PacedSeeds
from purerl.training.stacking import take_lanes


def policy_of(paused: Paused) -> dict[str, Any]:
    state = paused.run.state
    return {"params": state.params, "normalizers": state.normalizers, "iteration": state.iteration}


class Best(NamedTuple):
    """Each seed's policy at its best log point. A seed with no score yet has its latest."""

    score: Any
    policy: dict[str, Any]

    @classmethod
    def start(cls, paced: PacedSeeds) -> "Best":
        policy = jax.device_get(paced.placed.copy(policy_of))
        return cls(np.full(len(policy["iteration"]), -np.inf, np.float32), policy)

    def updated(self, paced: PacedSeeds) -> "Best":
        """Call it at a log point. It returns itself if no seed has improved."""
        metrics = paced.latest()
        score = np.asarray(metrics.get("eval_return", metrics["episode_return"]), np.float32)
        improved = (score > self.score) | np.isneginf(self.score)
        if not improved.any():
            return self

        def choose(new: Any, old: np.ndarray) -> np.ndarray:
            return np.where(improved.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        policy = jax.tree.map(choose, paced.placed.copy(policy_of), self.policy)
        return Best(np.fmax(score, self.score), policy)


class Snapshot(NamedTuple):
    paused: Paused
    best: Best
    history: History

    def result(self, total_size: int | None = None) -> TrainResult:
        """`total_size` is that of all the results that the caller will keep, in bytes."""
        result = TrainResult(self.paused.run.state, self.history.metrics)
        if total_size is None and isinstance(result.state.iteration, jax.Array):
            return jax.device_put(result)  # The state stays where its placement left it.
        return kept_where_it_fits(result, total_size or size_in_bytes(result))

    def lanes(self, lanes: slice) -> "Snapshot":
        paused, best, metrics = take_lanes((self.paused, self.best, self.history.metrics), lanes)
        return Snapshot(paused, best, History(self.history.steps, metrics))
