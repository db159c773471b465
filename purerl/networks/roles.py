"""An agent's networks by role, and calling them on one observation."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from purerl.core import checks, spaces
from purerl.core.agent import TrainState
from purerl.core.config import Config
from purerl.core.env import EnvSpec
from purerl.core.rollout import MEMORY, Row, recorded
from purerl.fast.layers import elu
from purerl.fast.vmap_rules import for_each_row, lane_by_lane_on_cpu
from purerl.networks.encoders import CNN, BeforeMemory, RecurrentEncoder
from purerl.networks.mlp import MLP
from purerl.networks.network import STATISTICS, Network, Params, batch_axes
from purerl.networks.observations import Features, View

_TIME = "purerl_time"


class History(NamedTuple):
    """An observation with those before it, as a replay buffer gives it to a recurrent encoder.

    Attributes:
        memory: Before the first observation that counts.
        obs: On a first axis of time. The last is the present one.
        counts: False for the padding before an episode's start.
    """

    memory: Any
    obs: Any
    counts: jax.Array


class Networks:
    """Modules by role. Any encoder that the config asks for feeds all the others.

    `add` gives it its networks, and `init` their parameters. `bind` returns a copy that holds
    parameters, on which `features` and `call` take one observation.

    Attributes:
        params: Of a bound copy, by role. Calls in training mode update their statistics.
        memory: Of a bound copy, by recurrent role, or None. Each call moves it on.
    """

    params: Params
    memory: Any
    _moments: Any
    _training: tuple[str, ...]
    _key: jax.Array | None
    _calls: tuple[str, ...]  # The roles that have taken a key so far.
    _axes: tuple[str, ...]  # Those of the batch, by name.

    def __init__(self, cfg: Config, spec: EnvSpec) -> None:
        self.cfg, self.spec, self.view = cfg, spec, View(cfg, spec)
        self.by_role: dict[str, Network] = {}
        self.trained: set[str] = set()  # The roles that a gradient step has been traced for.
        self._setups: dict[str, tuple[Callable[..., Any], Callable[..., Any] | None]] = {}
        if (encoder := _encoder(cfg)) is not None:
            self.by_role["encoder"] = Network("encoder", encoder)
            self._setups["encoder"] = lambda seen: (seen.actor,), None

    def add(
        self,
        role: str,
        module: Any,
        inputs: Callable[[Features], Sequence[Any]] = lambda features: (features.critic,),
        *,
        ensemble: int | None = None,
        check: Callable[[Any], Params | None] | None = None,
    ) -> None:
        """One more network, which the config's `networks[role]` replaces if it has one.

        Args:
            role: Its name in the state's parameters, and in a dict of learning rates.
            module: A linen or nnx module.
            inputs: From the features of an observation to examples of its arguments.
            ensemble: The number of copies, on a first axis of its output.
            check: Gets an output, to refuse it. It may return further parameters for the role.
        """
        self.by_role[role] = Network(role, self.cfg.networks.get(role, module), ensemble)
        self._setups[role] = inputs, check
        if self.by_role[role].is_recurrent and role not in ("actor", "critic"):
            raise ValueError(
                f"networks[{role!r}] is recurrent, and acting would not move its memory; give it "
                "the features of a recurrent encoder."
            )

    def mlp(self, output_size: int, **fields: Any) -> MLP:
        """The built-in network, with the config's layers. `fields` are those of `MLP`."""
        cfg, fields = self.cfg, {"initialization": "lecun"} | fields
        mlp = MLP(
            cfg.hidden_sizes, activation_of(cfg), output_size, compute_dtype=cfg.compute_dtype
        )
        return mlp.clone(**fields)

    @property
    def roles(self) -> tuple[str, ...]:
        return tuple(self.by_role)

    @property
    def recurrent_roles(self) -> tuple[str, ...]:
        return tuple(role for role, network in self.by_role.items() if network.is_recurrent)

    @property
    def has_training_mode(self) -> bool:
        return any(network.has_training_mode for network in self.by_role.values())

    def init(self, key: jax.Array) -> Params:
        """Parameters by role. Refuses a module whose output does not fit."""
        return lane_by_lane_on_cpu(self._init)(key)

    def init_memory(self, num_envs: int) -> Any:
        """An agent's `init_memory`."""
        return jax.tree.map(lambda x: jnp.repeat(x[None], num_envs, 0), self._first_memory())

    def bind(
        self,
        state: TrainState,
        *,
        target: bool = False,
        memory: Any = None,
        training: Sequence[str] = (),
        key: jax.Array | None = None,
    ) -> Self:
        """A copy with the state's parameters and its normaliser of observations.

        Args:
            state: The agent's.
            target: Take the target networks. A role that has none keeps its online parameters.
            memory: Of one environment. None is that of an episode's start.
            training: The roles whose modules are in training mode. Batch statistics then need the
                batch to be a `jax.vmap` with `axis_name="batch"`, around this call to `bind`.
            key: For their dropout.
        """
        if target and "target" not in state.params:
            raise ValueError("The state has no target networks; name their roles in with_replay.")
        bound = copy.copy(self)
        bound.params = state.params | (state.params["target"] if target else {})
        bound.memory = self._first_memory() if memory is None else memory
        bound._moments = state.normalizers.get("obs")
        bound._training, bound._key, bound._calls = tuple(training), key, ()
        bound._axes = batch_axes()
        return bound

    def as_it_acted(self, state: TrainState, row: Row) -> Self:
        """`bind`, with the memory that they had before that row of a rollout."""
        return self.bind(state, memory=recorded(row, MEMORY) if self.recurrent_roles else None)

    def features(self, obs: Any) -> Features:
        """What the actor and the critic get: a raw observation, normalised and encoded."""
        if isinstance(obs, History):
            return self._features_after(obs)
        seen = self.view(self._moments, obs)
        if "encoder" not in self.by_role:
            return seen
        return self.view.encoded(seen, self.call("encoder", seen.actor))

    def call(self, role: str, *inputs: Any, train: bool | None = None) -> Any:
        """A network's output. `train` overrules the mode in which its role was bound."""
        if role not in self.by_role:
            raise ValueError(f"There is no network {role!r}. {checks.suggest(role, self.roles)}")
        if any(isinstance(x, Features) for x in inputs):
            raise TypeError(f"The {role} is given all features; pass features.critic or .actor.")
        return self._call(self.by_role[role], inputs, train)

    def together(self, step: Callable[..., Any], *stacked: Any) -> Any:
        """`step(networks, *inputs)` for each entry of their first axis, as one batch.

        Batch statistics span all of them, as CrossQ's do for the present and the next step.
        """
        return self._over_time(step, False, None, *stacked)

    def __getattr__(self, name: str) -> Any:
        if name in ("params", "_moments"):
            raise AttributeError(
                "These networks hold no parameters; call bind(state) on them first."
            )
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def _call(self, network: Network, inputs: Any, train: bool | None = None) -> Any:
        role, params = network.role, self.params[network.role]
        if network.is_recurrent:
            inputs = self.memory[role], *inputs
        if network.has_training_mode and (role in self._training if train is None else train):
            output, params = network.train(params, self._next_key(role), self._axes, *inputs)
            self.params = self.params | {role: params}
        else:
            output = network(params, *inputs)
        if not network.is_recurrent:
            return output
        self.memory = self.memory | {role: output[0]}
        return output[1]

    def statistics(self) -> Params:
        """Of a bound copy, by role: those of the networks in training mode, as they now are."""
        own = {role: self.params[role] for role in self._training if role in self.by_role}
        return {role: params[STATISTICS] for role, params in own.items() if STATISTICS in params}

    def for_each_env(
        self, step: Callable[..., Row], state: TrainState, memory: Any, row: Row, *beside: Any
    ) -> tuple[Any, Row]:
        """An agent's `act`, from `step(networks, features, *beside) -> fields` for one environment.

        Memory is cleared where an episode begins, and is recorded as `agent_memory`.
        """

        def in_one(memory: Any, obs: Any, *beside: Any) -> tuple[Any, Row]:
            bound = self.bind(state, memory=memory)
            fields = step(bound, bound.features(obs), *beside)
            return bound.memory, fields

        if not self.recurrent_roles:
            return memory, for_each_row(in_one)(None, row["obs"], *beside)[1]
        before = jax.vmap(self._forget_if)(row["first"], memory)
        after, fields = for_each_row(in_one)(before, row["obs"], *beside)
        return after, fields | {MEMORY: before}

    def along(self, step: Callable[..., Any], first: jax.Array, obs: Any, samples: Any) -> Any:
        """`step(networks, features, sample)` at each time of one environment's rollout.

        The encoder goes first, so that networks with no memory can take all times as one batch.
        """
        if "encoder" in self.recurrent_roles:
            features, memories = self._remembered(obs, first, None)
        else:
            features, memories = self.together(Networks.features, obs), {}

        def after_encoding(bound: Networks, memory: Any, *row: Any) -> Any:
            bound.memory = bound.memory | memory
            return step(bound, *row)

        remembers = self.recurrent_roles != ("encoder",)
        return self._over_time(after_encoding, remembers, first, memories, features, samples)

    def _features_after(self, history: History) -> Features:
        memory, self.memory = self.memory, history.memory
        features = self._remembered(history.obs, None, history.counts)[0]
        self.memory = memory
        return jax.tree.map(lambda x: x[-1], features)

    def _remembered(self, obs: Any, first: Any, counts: Any) -> tuple[Features, Any]:
        """Along a sequence: its features, and the encoder's memory after each observation."""
        seen, cell = jax.vmap(partial(self.view, self._moments))(obs), self.by_role["encoder"]
        inputs = seen.actor
        if isinstance(module := cell.module, RecurrentEncoder) and module.before is not None:
            before = Network("encoder", BeforeMemory(module.before))
            inputs = self.together(lambda bound, x: bound._call(before, [x]), inputs)
            cell = Network("encoder", module.clone(before=None))

        def remember(bound: Networks, x: Any, counts: Any) -> Any:
            earlier, encoding = bound.memory, bound._call(cell, [x])
            if counts is not None:
                bound.memory = jax.tree.map(partial(jnp.where, counts), bound.memory, earlier)
            return encoding, {"encoder": bound.memory["encoder"]}

        encodings, memories = self._over_time(remember, True, first, inputs, counts)
        return jax.vmap(self.view.encoded)(seen, encodings), memories

    def _over_time(self, step: Callable[..., Any], remembers: bool, first: Any, *rows: Any) -> Any:
        length, axis = len(jax.tree.leaves(rows)[0]), f"{_TIME}_{len(self._axes)}"
        keys = None if self._key is None else jax.random.split(self._next_key(_TIME), length)

        def once(memory: Any, row: Any) -> tuple[Any, Any]:
            bound, (is_first, key, *inputs) = copy.copy(self), row
            bound._key, bound.memory = key, memory
            bound._axes = (*self._axes, axis) if self._axes and not remembers else ()
            if remembers and is_first is not None:
                bound.memory = self._forget_if(is_first, memory)
            output = step(bound, *inputs)
            return bound.memory, (output, bound.statistics())

        if remembers:
            outputs, statistics = jax.lax.scan(once, self.memory, (first, keys, *rows))[1]
        else:
            each = jax.vmap(lambda row: once(self.memory, row)[1], axis_name=axis)
            outputs, statistics = each((first, keys, *rows))
        # A running mean is linear, so this is one update by the mean of the times' statistics.
        for role, own in jax.tree.map(_mean_over_time, statistics).items():
            self.params = self.params | {role: self.params[role] | {STATISTICS: own}}
        return outputs

    def _next_key(self, role: str) -> jax.Array:
        """A role's keys do not depend on which other roles are in training mode."""
        if self._key is None:
            raise ValueError(f"The {role} is in training mode, and has no key; bind it with one.")
        own = jax.random.fold_in(self._key, 2**31 + (*self.roles, _TIME).index(role))
        self._calls += (role,)
        return jax.random.fold_in(own, self._calls.count(role))

    def _forget_if(self, first: jax.Array, memory: Any) -> Any:
        return jax.tree.map(partial(jnp.where, first), self._first_memory(), memory)

    def _first_memory(self) -> Any:
        if not self.recurrent_roles:
            return None
        seen = features = self._blank_view()
        if "encoder" in self.by_role and self.recurrent_roles != ("encoder",):
            encoding = jax.eval_shape(self.by_role["encoder"].init, jax.random.key(0), seen.actor)
            features = self.view.encoded(seen, encoding[0])
        return {
            role: self.by_role[role].first_memory(
                self._setups[role][0](seen if role == "encoder" else features)[0]
            )
            for role in self.recurrent_roles
        }

    def _blank_view(self) -> Features:
        return self.view(None, spaces.zeros(self.spec.observation_space))

    def _init(self, key: jax.Array) -> Params:
        features, params = self._blank_view(), {}
        for role, role_key in zip(self.roles, jax.random.split(key, len(self.roles)), strict=True):
            inputs, check = self._setups[role]
            output, params[role] = self.by_role[role].init(role_key, *inputs(features))
            params[role] |= (check and check(output)) or {}
            if role == "encoder":
                features = self.view.encoded(features, output)
        return params


