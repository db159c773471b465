"""Evaluation: whole episodes under a frozen policy."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from purerl.core import checks
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec, at_level
from purerl.core.frozen import as_options
from purerl.core.rollout import (
    AGENT_REWARDS,
    METRICS,
    RESET_ONLY,
    STANDARD_FIELDS,
    Rollout,
    Row,
    chain,
    row_maker,
)
from purerl.envs.batch import EnvBatch
from purerl.envs.contract import CheckedEnv
from purerl.envs.curricula import (
    final_request,
    logged_options,
    scheduled_values,
    with_fixed_options,
)
from purerl.envs.hosts.contract import CheckedHost
from purerl.envs.hosts.live import MAX_NAMES, check_not_traced
from purerl.envs.ids import is_under_isaac_sim
from purerl.envs.registry import described_env, env_of, open_env, options_for
from purerl.envs.wrapping import with_options
from purerl.fast.loops import while_at_most
from purerl.ops.bad_numbers import finite_rows
from purerl.training import collection
from purerl.training.memory_checks import check_room, working_bytes
from purerl.training.policy import check_state
from purerl.training.programs import program
from purerl.training.scheduled_agent import check_config, scheduled_agent
from purerl.training.states import for_own_simulator, for_spaces_of

MAX_STEPS_WITHOUT_LIMIT = 100_000
BYTES_AN_EPISODE = 16
_RECORDED_AT_ONCE = 64

_finite_rows = jax.jit(finite_rows, static_argnums=1)


class Evaluation(NamedTuple):
    """One entry an episode.

    Attributes:
        returns: Undiscounted, in the environment's own rewards. NaN if a reward was, or if an
            observation was not finite and the episode did not terminate with it.
        lengths: In simulator steps.
        extras: Each scalar among the environment's extras, summed over the episode. Each of its
            metrics that has another name, at the episode's last step, or NaN if that gave none.
            Under a curriculum, its `level` and each scheduled "env_options.NAME". Where a team's
            agents have their own rewards, `returns` is of their sum, and each has a "return/NAME".
    """

    returns: jax.Array
    lengths: jax.Array
    extras: dict[str, jax.Array]


def evaluate(
    cfg: Config,
    state: TrainState,
    key: jax.Array,
    episodes: int = 128,
    *,
    env: Any = None,
    greedy: bool = True,
    env_options: Mapping[str, Any] | None = None,
    level: Any = None,
) -> Evaluation:
    """Play `episodes` episodes, each in an environment of its own. It jits and vmaps.

    `env` replaces the config's environment and options; it is anything that `make_env` takes. Where
    there is no time limit, an episode is cut after 100,000 steps. A simulator outside JAX is apart
    from any run's, each of its environments plays an equal share of the episodes, and nothing may
    be traced. Another id of the same simulator, or the other driving scene, keeps the config's
    options, and any other id its wrappers.

    Under a curriculum it plays at the schedules' end and at the environment's `eval_level`, however
    far training has come. `env_options`, whose names may have dots, and `level` set other values.
    """
    check_config(cfg)
    check_state(cfg := cfg._pinned(), state)
    episodes, greedy = checks.count("episodes", episodes), checks.flag("greedy", greedy)
    key = checks.random_key("key", key)
    changes = as_options("env_options", {} if env_options is None else env_options)
    if env is None:
        fixed = with_fixed_options(cfg, changes) if changes else cfg
        (id, options), found = final_request(fixed), env_of(fixed)
        state = for_own_simulator(id, found.spec, state)
    else:
        id, options = env, with_options(options_for(env, cfg), changes)
        found = described_env(id, options, cfg.num_envs)
        state = for_spaces_of(found.spec, state)
    if level is not None and getattr(found, "level_dtype", None) is None:
        raise ValueError(f"level is {level!r}, and env has no levels; leave it out.")
    check_room(episodes * BYTES_AN_EPISODE, {"episodes": episodes})
    if isinstance(found, CheckedEnv):
        arguments = found, episodes, greedy, cfg, state, key, _checked_level(found, level)
        traced = play_episodes.trace(*arguments)
        check_room(working_bytes(traced.jaxpr.jaxpr), {"episodes": episodes})
        played = play_episodes(*arguments)
    else:
        check_not_traced((cfg, state, key))
        host = cast(CheckedHost, open_env(id, options, cfg.num_envs))
        if is_under_isaac_sim(id) and env is None:  # It is as a run left it.
            host.env.set_options(scheduled_values(cfg, options))
        played = play_on_host(host, episodes, greedy, cfg, state, key)
    used = {name: jnp.full(episodes, x) for name, x in logged_options(cfg, options).items()}
    return played._replace(extras=played.extras | used)


def _checked_level(env: CheckedEnv, level: Any) -> Any:
    if level is None or checks.is_traced(level):
        return level
    if np.ndim(checks.finite("level", level)) or (env.level_dtype.kind in "iu" and level % 1):
        raise ValueError(f"level is {level!r}; give one number, like {env.eval_level!r}.")
    return np.asarray(level, env.level_dtype)


@program(static_argnums=(0, 1, 2))
def play_episodes(
    env: CheckedEnv,
    episodes: int,
    greedy: bool,
    cfg: Config,
    state: TrainState,
    key: jax.Array,
    level: Any,
) -> Evaluation:
    start, make_row = _playing(env, episodes, greedy, cfg, state, level)
    names = _scalar_extras(env.spec)
    latest = [name for name in env.metric_names if name not in names]
    reset_key, steps_key = jax.random.split(key)
    limit = env.max_episode_steps or MAX_STEPS_WITHOUT_LIMIT

    def unfinished(loop: Any) -> jax.Array:
        time, running, _, _ = loop
        return running.any() & (time < limit)

    def play(loop: Any) -> Any:
        time, running, carry, totals = loop
        carry, row = make_row(carry, jax.random.fold_in(steps_key, time))
        extras = _summed(env.spec, row)
        extras |= dict.fromkeys(latest, 0)
        is_sound = row["terminated"] | finite_rows(row["next_obs"], (episodes,))
        gains = Evaluation(
            jnp.where(is_sound, row["reward"], np.nan), row.get("duration", 1), extras
        )
        # Only the first episode of each environment counts, or short ones would be favoured.
        totals = jax.tree.map(
            lambda total, gain: total + jnp.where(running, gain, 0).astype(total.dtype),
            totals,
            gains,
        )
        for name in latest:
            totals.extras[name] = jnp.where(running, row[METRICS][name], totals.extras[name])
        return time + 1, running & ~(row["terminated"] | row["truncated"]), carry, totals

    zeros = jnp.zeros(episodes, jnp.float32)
    totals = Evaluation(zeros, zeros.astype(jnp.int32), dict.fromkeys(names + latest, zeros))
    carry = start(reset_key)
    return while_at_most(limit, unfinished, play, (0, jnp.ones(episodes, bool), carry, totals))[-1]


def for_evaluation(env: CheckedEnv, level: Any = None) -> CheckedEnv:
    if env.level_dtype is None:
        return env
    return at_level(env, env.eval_level if level is None else level)


def _playing(
    env: CheckedEnv, num_envs: int, greedy: bool, cfg: Config, state: TrainState, level: Any
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`start(key) -> carry`, and `make_row(carry, key) -> (carry, row)`."""
    agent, envs = scheduled_agent(cfg, state.spec), EnvBatch(for_evaluation(env, level), num_envs)
    make_row = row_maker(chain(partial(agent.act, state, greedy=greedy), envs))
    return lambda key: (agent.init_memory(num_envs), envs.reset(key)), make_row


