"""XLand-MiniGrid, and its ports of MiniGrid's tasks."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import xminigrid
from xminigrid.core.constants import NUM_COLORS, NUM_TILES
from xminigrid.wrappers import Wrapper

from purerl.core import checks
from purerl.core.env import Env, TimeStep
from purerl.core.spaces import Discrete, MultiDiscrete
from purerl.envs.suites.options import check_name, check_options, fields_of
from purerl.fast.keys import standard_key


def names() -> list[str]:
    return list(xminigrid.registered_environments())


def registration(name: str) -> Any:
    return xminigrid.registration._REGISTRY.get(name)


def from_name(name: str, options: Mapping[str, Any]) -> Env:
    """Takes the fields of the parameters, and a `benchmark` of rule sets."""
    check_name("XLand-MiniGrid", name, names())
    with jax.ensure_compile_time_eval():
        return from_object(xminigrid.make(name), options)


def from_object(source: Any, options: Mapping[str, Any]) -> Env:
    if not isinstance(source, tuple) or isinstance(source[0], Wrapper):
        raise ValueError(
            f"env is {source!r}; pass the pair that xminigrid.make returns. Its wrappers may hide "
            "the end of an episode, so use a purerl.Wrapper."
        )
    (env, params), changes = source, dict(options)
    rules = {"benchmark": None} if hasattr(params, "ruleset") else {}
    check_options(type(env).__name__, changes, fields_of(params) | rules)
    benchmark = changes.pop("benchmark", None)
    if not isinstance(benchmark, xminigrid.benchmarks.Benchmark | None):
        raise ValueError(f"benchmark is {benchmark!r}; give what xminigrid.load_benchmark returns.")
    for name in changes.keys() & {"height", "width", "view_size", "max_steps"}:
        changes[name] = checks.count(name, changes[name])
    return GridEnv(env, params.replace(**changes | {"render_mode": "rgb_array"}), benchmark)


class GridEnv(Env):
    """With a benchmark, each episode draws a rule set from it."""

    render_fps = 8

    def __init__(self, env: Any, params: Any, benchmark: Any) -> None:
        self.env, self.params, self._benchmark = env, params, benchmark
        self.max_episode_steps = params.max_steps
        codes = np.full(env.observation_shape(params), max(NUM_TILES, NUM_COLORS))
        self.observation_space = MultiDiscrete(codes, dtype=np.uint8)
        self.action_space = Discrete(env.num_actions(params))

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        (key, rules_key), params = jax.random.split(standard_key(key)), self.params
        if self._benchmark is not None:
            params = params.replace(ruleset=self._benchmark.sample_ruleset(rules_key))
        first = self.env.reset(params, key)
        return first, first.observation

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        now = self.env.step(self.params, state, action)
        return now, TimeStep(now.observation, now.reward, now.discount == 0)

    def render(self, state: Any) -> np.ndarray:
        return self.env.render(self.params, state)
