"""The fields that every algorithm has."""

import contextlib
import copy
import dataclasses
import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from purerl.core import checks
from purerl.core.agent import Agent
from purerl.core.env import EnvSpec
from purerl.core.frozen import LEAF, FrozenTree, as_options
from purerl.core.hooks import watch_hooks
from purerl.core.schedules import (
    OPTIONS,
    LinearSchedule,
    MetricSchedule,
    Schedule,
    check_schedule,
    schedule_path,
)

OptimizerFactory = Callable[[Any], optax.GradientTransformation]

Count = Annotated[int, checks.count]
OptionalCount = Annotated[int | None, checks.optional(checks.count)]
Flag = Annotated[bool, checks.flag]
Fraction = Annotated[float, checks.fraction]
Coefficient = Annotated[float, checks.non_negative]
Sizes = Annotated[tuple[int, ...], checks.sequence_of(checks.count, "(64, 64)")]
Limit = Annotated[float | None, checks.positive_or_off]
Positive = Annotated[float, checks.positive]
OptionalPositive = Annotated[float | None, checks.optional(checks.positive)]
OptionalNumber = Annotated[float | None, checks.optional(checks.finite)]

ACTIVATIONS = ("elu", "gelu", "leaky_relu", "relu", "selu", "silu", "swish", "tanh")
IMAGE_LAYOUTS = ("hwc", "chw", "thwc", "tchw")
# By name, so that they hold for users' algorithms too. Each is rounded up to whole iterations.
COUNTS_OF_STEPS = "total_timesteps", "buffer_size", "learning_starts", "critic_warmup"
_MAX_ITERATIONS = 2**31 - 1


def _activation(name: str, value: Any) -> Any:
    if not callable(value) and value not in ACTIVATIONS:
        raise ValueError(f"{name} is {value!r}. {checks.suggest(value, ACTIVATIONS)}")
    return value


Activation = Annotated[str | Callable[[Any], Any], _activation]


