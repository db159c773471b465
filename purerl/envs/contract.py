"""Holding an environment to its contract, by tracing alone: nothing is compiled or run."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.config import check_obs_groups
from purerl.core.env import Env, EnvSpec, HostEnv, Team, TimeStep, Wrapper
from purerl.core.rollout import (
    AGENT_REWARDS,
    METRICS,
    PLAIN_OBS,
    STANDARD_FIELDS,
    TRAINING_REWARD,
    TRAINING_TERMINATED,
)
from purerl.core.spaces import ALIVE, ActionSpace, ObservationSpace, Space
from purerl.fast.keys import is_key, light_key, standard_key

_RESERVED_EXTRAS = (*STANDARD_FIELDS, "first", "duration", "raw_action", "actor_output", METRICS)
_FOR_TRAINING = TRAINING_REWARD, TRAINING_TERMINATED


class CheckedEnv(Wrapper):
    """An environment whose mistakes have been named, and whose outputs have one exact form.

    Observations take their space's dtype, rewards are float32 scalars and flags bool scalars. The
    state has the same dtypes after a reset as after a step.

    Attributes:
        spec: What an agent may know of it.
        state_shapes: The shape and dtype of each leaf of its state.
        metric_names: Of its `TimeStep.metrics`.
        level_dtype: Of its levels, or None if it has none.
        score: The one of its metrics by which policies are compared, or None for the return.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._name = name = type(env).__name__
        self.observation_space, self.action_space = declared_spaces(env)
        self._team = declared_team(env, self.observation_space, self.action_space)
        self.max_episode_steps = checks.optional(checks.count)(
            f"{name}.max_episode_steps", env.max_episode_steps
        )

        # Light keys are faster, but jax.random.poisson refuses them and a state must not hold one.
        self._as_key = light_key
        try:
            shapes = self._trace()
        except Exception:
            shapes = None
        if shapes is None or any(map(is_key, jax.tree.leaves(shapes))):
            self._as_key = standard_key
            shapes = self._trace()
        self.state_shapes, step = shapes
        has_duration = step.duration is not None
        self.metric_names = list(step.metrics)
        self.level_dtype = _level_dtype(env, step.next_level)
        self.score = _score(name, getattr(env, "score", None), step.metrics)
        # A wrapper that joins the entries into one array still shows the groups of its env.
        groups = getattr(env, "obs_groups", {}) if isinstance(self.observation_space, dict) else {}
        self.spec = EnvSpec(
            self.observation_space,
            self.action_space,
            step.extras,
            has_duration,
            obs_groups=dict(check_obs_groups(f"{name}.obs_groups", groups)),
            demonstrations=getattr(env, "demonstrations", None),
            expert_metrics=getattr(env, "expert_metrics", {}),
            team=self._team,
        )

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        state, obs = self._reset(key)
        return self._cast(state), obs

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state, timestep = self._step(key, state, action)
        return self._cast(state), timestep

    def _trace(self) -> tuple[Any, Any]:
        """The shapes of the state and of a `TimeStep`."""
        key, action = jax.eval_shape(jax.random.key, 0), spaces.zeros(self.action_space)
        # A new partial each time, or JAX would recall the trace for the other kind of key.
        shapes = jax.eval_shape(partial(self._reset), key)[0]
        # A state that starts as the integer 0 may go on as a float, and spread that to others.
        while True:
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), shapes)
            stepped, timestep = jax.eval_shape(partial(self._step), key, shapes, action)
            widened = self._widen(shapes, stepped)
            if jax.tree.leaves(widened) == jax.tree.leaves(shapes):  # A state may have its own ==.
                return shapes, timestep
            shapes = widened

    def _reset(self, key: jax.Array) -> tuple[Any, Any]:
        where = f"{self._name}.reset"
        with _explaining(where):
            result = self.env.reset(self._as_key(key))
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError(f"{where} returns {describe(result)}; return `state, obs`.")
        return _arrays(where, result[0]), _observation(where, self.observation_space, result[1])

    def _step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        where = f"{self._name}.step"
        with _explaining(where):
            result = self.env.step(self._as_key(key), state, action)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
            raise ValueError(
                f"{where} returns {describe(result)}; "
                "return `state, purerl.TimeStep(obs, reward, terminated)`."
            )
        state, timestep = result

        def scalar(field: str, dtype: Any) -> jax.Array:
            value = extras[field] if field in _FOR_TRAINING else getattr(timestep, field)
            if value is None or jnp.asarray(value).size != 1:
                raise ValueError(f"{where} gives {field} as {describe(value)}; give one number.")
            return jnp.asarray(value).reshape(()).astype(dtype)

        def reward(field: str, value: Any) -> jax.Array:
            if self._team is None or self._team.shared_reward:
                return scalar(field, jnp.float32)
            if value is None or jnp.asarray(value).shape != (self._team.size,):
                raise ValueError(
                    f"{where} gives {field} as {describe(value)}; give one for each of "
                    f"{self._team.size} agents, or declare Team(..., shared_reward=True)."
                )
            return jnp.asarray(value, jnp.float32)

        extras = _extras(where, timestep.extras, self._team)
        if TRAINING_REWARD in extras:
            extras[TRAINING_REWARD] = reward(TRAINING_REWARD, extras[TRAINING_REWARD])
        if TRAINING_TERMINATED in extras:
            extras[TRAINING_TERMINATED] = scalar(TRAINING_TERMINATED, bool)
        is_users = not type(self.env).__module__.startswith("purerl.")
        if is_users and isinstance(extras.get(PLAIN_OBS), dict):
            del extras[PLAIN_OBS]  # It lacks whatever the user's wrapper does to observations.
        metrics, next_level = _metrics(where, timestep.metrics), timestep.next_level
        if next_level is not None:
            next_level = scalar("next_level", jnp.asarray(next_level).dtype)
            metrics["level"] = jnp.float32(getattr(self.env, "level", 0))
        return _arrays(where, state), TimeStep(
            obs=_observation(where, self.observation_space, timestep.obs),
            reward=reward("reward", timestep.reward),
            terminated=scalar("terminated", bool),
            truncated=scalar("truncated", bool),
            extras=extras,
            duration=None if timestep.duration is None else scalar("duration", jnp.int32),
            metrics=metrics,
            next_level=next_level,
        )

    def _widen(self, before: Any, after: Any) -> Any:
        if not checks.same_structure(before, after):
            raise ValueError(
                f"{self._name}.step returns the state {jax.tree.structure(after)}, and reset "
                f"{jax.tree.structure(before)}; give both the same structure."
            )

        def widen(path: Any, old: Any, new: Any) -> jax.ShapeDtypeStruct:
            if old.shape != new.shape:
                raise ValueError(
                    f"{self._name}.step changes state{jax.tree_util.keystr(path)} from shape "
                    f"{old.shape} to {new.shape}; keep the shape that reset gives it. "
                    f"Actions have shape {spaces.shapes(self.action_space)}."
                )
            dtype = old.dtype if old.dtype == new.dtype else jnp.result_type(old.dtype, new.dtype)
            return jax.ShapeDtypeStruct(old.shape, dtype)

        return jax.tree.map_with_path(widen, before, after)

    def _cast(self, state: Any) -> Any:
        def cast(x: jax.Array, like: Any) -> jax.Array:
            return x if is_key(x) else jax.lax.convert_element_type(x, like.dtype)

        return jax.tree.map(cast, state, self.state_shapes)


