"""All that a checkpoint holds of several seeds, while it is in memory."""

from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.core.machine import kept_where_it_fits
from purerl.fast.packing import size_in_bytes
from purerl.training.driver import Driver, History
from purerl.training.loop import Paused, TrainResult
from purerl.training.parallel.stacking import take_lanes


def policy_of(paused: Paused) -> dict[str, Any]:
    state = paused.run.state
    return {"params": state.params, "normalizers": state.normalizers, "iteration": state.iteration}


class Scored(NamedTuple):
    """A policy for each seed, and its score. Minus infinity is none."""

    score: Any
    policy: dict[str, Any]

    def replaced(self, seeds: np.ndarray, other: "Scored") -> "Scored":
        def choose(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(seeds.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(choose, other, self) if seeds.any() else self

    def unscored(self, seeds: np.ndarray) -> "Scored":
        return self._replace(score=np.where(seeds, np.float32(-np.inf), self.score))


class Best(NamedTuple):
    """Finding each seed's best policy.

    Training episodes score the policies that came before a log point, and the last update may have
    spoilt the one that is at hand there. So without evaluation, it waits for the episodes after it.

    Attributes:
        score: Of `policy`.
        policy: The best of those that are no longer waiting.
        waiting: The policy at the last log point before which an episode ended.
    """

    score: Any
    policy: dict[str, Any]
    waiting: Scored

    @classmethod
    def start(cls, driver: Driver) -> "Best":
        policy = jax.device_get(driver.placed.copy(policy_of))
        unscored = Scored(np.full(len(policy["iteration"]), -np.inf, np.float32), policy)
        return cls(*unscored, unscored)

    def updated(self, driver: Driver) -> "Best":
        """Call it at a log point."""
        metrics, best = driver.latest(), Scored(self.score, self.policy)
        score = np.asarray(metrics[driver.eval_score or driver.score], np.float32)
        # An episode that blew up was cut short, which may look like a good return.
        has_played = metrics["episode_count"] > 10 * metrics.get("nonfinite_count", 0)
        is_scored = np.isfinite(score) & (bool(driver.eval_score) | has_played)
        policy = jax.device_get(driver.placed.copy(policy_of))
        now = Scored(np.where(is_scored, score, np.float32(-np.inf)), policy)
        if driver.eval_score:
            best = best.replaced((now.score > best.score) | np.isneginf(best.score), now)
            return Best(*best, best)

        # Training returns from different stages of a curriculum do not compare.
        best, waiting = (x.unscored(driver.changed_task()) for x in (best, self.waiting))
        # It alone has played if one iteration has passed. Otherwise it must do well on both sides.
        waited = policy["iteration"] - waiting.policy["iteration"]
        earned = np.where(waited == 1, now.score, np.minimum(now.score, waiting.score))
        is_better = np.isfinite(earned) & (earned >= best.score)
        best = best.replaced(is_better, Scored(earned, waiting.policy))
        has_waited = (metrics["episode_count"] > 0) | np.isneginf(waiting.score)
        return Best(*best, waiting.replaced(has_waited, now))

    def chosen(self) -> dict[str, Any]:
        """One that has played wins a tie. A seed with no score yet has its latest."""
        is_better = (self.waiting.score > self.score) | np.isneginf(self.score)
        return Scored(self.score, self.policy).replaced(is_better, self.waiting).policy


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
