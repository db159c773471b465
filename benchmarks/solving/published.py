"""The peers' tuned settings: those of rejax's `configs/gymnax`, and of RL Baselines3 Zoo 2.9.2."""

# ruff: noqa: C408
# fmt: off

_TANH, _SWISH = dict(activation="tanh"), dict(activation="swish")
_GREEDIER = dict(eps_start=1, eps_end=0.05, exploration_fraction=0.5)
_PPO = dict(
    agent_kwargs=_TANH, num_envs=5, num_steps=100, num_epochs=5, num_minibatches=5,
    learning_rate=7.5e-4, max_grad_norm=0.5, total_timesteps=100_000, gae_lambda=0.95,
    clip_eps=0.2, ent_coef=0.01, vf_coef=0.5,
)
_DQN = _GREEDIER | dict(
    agent="DuelingQNetwork", agent_kwargs=_SWISH, num_envs=10, batch_size=100, max_grad_norm=10,
    learning_rate=1e-3, num_epochs=5, total_timesteps=100_000, ddqn=True,
)
_IQN = _GREEDIER | dict(
    agent_kwargs=_SWISH, buffer_size=100_000, fill_buffer=1000, learning_rate=3e-4,
    total_timesteps=100_000, eps_end=0.01,
)
_SAC = dict(
    agent_kwargs=_TANH, num_envs=5, buffer_size=10_000, fill_buffer=1000, batch_size=256,
    learning_rate=1e-3, num_epochs=2, total_timesteps=50_000, polyak=0.95,
)
_PQN = _GREEDIER | dict(
    num_envs=16, num_steps=128, num_minibatches=16, max_grad_norm=10, learning_rate=3e-4,
    num_epochs=5, total_timesteps=524_288, td_lambda=0.9, normalize_observations=False,
)
REJAX = {
    "CartPole-v1": dict(
        ppo=_PPO,
        dqn=_DQN | dict(buffer_size=50_000, fill_buffer=5000, polyak=0.98),
        iqn=_IQN | dict(num_envs=1, batch_size=1, target_update_freq=1, polyak=0.99),
        sac=_SAC | dict(target_entropy_ratio=0.7),
        pqn=_PQN,
    ),
    "Acrobot-v1": dict(
        ppo=_PPO | dict(normalize_observations=True),
        dqn=_DQN | dict(buffer_size=10_000, fill_buffer=1000, target_update_freq=200),
        iqn=_IQN | dict(
            num_envs=10, batch_size=100, max_grad_norm=10, num_epochs=5, target_update_freq=500
        ),
        sac=_SAC | dict(target_entropy_ratio=0.1),
        pqn=_PQN,
    ),
    "Pendulum-v1": dict(
        ppo=_PPO | dict(
            agent_kwargs=_SWISH, num_envs=100, num_epochs=10, num_minibatches=10,
            learning_rate=1e-3, max_grad_norm=10, total_timesteps=150_000, gamma=0.995,
            ent_coef=0.0, normalize_observations=True,
        ),
        sac=_SAC | dict(
            agent_kwargs=_SWISH, num_envs=1, fill_buffer=256, learning_rate=0.01, num_epochs=1,
            total_timesteps=10_000, polyak=0.98, normalize_observations=True,
        ),
        td3=dict(
            actor_kwargs=_SWISH, critic_kwargs=dict(_SWISH), num_envs=1, buffer_size=10_000,
            fill_buffer=1000, batch_size=100, learning_rate=1e-3, total_timesteps=10_000,
            polyak=0.95, max_grad_norm=100, exploration_noise=0.3, target_noise=0.2,
            target_noise_clip=0.5, policy_delay=2, normalize_observations=True,
        ),
    ),
}
# As published, these move their targets by a hundredth at each copy, so full copies run too.
REJAX["Acrobot-v1"] |= {
    f"{name}-hard": REJAX["Acrobot-v1"][name] | dict(polyak=0.0) for name in ("dqn", "iqn")
}


def _linear(start):
    return lambda remaining: start * remaining


_WIDE = dict(net_arch=[256, 256])
_TD3 = dict(
    n_timesteps=20_000, gamma=0.98, buffer_size=200_000, learning_starts=10_000, noise_std=0.1,
    gradient_steps=1, train_freq=1, learning_rate=1e-3, policy_kwargs=dict(net_arch=[400, 300]),
)
ZOO = {
    "CartPole-v1": dict(
        ppo=dict(
            n_envs=8, n_timesteps=100_000, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98,
            n_epochs=20, learning_rate=_linear(1e-3), clip_range=_linear(0.2),
        ),
        a2c=dict(n_envs=8, n_timesteps=500_000),
        dqn=dict(
            n_timesteps=50_000, learning_rate=2.3e-3, batch_size=64, buffer_size=100_000,
            learning_starts=1000, target_update_interval=10, train_freq=256, gradient_steps=128,
            exploration_fraction=0.16, exploration_final_eps=0.04, policy_kwargs=_WIDE,
        ),
    ),
    "Acrobot-v1": dict(
        ppo=dict(
            normalize=True, n_envs=16, n_timesteps=1_000_000, n_steps=256, gae_lambda=0.94,
            n_epochs=4,
        ),
        a2c=dict(normalize=True, n_envs=16, n_timesteps=500_000),
        dqn=dict(
            n_timesteps=100_000, learning_rate=6.3e-4, batch_size=128, buffer_size=50_000,
            learning_starts=0, target_update_interval=250, train_freq=4, gradient_steps=-1,
            exploration_fraction=0.12, exploration_final_eps=0.1, policy_kwargs=_WIDE,
        ),
    ),
    "Pendulum-v1": dict(
        ppo=dict(
            n_envs=4, n_timesteps=100_000, n_steps=1024, gamma=0.9, n_epochs=10,
            learning_rate=1e-3, use_sde=True, sde_sample_freq=4,
        ),
        a2c=dict(
            normalize=True, n_envs=8, n_timesteps=1_000_000, n_steps=8, gae_lambda=0.9,
            vf_coef=0.4, gamma=0.9, learning_rate=_linear(7e-4), use_sde=True,
            policy_kwargs=dict(log_std_init=-2, ortho_init=False),
        ),
        sac=dict(n_timesteps=20_000, learning_rate=1e-3),
        td3=_TD3,
        ddpg=_TD3,
    ),
}