def rows_on_host(
    host: CheckedHost, greedy: bool, cfg: Config, state: TrainState, key: jax.Array
) -> Iterator[Row]:
    """From a reset and without end. Take them within the host's `generators`."""
    state, key = jax.device_put((state, key), host.place)
    act = partial(collection.compiled_act(cfg, greedy, host.place), state, key)
    memory = scheduled_agent(cfg, state.spec).init_memory(host.num_envs)
    host.env.set_step_count(int(state.iteration) * cfg.num_steps)
    collection.restart(host, key)
    host.env.zero_episode_clocks()
    for time in itertools.count():
        memory, row = collection.step(host, act, memory, time)
        yield row


def recorded_episodes(
    env: CheckedEnv | CheckedHost,
    episodes: int,
    greedy: bool,
    cfg: Config,
    state: TrainState,
    key: jax.Array,
) -> list[Rollout]:
    """Each with a first axis of time, in NumPy's arrays. They are shared out as for `evaluate`."""

    def rows_in_jax(env: CheckedEnv) -> Iterator[Row]:
        start, make_row = map(jax.jit, _playing(env, num_envs, greedy, cfg, state, None))
        carry = start(key)
        for time in itertools.count():
            carry, row = make_row(carry, jax.random.fold_in(key, time))
            yield row

    if isinstance(env, CheckedHost):
        num_envs, rows = env.num_envs, rows_on_host(env, greedy, cfg, state, key)
    else:
        num_envs, rows = min(episodes, _RECORDED_AT_ONCE), rows_in_jax(env)
    played: list[list[Row]] = [[] for _ in range(episodes)]
    playing = np.arange(num_envs)
    with env.generators if isinstance(env, CheckedHost) else contextlib.nullcontext():
        while (playing < episodes).any():
            row = jax.device_get(next(rows))
            standard = {name: row[name] for name in STANDARD_FIELDS}
            for index in np.flatnonzero((playing < episodes) & ~row.get(RESET_ONLY, np.False_)):
                steps = played[playing[index]]
                steps.append(step := jax.tree.map(lambda x, i=index: x[i].copy(), standard))
                step["truncated"] |= len(steps) >= MAX_STEPS_WITHOUT_LIMIT
                playing[index] += num_envs * (step["terminated"] | step["truncated"])
    return [Rollout.from_fields(collection.stack_rows(steps)) for steps in played]