def checked(env: Env) -> CheckedEnv:
    if isinstance(env, HostEnv):
        raise TypeError(f"{type(env).__name__} is a batch already, outside JAX; call its own step.")
    return env if isinstance(env, CheckedEnv) else CheckedEnv(env)


def _level_dtype(env: Any, next_level: Any) -> Any:
    name, is_declared = type(env).__name__, hasattr(env, "eval_level") and hasattr(env, "level")
    if next_level is None and is_declared:
        raise ValueError(
            f"{name} has an eval_level, and its step gives no next_level; give one. A wrapper "
            "keeps it by returning step.replace(...), and not a new TimeStep."
        )
    if next_level is not None and not is_declared:
        raise ValueError(f"{name}.step gives a next_level; give it a level and an eval_level too.")
    if next_level is None:
        return None
    layer = env
    while isinstance(layer, Env):
        if own := vars(layer).keys() & {"reset", "step"}:
            raise ValueError(
                f"{type(layer).__name__} has levels and sets its own {min(own)}, which would not "
                "see them; define it as a method. purerl compiles it."
            )
        layer = layer.env if isinstance(layer, Wrapper) else None
    return jnp.result_type(next_level.dtype, env.level)


def _score(env: str, score: Any, metrics: Mapping[str, Any]) -> str | None:
    if not isinstance(score, str):  # An attribute of that name may serve the environment itself.
        return None
    if metrics and score not in metrics:
        raise ValueError(
            f"{env}.score is {score!r}, which is none of its TimeStep.metrics. "
            f"{checks.suggest(score, metrics)}"
        )
    return score if metrics else None  # A wrapper that makes its own TimeStep drops them.


def _observation(where: str, space: Any, obs: Any, name: str = "obs") -> Any:
    if isinstance(space, dict):
        obs = spaces.entries(obs) if isinstance(obs, tuple) else obs
        if not isinstance(obs, Mapping) or set(obs) != set(space):
            raise ValueError(
                f"{where} gives {name} as {describe(obs)}; "
                f"give a dict of {sorted(space)}, as observation_space declares."
            )
        return {k: _observation(where, space[k], obs[k], f"{name}[{k!r}]") for k in space}
    if isinstance(obs, bool | int | float | list):
        obs = jnp.asarray(obs)
    if not checks.is_array(obs) or obs.shape != space.shape:
        raise ValueError(
            f"{where} gives {name} as {describe(obs)}, and observation_space declares shape "
            f"{space.shape}; make them agree, and return the state first."
        )
    dtype = spaces.array_dtype(space)
    if jnp.issubdtype(obs.dtype, jnp.floating) and not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(
            f"{where} gives {name} as {obs.dtype}, and observation_space declares {space.dtype}, "
            "which would round it; make them agree."
        )
    return jax.lax.convert_element_type(obs, dtype)


