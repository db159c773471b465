"""The rows of the race. Each is the same work for every contestant."""

import dataclasses

EVALUATION_EPISODES = 128


@dataclasses.dataclass(frozen=True)
class PPOWorkload:
    """Separate tanh actor and critic in float32, with no normalisers and no evaluation."""

    env: str
    num_envs: int
    num_steps: int
    num_epochs: int
    num_minibatches: int
    iterations: int
    hidden_sizes: tuple[int, ...] = (64, 64)
    seeds: int = 1
    learning_rate: float = 2.5e-4
    gamma: float = 0.99
    gae_lambda: float = 0.95
    clip: float = 0.2
    clip_value: float | None = 0.2
    entropy_coef: float = 0.01
    max_grad_norm: float = 0.5
    peer: str = "rejax"
    suite: str = "gymnax"

    @property
    def total_timesteps(self) -> int:
        return self.iterations * self.num_envs * self.num_steps


@dataclasses.dataclass(frozen=True)
class ReplayWorkload:
    """ReLU networks in float32, no normalisers, and a gradient step for each vector step.

    DQN is double and not duelling. Every target follows its network by Polyak averaging.
    """

    algorithm: str
    env: str
    num_envs: int
    iterations: int
    buffer_size: int = 4_096
    batch_size: int = 128
    learning_starts: int = 128
    hidden_sizes: tuple[int, ...] = (64, 64)
    seeds: int = 1
    learning_rate: float = 1e-3
    gamma: float = 0.99
    tau: float = 0.005
    epsilon_end: float = 0.05
    exploration_fraction: float = 0.2
    exploration_noise: float = 0.2
    peer: str = "rejax"
    suite: str = "gymnax"

    @property
    def total_timesteps(self) -> int:
        return self.iterations * self.num_envs


def scaled(workload, factor):
    """That many times as long after any warm-up."""
    warm_up = getattr(workload, "learning_starts", 0) // workload.num_envs
    learning = max(round(factor * (workload.iterations - warm_up)), 1)
    return dataclasses.replace(workload, iterations=warm_up + learning)


_ONE_SEED = {
    "ppo-cartpole": PPOWorkload("CartPole-v1", 4, 128, 4, 4, iterations=200),
    "ppo-acrobot": PPOWorkload("Acrobot-v1", 16, 128, 4, 8, iterations=50, learning_rate=1e-3),
    "ppo-pendulum": PPOWorkload(
        "Pendulum-v1",
        32,
        64,
        4,
        16,
        iterations=100,
        hidden_sizes=(32, 32),
        learning_rate=3e-3,
        gamma=0.9,
    ),
}

WORKLOADS = {
    name + suffix: dataclasses.replace(workload, seeds=seeds)
    for name, workload in _ONE_SEED.items()
    for suffix, seeds in (("", 1), ("-x8", 8))
}
# Bound by matrix products, where there is little to gain.
WORKLOADS["ppo-breakout"] = PPOWorkload(
    "Breakout-MinAtar", 64, 64, 4, 4, iterations=10, hidden_sizes=(256, 256), learning_rate=1e-3
)
WORKLOADS["ppo-robot"] = PPOWorkload(
    "Pendulum-v1", 256, 24, 5, 4, iterations=3, hidden_sizes=(512, 256, 128), learning_rate=1e-3
)

# Too large for a CPU, so they run only when they are named.
ACCELERATOR_WORKLOADS = {
    f"{name}-x{seeds}": dataclasses.replace(WORKLOADS[name], seeds=seeds)
    for name, seeds in (
        ("ppo-cartpole", 64),
        ("ppo-cartpole", 256),
        ("ppo-cartpole", 2048),
        ("ppo-breakout", 256),
    )
}
WORKLOADS |= ACCELERATOR_WORKLOADS

for name, small in {
    "dqn-cartpole": ReplayWorkload("DQN", "CartPole-v1", 8, iterations=5_000),
    "sac-pendulum": ReplayWorkload("SAC", "Pendulum-v1", 1, iterations=5_000),
    "td3-pendulum": ReplayWorkload("TD3", "Pendulum-v1", 1, iterations=7_000),
}.items():
    # These take longer a step, so they take fewer.
    large = dataclasses.replace(small, buffer_size=100_000, iterations=2_000)
    wide = dataclasses.replace(small, hidden_sizes=(256, 256), iterations=1_000)
    WORKLOADS |= {
        name: small,
        f"{name}-large": large,
        f"{name}-wide": wide,
        f"{name}-wide-sbx": dataclasses.replace(wide, peer="sbx"),
    }

# Outside JAX, where both sides step the same simulator from Python. Values are not clipped:
# SBX cannot, and skrl's way of doing it keeps it from learning.
_ON_GYMNASIUM = dataclasses.replace(
    _ONE_SEED["ppo-cartpole"], iterations=50, clip_value=None, suite="gymnasium"
)
_ON_THE_FREE_SIMULATOR = {"peer": "skrl", "suite": "free"}
WORKLOADS |= {
    "ppo-gymnasium-sb3": dataclasses.replace(_ON_GYMNASIUM, peer="sb3"),
    "ppo-gymnasium-sbx": dataclasses.replace(_ON_GYMNASIUM, peer="sbx"),
    # The epochs, minibatches and rollout length are skrl's defaults.
    "ppo-skrl": PPOWorkload(
        "",
        64,
        16,
        8,
        2,
        iterations=50,
        learning_rate=1e-3,
        clip_value=None,
        **_ON_THE_FREE_SIMULATOR,
    ),
    "ddpg-skrl": ReplayWorkload(
        "DDPG", "", 64, 1_000, buffer_size=64_000, batch_size=256, **_ON_THE_FREE_SIMULATOR
    ),
}