def activation_of(cfg: Config) -> Callable[[jax.Array], jax.Array]:
    if callable(cfg.activation):
        return cfg.activation
    return elu if cfg.activation == "elu" else getattr(nn, cfg.activation)


def _encoder(cfg: Config) -> Any:
    encoder = cfg.networks.get("encoder")
    if cfg.conv_layers and encoder is not None:
        raise ValueError("conv_layers and networks['encoder'] are both set; keep one.")
    if cfg.conv_layers:
        encoder = CNN(cfg.conv_layers, activation_of(cfg), cfg.compute_dtype, cfg.image_layout)
    if cfg.recurrent is None:
        return encoder
    if hasattr(encoder, "initialize_carry"):
        raise ValueError("recurrent is set, and networks['encoder'] is recurrent; keep one.")
    if not isinstance(encoder, nn.Module | None):
        raise ValueError(
            "recurrent is set, and networks['encoder'] is an nnx module; leave recurrent out, and "
            "put an nnx.GRUCell and its initialize_carry in the encoder."
        )
    size, activation = cfg.memory_size, activation_of(cfg)
    return RecurrentEncoder(encoder, cfg.recurrent, size, activation, cfg.compute_dtype)


def _mean_over_time(x: jax.Array) -> jax.Array:
    return x.mean(0) if jnp.issubdtype(x.dtype, jnp.floating) else x[-1]