def play_on_host(
    host: CheckedHost, episodes: int, greedy: bool, cfg: Config, state: TrainState, key: jax.Array
) -> Evaluation:
    names = _scalar_extras(host.spec)
    totals = np.zeros((2 + len(names), episodes))
    latest: dict[str, np.ndarray] = {}
    # Each has its own episodes to play, since taking the first to end would favour short ones.
    playing, rows = np.arange(host.num_envs), rows_on_host(host, greedy, cfg, state, key)
    with host.generators:
        while (playing < episodes).any():
            row = next(rows)
            counted = np.flatnonzero((playing < episodes) & ~np.asarray(row[RESET_ONLY]))
            gains = np.array(
                [row["reward"], np.ones(host.num_envs), *_summed(host.spec, row).values()]
            )
            is_sound = np.logical_or(
                row["terminated"], _finite_rows(row["next_obs"], playing.shape)
            )
            gains[0, ~is_sound] = np.nan
            totals[:, playing[counted]] += gains[:, counted]
            is_last = np.logical_or(row["terminated"], row["truncated"])[counted]
            ended = counted[is_last | (totals[1, playing[counted]] >= MAX_STEPS_WITHOUT_LIMIT)]
            for name, values in host.step_metrics.items():
                if name not in latest and len(latest) < MAX_NAMES:
                    latest[name] = np.full(episodes, np.nan, np.float32)
                if len(ended) and name in latest:
                    latest[name][playing[ended]] = values[ended]
            playing[ended] += host.num_envs
    returns, lengths, *extras = cast(Any, totals.astype(np.float32))
    found: dict[str, Any] = latest | dict(zip(names, extras, strict=True))
    return jax.device_put(Evaluation(returns, lengths.astype(np.int32), found))


def _scalar_extras(spec: EnvSpec) -> list[str]:
    own = [name for name, x in spec.extras.items() if getattr(x, "shape", None) == ()]
    return own + _agents_returns(spec)


def _agents_returns(spec: EnvSpec) -> list[str]:
    return (
        [f"return/{x}" for x in spec.team.names]
        if spec.team and not spec.team.shared_reward
        else []
    )


def _summed(spec: EnvSpec, row: Row) -> Row:
    """Of a row, what adds up over an episode beside its reward."""
    agents = {name: row[AGENT_REWARDS][:, i] for i, name in enumerate(_agents_returns(spec))}
    return {name: (row | agents)[name] for name in _scalar_extras(spec)}
