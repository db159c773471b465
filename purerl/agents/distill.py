"""Distillation: the student acts, and a teacher labels its states (Ross et al. 2011, DAgger)."""

import copy
from typing import Annotated, Any, Self

import jax
import jax.numpy as jnp
import optax

from purerl.agents.imitation.teachers import Teacher, check_teacher, teacher_files
from purerl.core import checks
from purerl.core.spaces import Box
from purerl.parts import (
    Actor,
    Agent,
    Count,
    EnvSpec,
    Features,
    Learner,
    Limit,
    Metrics,
    OptionalPositive,
    PolicyConfig,
    Rollout,
    TrainState,
    from_env_units,
    screen,
    track_obs,
)


class DistillConfig(PolicyConfig):
    """Distillation. The student sees the actor's observations, and ignores rewards and `gamma`.

    Attributes:
        teacher: A folder that `load` opens, or a pair of a config and a state.
        distill_loss: On continuous actions, the "squared" or the "huber" error of the student's
            mean. On discrete ones it is the cross-entropy of the teacher's choice.
    """

    total_timesteps: Count = 204_800
    num_envs: Count = 32
    num_steps: Count = 32
    max_grad_norm: Limit = 1.0
    initial_deviation: OptionalPositive = 0.2

    teacher: Annotated[Any, check_teacher] = None
    distill_loss: Annotated[str, checks.one_of("squared", "huber")] = "squared"

    roles = ("actor",)
    _learns_from_rewards = False
    _takes_teams = "never"

    def build(self, spec: EnvSpec) -> Agent:
        networks = Actor(self, spec)
        if "critic" in self.networks or self.num_critics > 1:
            raise ValueError(
                "A student has no critic; leave out num_critics and networks['critic']."
            )
        learner, space = Learner(networks), spec.action_space

        def init(key: jax.Array) -> TrainState:
            memory = self.teacher and Teacher(self.teacher, spec).init_memory(self.num_envs)
            return learner.init(key).replace(extras={"teacher_memory": memory})

        def loss(student: Actor, features: Features, label: Any) -> tuple[jax.Array, Metrics]:
            if not isinstance(space, Box):
                return -student.log_prob(features, label), {}
            policy = student.policy(features)
            miss = policy.squash(policy.mode()) - from_env_units(space, label)
            error = optax.huber_loss(miss) if self.distill_loss == "huber" else jnp.square(miss)
            return error.mean(), {}

        def update(
            state: TrainState, rollout: Rollout, key: jax.Array
        ) -> tuple[TrainState, Metrics]:
            rollout, valid, logged = screen(rollout)
            teacher = Teacher(self.teacher, spec)
            memory, labels = teacher.labels(state.extras["teacher_memory"], rollout)
            state = track_obs(state, rollout.obs, valid).replace(extras={"teacher_memory": memory})
            state, metrics = learner.fit_epochs(state, loss, rollout, valid, labels, key)
            return state, metrics | logged | {"learning_rate": learner.learning_rate}

        def value(state: TrainState, obs: Any, action: Any = None) -> jax.Array:
            raise TypeError("A student learns no values; use purerl.evaluate.")

        return Agent(
            init=init,
            act=networks.act,
            update=update,
            value=value,
            init_memory=networks.init_memory,
            warm_start=networks.warm_start,
        )

    def _check_env(self, spec: EnvSpec) -> None:
        Teacher(self.teacher, spec)

    def _files(self) -> Any:
        return super()._files(), teacher_files(self.teacher)

    def _for_acting(self) -> Self:
        alone = copy.copy(self)
        vars(alone)["teacher"] = None
        return alone
