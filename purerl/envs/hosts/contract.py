"""Holding a simulator outside JAX to its contract, and remembering where it is."""

import functools
import random
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from purerl.core import checks, spaces
from purerl.core.config import check_obs_groups
from purerl.core.env import EnvSpec, HostEnv, TimeStep
from purerl.core.rollout import (
    AGENT_REWARDS,
    DEMONSTRATIONS,
    FEATURES,
    NO_REPLAY,
    RESET_ONLY,
    TRAINING_REWARD,
    TRAINING_TERMINATED,
    Row,
)
from purerl.core.spaces import check_within
from purerl.envs.contract import check_extra_names, declared_spaces, declared_team, describe
from purerl.envs.hosts.infos import Columns, columns_of
from purerl.fast.host_arrays import copied

_FLAGS = ("terminated", "truncated", RESET_ONLY, NO_REPLAY)


class Sight(NamedTuple):
    """What to act on. An episode begins wherever one of the `starts` is set."""

    obs: Any
    starts: tuple[Any, Any, Any]


class CheckedHost:
    """Its arrays are copies of one exact form. They stay on their device, and nothing is computed.

    Two of the same form are equal, so that a new launch needs no new programs.

    Attributes:
        spec: What an agent may know of it.
        outcome: The shapes and dtypes of what `step` returns.
        sight: After the last reset or step.
        position: Set by a run as it pauses, and None once the simulator has moved.
        step_metrics: The `TimeStep.metrics` of the last step.
        has_moved: Whether it has ever been reset or stepped.
        generators: Step it within these.
    """

    def __init__(self, env: HostEnv) -> None:
        self.env, self._name = env, type(env).__name__
        self.num_envs = checks.count(f"{self._name}.num_envs", getattr(env, "num_envs", None))
        declared = declared_spaces(env)
        team = declared_team(env, *declared)
        check_extra_names(self._name, env.extras, team)
        groups = dict(check_obs_groups(f"{self._name}.obs_groups", env.obs_groups))
        shown = DEMONSTRATIONS if FEATURES in env.extras and hasattr(env, DEMONSTRATIONS) else None
        self.spec = EnvSpec(
            *declared,
            dict(env.extras),
            obs_groups=groups,
            demonstrations=shown,
            team=team,
            frame_stack=getattr(env, "stacks_frames", False) is True,
        )
        self.action_space = self.spec.action_space
        if self.spec.frame_stack and not (
            isinstance(declared[0], spaces.Box) and declared[0].shape
        ):
            raise ValueError(
                f"{self._name}.stacks_frames is True, and its observation_space is {declared[0]}; "
                "give one Box with the frames on its first axis, or leave it out."
            )

        def batched(one: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((self.num_envs, *one.shape), spaces.array_dtype(one))

        one_row: Row = dict.fromkeys(_FLAGS, np.False_) | dict(env.extras)
        one_row |= {"reward": np.float32(0), "next_obs": self.spec.observation_space}
        if team and not team.shared_reward:
            one_row[AGENT_REWARDS] = np.zeros(team.size, np.float32)
        paid = one_row[AGENT_REWARDS if team and not team.shared_reward else "reward"]
        forms: Row = {TRAINING_REWARD: paid, TRAINING_TERMINATED: np.False_}
        for name in forms.keys() & one_row.keys():
            if one_row[name].shape != (shape := forms[name].shape):
                raise ValueError(f"{self._name}.extras has {name} in another shape; use {shape}.")
            one_row[name] = forms[name]
        self.outcome = jax.tree.map(batched, one_row)
        parts = jax.tree.leaves(self.spec.observation_space)
        self._has_categories = not all(isinstance(part, spaces.Box) for part in parts)
        self._nowhere = np.zeros(self.num_envs, bool)
        self.position: Any = None
        self.has_moved, self.generators = False, GlobalGenerators()
        self.step_metrics: Columns = {}
        self._form = self.spec, shown, self.outcome

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CheckedHost) and self._form == other._form

    def __hash__(self) -> int:
        return hash(self.spec)

    @functools.cached_property
    def place(self) -> jax.sharding.Sharding:
        """The device of its programs. They name it, or JAX would compile them again for each mix
        of arrays that are committed to a device, as imports are, and that are not."""
        device = jax.config.values["jax_default_device"]  # Or a platform's name, or None.
        if not isinstance(device, jax.Device):
            device = jax.local_devices(backend=device)[0]
        return jax.sharding.SingleDeviceSharding(device)

    def reset(self, seed: int) -> None:
        self.position, self.has_moved = None, True
        with self.generators:
            self.generators.seed(seed)
            obs = self.observation("reset", "obs", self.env.reset(seed))
        self.sight = Sight(obs, (~self._nowhere, self._nowhere, self._nowhere))

    def close(self) -> None:
        """It lets go of the simulator, since compiled programs hold on to its form."""
        env, self.env, self.position = self.env, HostEnv(), None
        vars(self).pop("sight", None)
        env.close()

    def step(self, action: Any) -> Row:
        self.position = None
        result = self.env.step(action)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
            raise ValueError(
                f"{self._name}.step returns {describe(result)}; "
                "return `obs, purerl.TimeStep(final_obs, reward, terminated, truncated)`."
            )
        obs, timestep = result
        given = self._fields(timestep)
        row = {
            name: self._copy("step", name, like, given[name]) if name in given else self._nowhere
            for name, like in self.outcome.items()
            if name != "next_obs"
        }
        row["next_obs"] = self.observation("step", "next_obs", timestep.obs)
        obs = row["next_obs"] if obs is timestep.obs else self.observation("step", "obs", obs)
        self.sight = Sight(obs, (row["terminated"], row["truncated"], row[RESET_ONLY]))
        self.step_metrics = self._step_metrics(timestep.metrics, row[RESET_ONLY])
        return row

    def demonstration_shapes(self, *leading: int) -> Any:
        """Those of the features, which have an axis for the steps of one action besides."""
        features = self.outcome[FEATURES]
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(leading + x.shape[2:], x.dtype), features
        )

    def demonstrations(self, key: jax.Array, count: int) -> Any:
        rows = getattr(self.env, DEMONSTRATIONS)(key, count)
        return self._copy(DEMONSTRATIONS, "rows", self.demonstration_shapes(count), rows)

    def metrics(self) -> dict[str, np.float32]:
        metrics = dict(self.env.metrics())
        for name, value in metrics.items():
            if np.ndim(value) or not hasattr(value, "__float__"):
                raise ValueError(
                    f"{self._name}.metrics gives {name!r} as {describe(value)}; give one number."
                )
        return {name: np.float32(float(value)) for name, value in metrics.items()}

    def _step_metrics(self, metrics: Any, reset_only: Any) -> Columns:
        if not isinstance(metrics, Mapping):
            raise self._misfit("step", "metrics", metrics, "a dict of numbers")
        if not metrics:
            return {}
        columns = columns_of(metrics, self.num_envs)
        for name, value in metrics.items():
            if str(name) not in columns and not isinstance(value, Mapping):
                raise self._misfit("step", f"metrics[{name!r}]", value, "a number for each")
        if reset_only is self._nowhere or not np.any(reset_only):
            return columns
        stepped = {name: np.where(reset_only, np.nan, x) for name, x in columns.items()}
        return {name: x for name, x in stepped.items() if not np.isnan(x).all()}

    def _fields(self, timestep: TimeStep) -> Row:
        if timestep.duration is not None:
            raise ValueError(f"{self._name}.step gives a duration; only an Env may. Leave it out.")
        for name in (timestep.extras.keys() ^ self.spec.extras.keys()) - {RESET_ONLY, NO_REPLAY}:
            raise ValueError(
                f"{self._name}.step and {self._name}.extras disagree on {name!r}; declare each "
                "entry as a jax.ShapeDtypeStruct, and give it at every step."
            )
        given = {"reward": timestep.reward, **timestep.extras}
        if AGENT_REWARDS in self.outcome and self.spec.team:
            own = self._copy("step", "reward", self.outcome[AGENT_REWARDS], timestep.reward)
            given |= {AGENT_REWARDS: own, "reward": own.sum(-1)}
        given["terminated"] = timestep.terminated
        return given if timestep.truncated is False else given | {"truncated": timestep.truncated}

    def observation(self, method: str, name: str, obs: Any) -> Any:
        obs = self._copy(method, name, self.outcome["next_obs"], obs)
        if self._has_categories:
            check_within(f"{self._name}.{method}'s {name}", self.spec.observation_space, obs)
        return obs

    def _copy(self, method: str, name: str, like: Any, value: Any) -> Any:
        if isinstance(like, dict):
            value = spaces.entries(value) if isinstance(value, tuple) else value
            if not isinstance(value, Mapping) or value.keys() != like.keys():
                raise self._misfit(method, name, value, f"a dict of {sorted(like)}")
            return {k: self._copy(method, f"{name}[{k!r}]", like[k], value[k]) for k in like}

        if hasattr(value, "detach"):
            from purerl.envs.hosts.dlpack import from_torch  # It imports torch.

            value = from_torch(value)
        array = value if isinstance(value, jax.Array) else copied(value)
        if array.shape != like.shape or array.dtype == object:
            raise self._misfit(method, name, value, f"an array of shape {like.shape}")
        if isinstance(array, jax.Array) and array.sharding != self.place:
            array = jax.device_put(array, self.place)
        if array.dtype == like.dtype:
            return array
        if array.dtype.kind == "f" and like.dtype.kind in "iu":
            raise self._misfit(method, name, value, f"{like.dtype} and not {array.dtype}")
        cast = array.astype(like.dtype)
        if like.dtype.kind in "iu" and isinstance(array, np.ndarray) and (cast != array).any():
            raise ValueError(
                f"{self._name}.{method} gives {name} with {array[cast != array][0]}, which "
                f"{like.dtype} cannot hold; declare a space with that value in it."
            )
        return cast

    def _misfit(self, method: str, name: str, value: Any, wanted: str) -> ValueError:
        return ValueError(
            f"{self._name}.{method} gives {name} as {describe(value)}; give {wanted}, as it "
            f"declares for its {self.num_envs} environments."
        )


class GlobalGenerators:
    """In a `with`, they go on from where the last one left them. After it, they are as before.

    Simulators draw from them and reseed them, so an evaluation would otherwise move a run's.
    """

    def __init__(self) -> None:
        self._own: dict[str, Any] = {}
        self._depth = 0

    def seed(self, seed: int) -> None:
        """Call it within the `with`."""
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)

    def __enter__(self) -> None:
        if not self._depth:
            self._outer = _exchange(self._own)
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._own = _exchange(self._outer)


def _exchange(states: dict[str, Any]) -> dict[str, Any]:
    generators: dict[str, Any] = {
        "python": (random.getstate, random.setstate),
        "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state),
    }
    if torch := sys.modules.get("torch"):
        generators["torch"] = torch.get_rng_state, torch.set_rng_state
        if torch.cuda.is_initialized():
            generators["cuda"] = torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all
    before = {name: read() for name, (read, _) in generators.items()}
    for name, state in states.items():
        generators[name][1](state)
    return before