def _conv_layer(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or len(value) != 3:
        raise ValueError(
            f"{name} is {value!r}; give each layer's channels, kernel and stride, as [[16, 3, 1]]."
        )
    return tuple(checks.count(name, number) for number in value)


def check_obs_groups(name: str, groups: Any) -> Mapping[str, Any]:
    def group(name: str, value: Any) -> Any:
        names = tuple(value) if isinstance(value, list | tuple) else (value,)
        if not names or not all(isinstance(entry, str) for entry in names):
            raise ValueError(f"{name} is {value!r}; use the name of an entry, or a list of them.")
        return value if isinstance(value, str) else names

    groups = checks.mapping_of(group, "{'actor': 'camera', 'critic': 'state'}")(name, groups)
    for role in groups.keys() - (roles := {"actor", "critic", "rnd"}):
        raise ValueError(f"{name} has the unknown role {role!r}. {checks.suggest(role, roles)}")
    return groups


def _roles(name: str, value: Any) -> tuple[str, ...]:
    given = value.replace(",", " ").split() if isinstance(value, str) else value
    return checks.one_or_more(name, given, lambda _, role: str(role))


def _rate(name: str, value: Any) -> Any:
    if callable(value):
        raise ValueError(
            f"{name} is a function; give a number, and vary it with "
            "schedules={'learning_rate': purerl.LinearSchedule()}."
        )
    return checks.non_negative(name, value)


def _module(name: str, value: Any) -> Any:
    if isinstance(value, nn.Module) or checks.is_nnx_module(value):
        return value
    with contextlib.suppress(TypeError, ValueError):
        inspect.signature(value).bind(rngs=None)
        return value
    raise ValueError(
        f"{name} is {value!r}; use an instance of a flax.linen.Module or a flax.nnx.Module, or a "
        "function of rngs that makes an nnx one."
    )


def _optimizer(name: str, value: Any) -> OptimizerFactory | None:
    if value is not None and not callable(value):
        shown = "a finished optimiser" if hasattr(value, "update") else repr(value)
        raise ValueError(
            f"{name} is {shown}; use a function of the learning rate, such as optax.adamw or "
            "lambda rate: optax.sgd(rate, momentum=0.9), so that sweeps and schedules reach it."
        )
    return value


class Config(FrozenTree):
    """The base of every algorithm's config: frozen, keyword-only, and a pytree.

    What sets a shape is static. Rates, coefficients, fields typed `jax.Array`, and the floats and
    arrays among `env_options` are leaves, which can be traced and vmapped. Steps are counted in
    transitions, summed over environments.

    Attributes:
        env: An id such as "gymnax/CartPole-v1", an `Env`, or a suite's own environment.
        env_options: Keyword arguments for `make_env`, wrappers such as "History" among them.
        total_timesteps: The length of the run, rounded up to whole iterations.
        num_envs: Environments that run side by side.
        num_steps: Steps that each of them takes in an iteration.
        gamma: The discount.
        learning_rate: One rate, or a dict with a rate for each role.
        max_grad_norm: Each role's gradient is scaled down to this norm. None is off.
        hidden_sizes: The hidden layers of the built-in networks.
        activation: Their activation, by name or as a function.
        conv_layers: The (channels, kernel, stride) of each layer of an encoder for images.
        image_layout: The axes of those images: "hwc" or "chw", or for a stack of frames "thwc" or
            "tchw". None tells them from each image's shape.
        obs_groups: For a dict observation, the entries that "actor", "critic" and "rnd" each see.
        normalize_obs: Standardise observations by their running moments.
        scale_pixels: Divide observations of uint8 by 255, where `normalize_obs` is off.
        recurrent: "gru" or "lstm" ends the encoder with such a layer. None is off.
        memory_size: The width of that layer.
        num_critics: The size of the ensemble of critics.
        networks: Your own flax modules, linen or nnx, by role.
        optimizer: `learning_rate -> optax optimiser`, or a dict of them by role. None is Adam.
        schedules: By field or "env_options.NAME", a function of progress in [0, 1] that
            multiplies it.
        warm_networks: The roles that a warm start takes. None is all that fit.
        rnd_coef: The weight of Random Network Distillation's bonus for novelty. None is off.
        rnd_sizes: The layers of its two networks, of which the last is their output.
        rnd_learning_rate: Of its predictor.
        share_parameters: A team's agents learn one set of networks, and not one each.
        agent_ids: Those shared networks also see which agent they serve.
        share_rewards: Each of a team's agents learns from the sum of their rewards.
        num_logs: Log points in the run, at most one an iteration.
        eval_episodes: Greedy episodes at each log point, reported as `eval_return`.
        num_devices: The devices over which one run is sharded. All sizes stay those of the whole.
        compute_dtype: What the built-in networks multiply in: "float32" or "bfloat16".
        quick_compile: On one CPU device and with an environment in JAX, `train_seeds`, `run` and
            `sweep` compile with no optimisation. A run then starts sooner, and goes slower.
    """

    env: Annotated[Any, checks.anything]  # Checked when it is made. It may hold tracers.
    env_options: Annotated[Mapping[str, Any], LEAF, as_options] = dataclasses.field(
        default_factory=dict
    )
    total_timesteps: Count = 500_000
    num_envs: Count = 16
    num_steps: Count = 128
    gamma: Fraction = 0.99
    learning_rate: Annotated[float | Mapping[str, float], checks.one_or_by_role(_rate)] = 1e-3
    max_grad_norm: Limit = 0.5
    hidden_sizes: Sizes = (64, 64)
    activation: Activation = "tanh"
    conv_layers: Annotated[
        tuple[tuple[int, ...], ...], checks.sequence_of(_conv_layer, "[[16, 3, 1]]")
    ] = ()
    image_layout: Annotated[str | None, checks.optional(checks.one_of(*IMAGE_LAYOUTS))] = None
    obs_groups: Annotated[Mapping[str, str | tuple[str, ...]], check_obs_groups] = (
        dataclasses.field(default_factory=dict)
    )
    normalize_obs: Flag = True
    scale_pixels: Flag = False
    recurrent: Annotated[str | None, checks.optional(checks.one_of("gru", "lstm"))] = None
    memory_size: Count = 64
    num_critics: Count = 1
    networks: Annotated[Mapping[str, Any], checks.mapping_of(_module, "{'actor': MyActor()}")] = (
        dataclasses.field(default_factory=dict)
    )
    optimizer: Annotated[
        OptimizerFactory | Mapping[str, OptimizerFactory] | None, checks.one_or_by_role(_optimizer)
    ] = None
    schedules: Annotated[
        Mapping[str, Schedule],
        checks.mapping_of(check_schedule, "{'learning_rate': purerl.LinearSchedule()}"),
    ] = dataclasses.field(default_factory=dict)
    warm_networks: Annotated[tuple[str, ...] | None, checks.optional(_roles)] = None
    rnd_coef: Annotated[float | None, checks.optional(checks.non_negative)] = None
    rnd_sizes: Sizes = (64, 64, 32)
    rnd_learning_rate: Coefficient = 1e-3
    share_parameters: Flag = True
    agent_ids: Flag = True
    share_rewards: Flag = False
    num_logs: Count = 100
    eval_episodes: Annotated[int, checks.whole(0)] = 0
    num_devices: Count = 1
    compute_dtype: Annotated[str, checks.one_of("float32", "bfloat16")] = "float32"
    quick_compile: Flag = False

    roles: ClassVar[tuple[str, ...]] = "actor", "critic"
    """What the algorithm trains beside any encoder: the names in a dict of learning rates."""

    _learns_from_rewards: ClassVar[bool] = True
    # "by agent", "whole" for one that gets a team's own spaces, or "never".
    _takes_teams: ClassVar[str] = "by agent"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        watch_hooks(cls)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, schedule in self.schedules.items():
            self._check_schedule(name, schedule)
        if self.rnd_coef is not None and not self._learns_from_rewards:
            raise ValueError(f"{type(self).__name__} reads no rewards; leave out rnd_coef.")
        if not self.rnd_sizes:
            raise ValueError("rnd_sizes is empty; give at least the size of the output.")
        if self.num_iterations > _MAX_ITERATIONS:
            raise ValueError(
                f"total_timesteps is {self.total_timesteps:,}, which takes over "
                f"{_MAX_ITERATIONS:,} iterations; lower it, or raise num_envs or num_steps."
            )

    @property
    def num_iterations(self) -> int:
        """Rounds of collecting `num_envs * num_steps` transitions and updating."""
        return self._iterations_in(self.total_timesteps)

    def build(self, spec: EnvSpec) -> Agent:
        """The agent for an environment. A new algorithm overrides this.

        It is called while tracing, with the schedules already applied to the fields.
        """
        raise NotImplementedError(
            f"{type(self).__name__} names no algorithm; use purerl.PPOConfig, or override build."
        )

    def _trained_roles(self) -> tuple[str, ...]:
        """Those that take a learning rate, as far as the config alone can tell."""
        has_encoder = self.conv_layers or "encoder" in self.networks
        return ("encoder",) * bool(has_encoder or self.recurrent) + self.roles

    def _check_schedule(self, name: str, schedule: Schedule) -> None:
        if name.startswith(OPTIONS):  # The option is looked for as the environment is made.
            logs = min(self.num_logs, self.num_iterations)
            if isinstance(schedule, MetricSchedule) and schedule.stages >= logs:
                warnings.warn(
                    f"schedules[{name!r}] has {schedule.stages} stages, and moves by one at each "
                    f"of {logs} log points, so training cannot reach its end; raise num_logs.",
                    stacklevel=4,
                )
            return
        if name not in hyperparameters(self):
            known = [*hyperparameters(self), *(OPTIONS + option for option in self.env_options)]
            raise ValueError(
                f"schedules has {name!r}, which is not a rate or coefficient that is on. "
                f"{checks.suggest(OPTIONS + name if name in self.env_options else name, known)}"
            )
        if isinstance(schedule, MetricSchedule):
            raise ValueError(f"schedules[{name!r}] follows a metric, as only '{OPTIONS}NAME' may.")

    def _path(self, field: str, parts: list[str]) -> list[str]:
        return schedule_path(parts) if field == "schedules" else parts

    def _entries(self, field: str, value: Any, path: list[str]) -> Any:
        if field in ("learning_rate", "optimizer") and not isinstance(value, Mapping):
            return dict.fromkeys(self._trained_roles(), value)
        if field == "schedules" and len(path) > 1:
            return {path[0]: LinearSchedule(), **value}
        return value

    def _objects(self) -> Any:
        return super()._objects(), self.env_options.static  # type: ignore[attr-defined]

    def _files(self) -> Any:
        return super()._files(), self.env_options

    def _check_env(self, spec: EnvSpec) -> None:
        """Refuses what only training needs, and a saved policy does without."""

    def _for_acting(self) -> Self:
        """Itself, without any file that only training opens."""
        return self

    def _reads_env_demonstrations(self) -> bool:
        return False

    def _iterations_in(self, transitions: int) -> int:
        return -(-transitions // (self.num_envs * self.num_steps))

    def _progress(self, iteration: Any) -> jax.Array:
        return jnp.minimum(jnp.float32(iteration) / self.num_iterations, 1.0)

    def _at(self, iteration: Any) -> Self:
        """This config with the values that its schedules give at `iteration`, all in float32."""
        progress, current = self._progress(iteration), copy.copy(self)
        for name, value in hyperparameters(self).items():
            if name in self._arrays and name not in self.schedules:
                vars(current)[name] = jnp.asarray(value)  # It keeps its dtype.
                continue
            factor = self.schedules[name](progress) if name in self.schedules else 1.0
            vars(current)[name] = jax.tree.map(lambda x, f=factor: jnp.float32(x * f), value)
        return current


def hyperparameters(cfg: Config) -> dict[str, Any]:
    """The rates and coefficients that are on: all that a schedule may act on."""
    values = {name: getattr(cfg, name) for name in cfg._leaves if name != "env_options"}
    return {name: value for name, value in values.items() if value is not None}