def _extras(where: str, extras: Any, team: Team | None) -> dict[str, Any]:
    if not isinstance(extras, Mapping):
        raise ValueError(f"{where} gives extras as {describe(extras)}; give a dict of arrays.")
    check_extra_names(where, extras, team)
    return _arrays(where, dict(extras), "extras")


def _metrics(where: str, metrics: Any) -> dict[str, jax.Array]:
    if not isinstance(metrics, Mapping):
        raise ValueError(f"{where} gives metrics as {describe(metrics)}; give a dict of numbers.")
    for name, value in metrics.items():
        if not (checks.is_array(value) or isinstance(value, int | float)) or jnp.size(value) != 1:
            raise ValueError(
                f"{where} gives metrics[{name!r}] as {describe(value)}; give a number."
            )
    return {str(name): jnp.asarray(x, jnp.float32).reshape(()) for name, x in metrics.items()}


def _arrays(where: str, tree: Any, name: str = "state") -> Any:
    def as_array(path: Any, leaf: Any) -> jax.Array:
        if not (checks.is_array(leaf) or isinstance(leaf, int | float)):
            raise ValueError(
                f"{where} gives {name}{jax.tree_util.keystr(path)} as {describe(leaf)}; use "
                "arrays, held in dicts, tuples, NamedTuples or flax.struct dataclasses."
            )
        return jnp.asarray(leaf)

    return jax.tree.map_with_path(as_array, tree)


@contextlib.contextmanager
def _explaining(where: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        error.add_note(
            f"{where} is traced by JAX: use jax.numpy for NumPy, and jnp.where for `if`."
        )
        raise


def declared_spaces(env: Any) -> tuple[ObservationSpace, ActionSpace]:
    name = type(env).__name__
    return (
        _space(f"{name}.observation_space", getattr(env, "observation_space", None), tuples=False),
        _space(f"{name}.action_space", getattr(env, "action_space", None), tuples=True),
    )


def declared_team(env: Any, observation_space: Any, action_space: Any) -> Team | None:
    """An attribute `team` of any other type may serve the environment itself."""
    if not isinstance(team := getattr(env, "team", None), Team):
        return None
    for name, space in ("observation_space", observation_space), ("action_space", action_space):
        for path, part in jax.tree.leaves_with_path(space):
            is_free = name == "observation_space" and isinstance(part, spaces.Box)
            has_axis = part.shape[:1] == (team.size,)
            if not (has_axis and (is_free or team.stack(spaces.unstacked(part)) == part)):
                raise ValueError(
                    f"{type(env).__name__}.{name}{jax.tree_util.keystr(path)} is {part}, and its "
                    f"team has {team.size} agents; make it with team.stack(one agent's space)."
                )
    alive = observation_space.get(ALIVE) if isinstance(observation_space, dict) else None
    if alive is not None and not (isinstance(alive, spaces.Box) and alive.shape == (team.size,)):
        raise ValueError(
            f"The observation's {ALIVE!r} is {alive}; declare it as "
            f"purerl.Box(0, 1, ({team.size},), bool)."
        )
    return team


def check_extra_names(where: str, names: Iterable[str], team: Team | None) -> None:
    for name in names:
        if name in _RESERVED_EXTRAS or (team and name == AGENT_REWARDS):
            raise ValueError(
                f"{where} gives extras[{name!r}], a name that rollouts use; rename it."
            )


def checked_action(space: ActionSpace, num_envs: int, action: Any) -> Any:
    def checked(part: Space, x: Any) -> jax.Array:
        if (x := jnp.asarray(x)).shape != (num_envs, *part.shape):
            raise ValueError(
                f"The policy gives actions of shape {x.shape[1:]} in a batch of shape "
                f"{x.shape[:1]}; give shape {part.shape}, as {part} asks, for each of "
                f"{num_envs} environments."
            )
        dtype = spaces.array_dtype(part)
        if isinstance(part, spaces.Box) and dtype.kind in "iu" and x.dtype != dtype:
            x = jnp.clip(jnp.round(x), *spaces.float32_bounds(part))  # A cast would wrap round.
        return x.astype(dtype)

    if isinstance(space, Space):
        return checked(space, action)
    if not checks.same_structure(space, action):
        raise ValueError(f"The policy gives {describe(action)}; give an action like {space}.")
    return jax.tree.map(checked, space, action)


def describe(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if isinstance(value, Mapping):
        return f"a dict of {sorted(value)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _space(name: str, space: Any, *, tuples: bool) -> Any:
    """Without `tuples`, each becomes a dict with the names "0", "1" and so on."""
    if isinstance(space, Mapping | tuple) and space:
        parts = {
            key: _space(f"{name}[{key!r}]", part, tuples=tuples)
            for key, part in spaces.entries(space).items()
        }
        return tuple(parts.values()) if tuples and isinstance(space, tuple) else parts
    if not isinstance(space, Space):
        raise ValueError(
            f"{name} is {'missing' if space is None else repr(space)}; "
            "set it to a purerl.Box or a purerl.Discrete."
        )
    return space
